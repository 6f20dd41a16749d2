package proc

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// watchPidfd waits for the leader without a thread. It reports false where the
// kernel (before 5.4), a sandbox or a limit allows no pidfd.
func (p *process) watchPidfd() bool {
	fd, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return false
	}
	if _, err := hasExited(fd); err != nil || unix.SetNonblock(fd, true) != nil {
		unix.Close(fd)
		return false
	}
	fd = park(fd)
	p.pidfd = &source{fd: fd}
	p.pidfd.watch(func() error {
		exited, err := hasExited(fd)
		switch {
		case isClosed(p.exited):
		case errors.Is(err, unix.EINTR):
			return err
		case err != nil:
			p.setResult(0, err)
		case !exited:
			return unix.EAGAIN
		default:
			p.reap()
		}
		return io.EOF
	})
	return true
}

// hasExited asks through the pidfd, so it fails with ECHILD if the host has
// reaped the process, even if the pid has gone to another of its children.
func hasExited(pidfd int) (bool, error) {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PIDFD, pidfd, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return info.Signo != 0, err
}

func signalPidfd(pidfd int, sig syscall.Signal) error {
	return unix.PidfdSendSignal(pidfd, sig, nil, 0)
}
