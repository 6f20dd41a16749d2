//go:build unix

package fdio

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Source is a non-blocking descriptor that is read whenever it has something.
type Source struct {
	fd   int
	read func() error

	stopped atomic.Bool
	shared  bool       // the shared poller watches fd
	reading sync.Mutex // held around calls of read
	file    *os.File   // otherwise this owns fd, and a goroutine waits on it
}

// NewSource takes over a non-blocking descriptor that lasts as long as its child.
func NewSource(fd int) *Source { return &Source{fd: Park(fd)} }

// FD is the descriptor, which is valid until Close.
func (s *Source) FD() int { return s.fd }

// Watch calls read whenever there may be something to read. That makes one
// attempt, and returns nil to be called again, EAGAIN to wait, and any other
// error to end the watch.
func (s *Source) Watch(read func() error) {
	s.read = read
	if s.shared = pollerAdd(s); !s.shared {
		s.watchAlone()
	}
}

func (s *Source) watchAlone() {
	s.file = os.NewFile(uintptr(s.fd), "")
	conn, _ := s.file.SyscallConn() // fails only for a nil file
	go func() {
		_ = conn.Read(func(uintptr) bool { return !s.readAll() }) // fails by Stop's deadline
	}()
}

// Poke has the watching function called, though the descriptor may be quiet.
func (s *Source) Poke() { go s.readAll() }

// readAll reads what there is, and reports whether to wait for more.
func (s *Source) readAll() bool {
	s.reading.Lock()
	defer s.reading.Unlock()
	for !s.stopped.Load() {
		if err := s.read(); err != nil && !errors.Is(err, unix.EINTR) {
			return errors.Is(err, unix.EAGAIN)
		}
	}
	return false
}

// Read makes one attempt to read a pipe.
func (s *Source) Read(p []byte) (int, error) {
	n, err := unix.Read(s.fd, p)
	if err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

// Drain reads what a pipe holds now. It waits neither for end of file nor for a
// pause, since a process outside the tree may write for ever.
func (s *Source) Drain(deliver func([]byte)) { drain(s.fd, deliver) }

// Stop returns once the watching function is not running and never will again.
func (s *Source) Stop() {
	if s.stopped.Swap(true) {
		return
	}
	if s.shared {
		pollerRemove(s)
	} else if s.file != nil {
		_ = s.file.SetReadDeadline(time.Now()) // fails only if there is no wait to end
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	s.read = nil
}

// Close stops the watch and closes the descriptor.
func (s *Source) Close() {
	s.Stop()
	if s.file != nil {
		s.file.Close()
	} else {
		unix.Close(s.fd)
	}
}

func drain(fd int, deliver func([]byte)) {
	buffer := Borrow()
	defer buffer.Return()
	for left := unread(fd); left > 0; {
		n, _ := unix.Read(fd, buffer[:min(left, len(buffer))])
		if n <= 0 {
			return
		}
		deliver(buffer[:n])
		left -= n
	}
}

// DrainFile is [Source.Drain] for a pipe from package os.
func DrainFile(pipe *os.File, deliver func([]byte)) {
	_ = control(pipe, func(fd int) error { // a closed pipe holds nothing
		drain(fd, deliver)
		return nil
	})
}
