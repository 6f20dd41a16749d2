//go:build unix

package output

import (
	"cmp"
	"errors"
	"io"
	"os"
	"syscall"
)

// writeFile does not call the file's Write, which ends the program if descriptor 1 or 2 is a broken pipe.
func writeFile(file *os.File, p []byte) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = conn.Write(func(fd uintptr) (done bool) {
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
	})
	if err = cmp.Or(failure, err); err != nil {
		return &os.PathError{Op: "write", Path: file.Name(), Err: err}
	}
	return nil
}
