package proc

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxSignal = 64

func newPipe() (r, w int, err error) {
	var fds [2]int
	err = unix.Pipe2(fds[:], unix.O_CLOEXEC)
	return fds[0], fds[1], os.NewSyscallError("pipe", err)
}

func newDatagramSocket() (int, error) {
	return unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
}

func duplicate(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }

// unread is the number of bytes in a pipe.
func unread(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // cannot fail on a pipe
	return int(n)
}

// lifeline is a pipe whose ends the host alone holds. When one end closes, the
// kernel signals the owner of the other. Both are armed, since a dying host may
// close them in either order.
type lifeline [2]int

// newLifeline does all that it can before the fork, to keep short the time in
// which only Pdeathsig, and so only the leader, is covered.
func newLifeline(sig syscall.Signal, attr *syscall.SysProcAttr) (lifeline, error) {
	r, w, err := newPipe()
	if err != nil {
		return lifeline{}, err
	}
	l := lifeline{r, w}
	if err = l.set(unix.F_SETSIG, int(sig)); err == nil {
		err = l.set(unix.F_SETFL, unix.O_ASYNC)
	}
	if err != nil {
		l.close()
		return lifeline{}, err
	}
	attr.Pdeathsig = sig
	return l, nil
}

// arm binds the group itself and not its number, so a close after the group's
// end signals nobody.
func (l lifeline) arm(group int) error { return l.set(unix.F_SETOWN, -group) }

func (l lifeline) set(command, value int) error {
	for _, fd := range l {
		if _, err := unix.FcntlInt(uintptr(fd), command, value); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
	}
	return nil
}

func (l lifeline) close() {
	unix.Close(l[0])
	unix.Close(l[1])
}
