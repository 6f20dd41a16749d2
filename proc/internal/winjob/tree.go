//go:build windows

package winjob

import (
	"slices"
	"sync"

	"github.com/swarm/swarm/proc/internal/backend"
)

// tree is a [backend.Tree].
type tree struct {
	// Fixed from the start.
	forest   *forest
	backend  Backend
	key      uintptr // of the job's messages
	observer backend.Observer
	limited  bool // by Limits.Memory; the jobs inside this one post their messages too
	job      job

	mu      sync.Mutex // the tree's user reads leader without it
	leader  *leader    // nil after Close, when the handles may not be used
	state   state
	reached []uint32 // the processes that were on the console at the Ctrl-Break
}

// state is how far the host has gone to end a tree. It only grows.
type state uint8

const (
	running     state = iota
	delegated         // something else asks the leader to stop
	signaled          // the group has had Ctrl-Break
	terminated        // in place of a signal that cannot be sent
	killed            // at the end of the swarm's patience
	outOfMemory       // killed for Limits.Memory
)

func (t *tree) PID() int { return int(t.leader.pid) }

func (t *tree) Exited() <-chan struct{} { return t.leader.exited }

func (t *tree) Exit() backend.Exit { return t.leader.exit }

func (t *tree) Kill() { t.kill(killed) }

func (t *tree) kill(why state) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leader != nil {
		t.state = max(t.state, why)
		t.job.terminate(killedCode)
	}
}

// Rest asks the job, and relies on none of its messages.
func (t *tree) Rest() backend.Rest {
	t.mu.Lock()
	defer t.mu.Unlock()
	living, err := t.job.members()
	defer living.close()
	switch {
	case err == nil && len(living) == 0:
		return backend.Empty
	case t.state < terminated && !t.anyReached(living) && slices.ContainsFunc(living, func(p process) bool { return !p.isConsoleHost() }):
		return backend.Unasked
	}
	return backend.Ending
}

func (t *tree) anyReached(living members) bool {
	return slices.ContainsFunc(living, func(p process) bool { return slices.Contains(t.reached, p.pid) })
}

func (t *tree) Has(pid int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leader == nil {
		return false
	}
	pids, _ := t.job.pids() // an error lists none
	return slices.Contains(pids, uint32(pid))
}

func (t *tree) Close() error {
	t.forest.fell(t)
	t.mu.Lock()
	if t.leader != nil {
		t.leader.close()
		t.leader = nil
	}
	if t.job != 0 {
		t.job.close()
	}
	t.mu.Unlock()
	t.forest.release()
	return nil
}
