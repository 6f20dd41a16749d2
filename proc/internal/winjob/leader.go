//go:build windows

package winjob

import (
	"time"

	"golang.org/x/sys/windows"

	"github.com/swarm/swarm/internal/chans"
	"github.com/swarm/swarm/proc/internal/backend"
)

// leader is the process whose end is waited for.
type leader struct {
	process
	rank   rank
	exited chan struct{}
	exit   backend.Exit // set before exited closes
}

// rank is how a process came to lead.
type rank uint8

const (
	first rank = iota // the host started it, so it also leads a group
	heir
)

func newLeader(p process, r rank) *leader {
	return &leader{process: p, rank: r, exited: make(chan struct{})}
}

func (l *leader) ended() bool { return chans.Closed(l.exited) }

// The exit codes of processes that the host terminates, which are a shell's for
// SIGTERM and SIGKILL.
const stoppedCode, killedCode = 128 + 15, 128 + 9

// look notes the leader's end, if that has come. The caller holds t.mu.
func (t *tree) look() {
	l := t.leader
	if l == nil || l.ended() || !l.gone() {
		return
	}
	// What the host did to the process is reported as the signal that it stands for.
	switch code, err := l.exitCode(); {
	case err != nil:
		l.exit.Unknown = err
	case code == killedCode && t.state >= killed:
		l.exit = backend.Exit{Code: -1, Signal: "SIGKILL", OutOfMemory: t.state == outOfMemory}
	case code == stoppedCode && t.state >= terminated:
		l.exit = backend.Exit{Code: -1, Signal: "SIGTERM"}
	case code == uint32(windows.STATUS_CONTROL_C_EXIT) && t.state >= signaled:
		l.exit = backend.Exit{Code: -1, Signal: "SIGINT"}
	case l.rank == heir:
		l.exit.Unknown = backend.ErrHeir
	default:
		l.exit = backend.Exit{Code: int(code), OutOfMemory: t.state == outOfMemory}
	}
	close(l.exited)
}

// anyPID is no process's.
const anyPID = 0

// onExit follows up a message that a process has exited, which can come before its
// handle says so. What takes longer than this is left to the patrol.
func (t *tree) onExit(pid uint32) {
	for pause := 100 * time.Microsecond; t.stillLeads(pid) && pause < patrolInterval; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-t.forest.closed:
			return
		}
	}
}

func (t *tree) stillLeads(pid uint32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leader == nil || pid != t.leader.pid && pid != anyPID {
		return false
	}
	t.look()
	return !t.leader.ended()
}

// Succeed passes over a console's host, which would outlive no program.
func (t *tree) Succeed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	living, _ := t.job.members() // Rest does not find the tree empty either, so the caller tries again
	defer living.close()
	var oldest *process
	for i, p := range living {
		if p.handle != 0 && !p.isConsoleHost() && (oldest == nil || p.created() < oldest.created()) {
			oldest = &living[i]
		}
	}
	if oldest == nil {
		return false
	}
	t.leader.close()
	t.leader = newLeader(*oldest, heir)
	oldest.handle = 0 // it is the leader's now
	return true
}
