//go:build unix

package proc

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/swarm/swarm"
)

// process is a leader and its process group. One goroutine uses it.
type process struct {
	pid      int // also the group's id
	lifeline lifeline
	pidfd    *source // nil on the portable back end

	exited   chan struct{} // closed once the leader is reaped
	result   error         // set before exited closes
	exitedAt time.Time     // likewise

	empty   bool // the group was seen empty, so its id may be another's now
	witness int  // the member that was last seen alive
}

// startProcess calls build on a spawner thread, so that a start which waits for
// its turn holds no descriptors for the forks before it to copy.
func startProcess(ctx context.Context, build func(*launch) error) (*process, error) {
	acquireSpawners()
	p := &process{exited: make(chan struct{})}
	err := onSpawner(ctx, func() error {
		var l launch
		defer l.closeFiles()
		if err := build(&l); err != nil {
			return err
		}
		return p.fork(&l)
	})
	if err != nil {
		releaseSpawners()
		return nil, err
	}
	return p, nil
}

var errNoScript = errors.New("this system starts children only through package syscall")

func (p *process) fork(l *launch) (err error) {
	if p.lifeline, err = newLifeline(l.hostDeathSignal); err != nil {
		return err
	}
	if p.pid, err = forkArmed(l, p.lifeline); errors.Is(err, errNoScript) {
		err = p.forkThenArm(l)
	} else if err != nil {
		err = l.explain(err)
	}
	if err != nil {
		p.lifeline.close()
		return err
	}
	if portableOnly.Load() || !p.watchPidfd() {
		go p.reap()
	}
	return nil
}

// forkThenArm leaves a moment in which only the leader would die with the host.
func (p *process) forkThenArm(l *launch) (err error) {
	if l.listenPID {
		if err := l.throughShell(); err != nil {
			return err
		}
	}
	sys := &syscall.SysProcAttr{Setpgid: true}
	if u := l.user; u != nil {
		sys.Credential = &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: u.Groups}
	}
	dieWithHost(sys, l.hostDeathSignal)
	p.pid, err = syscall.ForkExec(l.path, l.argv, &syscall.ProcAttr{Dir: l.dir, Env: l.env, Files: l.files, Sys: sys})
	if err != nil {
		return l.explain(err)
	}
	// ESRCH: the child has exited already, and the host has reaped it.
	if err := p.lifeline.arm(p.pid); err != nil && !errors.Is(err, unix.ESRCH) {
		p.kill()
		p.reap()
		return fmt.Errorf("lifeline: %w", err)
	}
	return nil
}

// reap blocks its thread until the leader has exited.
func (p *process) reap() {
	var status syscall.WaitStatus
	for {
		if _, err := syscall.Wait4(p.pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			p.setResult(status, err)
			return
		}
	}
}

func (p *process) setResult(status syscall.WaitStatus, err error) {
	switch {
	case err != nil:
		p.result = fmt.Errorf("exited with unknown status, since something else in the host reaped it: %w", err)
		// The reaper may not have finished, and signalGroup needs the pid free.
		for tries := 0; tries < 100 && unix.Kill(p.pid, 0) == nil; tries++ {
			time.Sleep(time.Millisecond)
		}
	case status.Signaled():
		p.result = &swarm.ExitError{Code: -1, Signal: signalName(status.Signal())}
	case status.ExitStatus() != 0:
		p.result = &swarm.ExitError{Code: status.ExitStatus()}
	}
	p.exitedAt = time.Now()
	close(p.exited)
}

func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return "SIG" + strconv.Itoa(int(sig))
}

func (p *process) signalLeader(sig syscall.Signal) error {
	var err error
	switch {
	case isClosed(p.exited):
	case p.pidfd != nil:
		err = signalPidfd(p.pidfd.fd, sig)
	default:
		err = unix.Kill(p.pid, sig)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("send %s: %w", signalName(sig), err)
	}
	return nil
}

// signalGroup's error only says that no member took the signal.
func (p *process) signalGroup(sig syscall.Signal) error {
	// The system reuses no pid while a group has it as its id. So a process with
	// the pid of the reaped leader proves that our group has ended.
	if !p.empty && isClosed(p.exited) && !errors.Is(unix.Kill(p.pid, 0), unix.ESRCH) {
		p.empty = true
	}
	if p.empty {
		return unix.ESRCH
	}
	return unix.Kill(-p.pid, sig)
}

// kill names the leader too, which may have moved to another group. What cannot
// be killed never ends, and the swarm reports that.
func (p *process) kill() {
	_ = p.signalGroup(unix.SIGKILL)
	_ = p.signalLeader(unix.SIGKILL)
}

// groupEnded reports whether the group has no living member. The leader must
// have been reaped.
func (p *process) groupEnded() bool {
	err := p.signalGroup(0)
	if !errors.Is(err, unix.ESRCH) && p.reapOrphans() {
		err = p.signalGroup(0)
	}
	if errors.Is(err, unix.ESRCH) {
		p.empty = true
	} else if p.onlyZombies(err) {
		p.reapOrphans()
		p.empty = true
	}
	return p.empty
}

// reapOrphans collects the group's zombies that a host which is PID 1 or a
// subreaper has inherited, and reports whether there were any.
func (p *process) reapOrphans() (reaped bool) {
	for {
		if pid, _ := syscall.Wait4(-p.pid, nil, noHang, nil); pid <= 0 {
			return reaped
		}
		reaped = true
	}
}

// awaitGroup polls, since no system reports that a group has emptied. This
// observes and decides nothing, so it runs on real time. Once killed is closed,
// each round kills, which also catches a process that was just being forked.
func (p *process) awaitGroup(killed <-chan struct{}) {
	const firstPause, lastPause = time.Millisecond, 50 * time.Millisecond
	wake := killed
	for pause := firstPause; !p.groupEnded(); pause = min(2*pause, lastPause) {
		if isClosed(killed) {
			p.kill()
		}
		select {
		case <-wake:
			wake, pause = nil, firstPause/2
		case <-time.After(pause):
		}
	}
}

// release frees what the process holds. Its group must have ended.
func (p *process) release() {
	if p.pidfd != nil {
		p.pidfd.close()
	}
	p.lifeline.close()
	releaseSpawners()
}
