//go:build unix

package output

import (
	"cmp"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// writeFile does not call the file's Write, which ends the program if descriptor 1 or 2 is a broken pipe.
func writeFile(file *os.File, p []byte) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	write := func(fd uintptr) (done bool) {
		for len(p) > 0 && failure == nil {
			switch n, err := syscall.Write(int(fd), p); {
			case errors.Is(err, syscall.EAGAIN):
				return false
			case errors.Is(err, syscall.EINTR):
			case err != nil || n == 0:
				failure = cmp.Or(err, io.ErrShortWrite)
			default:
				p = p[n:]
			}
		}
		return true
	}
	// Go cannot wait for a file that blocked when it was opened, and a process that shares it may change that.
	for err = conn.Write(write); err != nil && !errors.Is(err, os.ErrDeadlineExceeded); err = conn.Write(write) {
		if err = conn.Control(awaitRoom); err != nil {
			break
		}
	}
	if err = cmp.Or(failure, err); err != nil {
		return &os.PathError{Op: "write", Path: file.Name(), Err: err}
	}
	return nil
}

// awaitRoom leaves any error to the next write.
func awaitRoom(fd uintptr) {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
}
