//go:build unix && !linux

package proc

import (
	"context"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxSignal = 128

// newPipe holds ForkLock, since not every system can set close-on-exec at once.
func newPipe() (r, w int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var fds [2]int
	if err := unix.Pipe(fds[:]); err != nil {
		return 0, 0, os.NewSyscallError("pipe", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return fds[0], fds[1], nil
}

func newDatagramSocket() (int, error) {
	fd, err := closeOnExec(func() (int, error) { return unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0) })
	if err != nil {
		return 0, err
	}
	// The default on macOS holds less than one message of the greatest size.
	if err := errors.Join(unix.SetNonblock(fd, true), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 16*maxNotification)); err != nil {
		unix.Close(fd)
		return 0, err
	}
	return fd, nil
}

func duplicate(fd uintptr) (int, error) {
	return closeOnExec(func() (int, error) { return unix.Dup(int(fd)) })
}

func closeOnExec(open func() (int, error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := open()
	if err == nil {
		unix.CloseOnExec(fd)
	}
	return fd, err
}

// unread is the number of bytes in a pipe.
func unread(fd int) int {
	const fionread = 0x4004667f // the same on all of these systems, and not in x/sys
	n, _ := unix.IoctlGetInt(fd, fionread)
	return n
}

// lifeline does nothing here: it needs F_SETSIG, which only Linux has.
type lifeline struct{}

func newLifeline(syscall.Signal) (lifeline, error) { return lifeline{}, nil }

func dieWithHost(*syscall.SysProcAttr, syscall.Signal) {}

func park(fd int) int { return fd }

func (lifeline) arm(int) error { return nil }

func (lifeline) close() {}

func pollerAdd(*source) bool { return false }

func pollerRemove(*source) {}

func (*process) watchPidfd() bool { return false }

func signalPidfd(int, syscall.Signal) error { return errors.ErrUnsupported }

// onlyZombies relies on macOS, which refuses a signal to a group of zombies.
// Elsewhere init reaps them soon.
func (*process) onlyZombies(signalErr error) bool { return errors.Is(signalErr, unix.EPERM) }

func listProcesses(ctx context.Context) ([]processInfo, error) { return listWithPS(ctx) }
