//go:build unix

package proc

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// portableOnly lets the tests run the portable back end on Linux.
var portableOnly atomic.Bool

// buffer is borrowed for one read, so an idle child holds none.
type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// source is a non-blocking descriptor that is read whenever it has something.
type source struct {
	fd int
	// read makes one attempt. It returns nil to be called again, EAGAIN to wait,
	// and any other error to end the watch.
	read func() error

	stopped atomic.Bool
	reading sync.Mutex // held around calls of read
	shared  bool       // the shared poller watches fd
	file    *os.File   // otherwise this owns fd, and a goroutine waits on it
}

func (s *source) watch(read func() error) {
	s.read = read
	if s.shared = !portableOnly.Load() && pollerAdd(s); s.shared {
		return
	}
	s.file = os.NewFile(uintptr(s.fd), "")
	conn, _ := s.file.SyscallConn() // fails only for a nil file
	s.reading.Lock()
	go func() {
		defer s.reading.Unlock()
		_ = conn.Read(func(uintptr) bool { return !s.readAll() }) // fails by stop's deadline
	}()
}

// readAll reads what there is, and reports whether to wait for more.
func (s *source) readAll() bool {
	for !s.stopped.Load() {
		if err := s.read(); err != nil && !errors.Is(err, unix.EINTR) {
			return errors.Is(err, unix.EAGAIN)
		}
	}
	return false
}

// stop returns once read is not running and never will again.
func (s *source) stop() {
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

func (s *source) close() {
	s.stop()
	if s.file != nil {
		s.file.Close()
	} else {
		unix.Close(s.fd)
	}
}

// drain reads what a pipe holds now. It waits neither for end of file nor for a
// pause, since a process that left the group may write for ever.
func drain(fd int, deliver func([]byte)) {
	buffer := buffers.Get().(*buffer)
	defer buffers.Put(buffer)
	for left := unread(fd); left > 0; {
		n, _ := unix.Read(fd, buffer[:min(left, len(buffer))])
		if n <= 0 {
			return
		}
		deliver(buffer[:n])
		left -= n
	}
}

func drainFile(pipe *os.File, deliver func([]byte)) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { drain(int(fd), deliver) }) // a closed pipe holds nothing
	}
}
