//go:build unix

package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// killGrace is the time that writers and probes still get after the kill, so
// that a killed child's last words arrive. The swarm abandons a child later.
const killGrace = time.Second

// running is one child, from its start to the delivery of its last output.
type running struct {
	*Start
	process *process
	notify  *notifySocket // nil unless the child speaks sd_notify
	outputs []*output
	probing chan struct{} // closed when the prober has returned; nil without one

	sampling <-chan struct{} // closed when the sampler has returned; nil unless this child ended it

	ready     chan struct{}
	readyOnce sync.Once
	abandon   chan struct{} // closed when blocked output is given up

	groupStopped bool // the whole group has had the stop signal
}

func run(ctx context.Context, s *Start) error {
	defer s.cleanUp()
	if err := s.prepare(ctx); err != nil {
		return err
	}
	r := &running{Start: s, ready: make(chan struct{}), abandon: make(chan struct{})}
	defer r.finish()
	var err error
	if r.process, err = startProcess(ctx, r.build); err != nil {
		return err
	}
	defer r.process.release()
	s.closeChildEnds()

	stopObserving := r.observe(ctx)
	r.superviseLeader(ctx)
	stopObserving()

	lingers := !r.process.groupEnded()
	if lingers || r.hasHelpers() || r.cleanups != nil {
		r.Child.Died(r.process.result)
	}
	if lingers {
		r.stopGroup()
		r.process.awaitGroup(r.Child.Killed())
	}
	return r.process.result
}

// build describes the child's process. What it leaves in r, finish frees.
func (r *running) build(l *launch) error {
	if err := l.setProgram(r.Start, r.Path, r.Args); err != nil {
		return err
	}
	if r.DrainOnHostDeath {
		l.hostDeathSignal = r.stopSignal()
	}
	sockets, err := r.sockets()
	if err != nil {
		return err
	}
	if err := r.addFiles(l, sockets); err != nil {
		return err
	}
	var protocol []string
	if r.readyByNotify() || r.beatsByNotify() {
		if r.notify, err = openNotifySocket(r.User); err != nil {
			return fmt.Errorf("sd_notify socket: %w", err)
		}
		protocol = append(protocol, "NOTIFY_SOCKET="+r.notify.path)
	}
	if r.beatsByNotify() {
		protocol = append(protocol, "WATCHDOG_USEC="+strconv.FormatInt(max(1, r.Child.HeartbeatTimeout().Microseconds()), 10))
	}
	if len(sockets) > 0 {
		protocol = append(protocol, "LISTEN_FDS="+strconv.Itoa(len(sockets)))
	}
	if len(r.SocketNames) > 0 {
		protocol = append(protocol, "LISTEN_FDNAMES="+strings.Join(r.SocketNames, ":"))
	}
	l.env, l.listenPID = r.environment(protocol...), len(sockets) > 0
	return nil
}

func (r *running) addFiles(l *launch, sockets []syscall.Conn) error {
	if r.Stdin == nil {
		if err := l.addNull(); err != nil {
			return err
		}
	} else if err := l.addFile(r.Stdin); err != nil {
		return fmt.Errorf("field Stdin: %w", err)
	}
	if err := r.addOutputs(l); err != nil {
		return err
	}
	for i, socket := range sockets {
		if err := l.addCopy(socket); err != nil {
			return fmt.Errorf("pass socket %d: %w", i, err)
		}
	}
	for i, file := range r.ExtraFiles {
		if err := l.addFile(file); err != nil {
			return fmt.Errorf("field ExtraFiles[%d]: %w", i, err)
		}
	}
	return nil
}

func (r *running) readyByNotify() bool {
	_, ok := r.Ready.(notifyReadiness)
	return ok
}

func (r *running) beatsByNotify() bool { return r.Heartbeat == nil && r.Child.HeartbeatTimeout() > 0 }

// observe starts to read what the child says, to probe it and to measure it.
// The function it returns ends the last two; reading goes on until finish.
func (r *running) observe(ctx context.Context) (stop func()) {
	r.Child.SetPID(r.process.pid)
	if r.Ready == nil {
		r.reportReady()
	}
	if r.notify != nil {
		r.notify.listen(r.heard, r.Child.Warn)
	}
	for _, o := range r.outputs {
		o.watch(o.readOnce)
	}
	stopProbing, stopSampling := func() {}, func() <-chan struct{} { return nil }
	if _, probed := r.Ready.(Probe); probed || r.Heartbeat != nil {
		ctx, stopProbing = context.WithCancel(ctx)
		r.probing = make(chan struct{})
		go func(ctx context.Context) {
			defer close(r.probing)
			(&prober{running: r}).probe(ctx)
		}(ctx)
	}
	if r.Child.MaxMemory() > 0 {
		stopSampling = sampleMemory(r.Child, r.process.pid)
	}
	return func() {
		stopProbing()
		r.sampling = stopSampling()
	}
}

func (r *running) reportReady() {
	r.readyOnce.Do(func() {
		r.Child.Ready()
		close(r.ready)
	})
}

func (r *running) heard(n notification) {
	if n.hasStatus {
		r.Child.SetStatus(n.status)
	}
	if n.extend > 0 {
		r.Child.Extend(n.extend)
	}
	if n.ready && r.readyByNotify() {
		r.reportReady()
	}
	if n.heartbeat && r.beatsByNotify() {
		r.Child.Heartbeat()
	}
	if n.trigger {
		r.Child.Died(errWatchdogTrigger)
	}
}

// superviseLeader carries out the swarm's requests until the leader is reaped.
func (r *running) superviseLeader(ctx context.Context) {
	stop, killed := ctx.Done(), r.Child.Killed()
	for {
		select {
		case <-r.process.exited:
			return
		case <-stop:
			stop = nil
			r.stopLeader()
		case <-killed:
			stop, killed = nil, nil
			r.process.kill()
		case sig := <-r.Child.Signals():
			r.signalLeader(sig)
		}
	}
}

// stopLeader and stopGroup follow the signal with SIGCONT, without which a
// suspended process would not act on it.
func (r *running) stopLeader() {
	if r.StopGroup {
		r.stopGroup()
		return
	}
	r.signalLeader(r.stopSignal())
	_ = r.process.signalGroup(unix.SIGCONT) // the group may have just ended
}

func (r *running) stopGroup() {
	if !r.groupStopped {
		r.groupStopped = true
		_ = r.process.signalGroup(r.stopSignal()) // the group may have just ended
		_ = r.process.signalGroup(unix.SIGCONT)
	}
}

func (r *running) signalLeader(sig os.Signal) {
	number, err := signalNumber(sig)
	if err == nil {
		err = r.process.signalLeader(number)
	}
	if err != nil {
		r.Child.Warn(err)
	}
}

// hasHelpers reports whether finish has anything to wait for.
func (r *running) hasHelpers() bool { return r.outputs != nil || r.probing != nil || r.sampling != nil }

// finish delivers the last output, and waits for the prober and the sampler. Each
// may block, in the host's code or in /proc, so the kill bounds the wait.
func (r *running) finish() {
	if r.notify != nil {
		r.notify.remove()
	}
	if !r.hasHelpers() {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		var outputs sync.WaitGroup
		for _, o := range r.outputs {
			outputs.Go(o.finish)
		}
		if outputs.Wait(); r.probing != nil {
			<-r.probing
		}
		if r.sampling != nil {
			<-r.sampling
		}
	}()
	select {
	case <-done:
		return
	case <-r.Child.Killed():
	}
	select {
	case <-done:
	case <-time.After(killGrace):
		close(r.abandon)
		switch {
		case r.probing != nil && !isClosed(r.probing):
			r.Child.Warn(errors.New("a probe ignores its context, and is left running"))
		case r.sampling != nil && !isClosed(r.sampling):
			r.Child.Warn(errors.New("a scan for memory hangs, and is left running"))
		default:
			r.Child.Warn(errors.New("output is lost: its writer was still busy after the kill"))
		}
	}
}

func (c *Command) stopSignal() syscall.Signal {
	if sig, ok := c.StopSignal.(syscall.Signal); ok {
		return sig
	}
	return unix.SIGTERM
}

func (c *Command) checkSystem() error {
	if c.StopSignal == nil {
		return nil
	}
	sig, err := signalNumber(c.StopSignal)
	if err != nil {
		return fmt.Errorf("field StopSignal: %w", err)
	}
	if sig == unix.SIGSTOP {
		return errors.New("field StopSignal: SIGSTOP suspends a process and does not end it")
	}
	return nil
}

func signalNumber(sig os.Signal) (syscall.Signal, error) {
	number, ok := sig.(syscall.Signal)
	if !ok || number < 1 || number > maxSignal {
		return 0, fmt.Errorf("%v is not a signal of this system", sig)
	}
	return number, nil
}
