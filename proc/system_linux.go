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
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	return park(fd), nil
}

func duplicate(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }

// park moves a descriptor that lasts as long as its child out of the low numbers,
// if it can. That leaves them to the files that a fork passes on, and the table
// is copied only up to those.
func park(fd int) int {
	const low = 256
	if fd < low {
		if moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, low); err == nil {
			unix.Close(fd)
			return moved
		}
	}
	return fd
}

// unread is the number of bytes in a pipe.
func unread(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // cannot fail on a pipe
	return int(n)
}

// lifeline is a pipe whose ends the host alone holds. When one end closes, the
// kernel signals the owner of the other. Both are armed, since a dying host may
// close them in either order.
type lifeline [2]int

// newLifeline leaves only the owner to be set.
func newLifeline(sig syscall.Signal) (lifeline, error) {
	r, w, err := newPipe()
	if err != nil {
		return lifeline{}, err
	}
	l := lifeline{park(r), park(w)}
	// Once a user's pipes may hold 64 MiB in all, the kernel makes that user's new
	// ones tiny. At the usual size a thousand lifelines would do that.
	_, _ = unix.FcntlInt(uintptr(l[0]), unix.F_SETPIPE_SZ, 1) // it works at any size
	if err = l.set(unix.F_SETSIG, int(sig)); err == nil {
		err = l.set(unix.F_SETFL, unix.O_ASYNC)
	}
	if err != nil {
		l.close()
		return lifeline{}, err
	}
	return l, nil
}

func dieWithHost(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }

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
