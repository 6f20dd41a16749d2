package swarm

import (
	"fmt"
	"sync/atomic"

	"github.com/swarm/swarm/internal/core"
)

// ShutdownRunner is a [Runner] that keeps something open for its next child, such as
// a listener, and has to learn that there will be none.
type ShutdownRunner interface {
	Runner
	// OnShutdown is called in a shutdown, as soon as the contexts of all the pool's
	// children have ended, or at its start if the pool has no child. It may be called
	// again, if the Runner was declared more than once. It is called from Tick, so it
	// must not block.
	//
	// A restart, a removal and a handover do not call it. In a swarm that runs under
	// [Nest], it is called only if the outermost swarm is shutting down too.
	OnShutdown()
}

// ending is the driver's part in a shutdown: it calls each [ShutdownRunner] in its turn.
type ending struct {
	begun  atomic.Bool
	outer  atomic.Pointer[ending]      // of the swarm that this one is nested in
	untold map[string][]ShutdownRunner // by pool; guarded by ticking
}

// begin notes the runners, since the swarm forgets old releases as it shuts down. Only the
// first call counts.
func (e *ending) begin(programs map[core.ReleaseID]*program) {
	if e.begun.Swap(true) {
		return
	}
	e.untold = map[string][]ShutdownRunner{}
	for _, runs := range programs {
		if r, ok := runs.pool.Runner.(ShutdownRunner); ok {
			e.untold[runs.pool.Name] = append(e.untold[runs.pool.Name], r)
		}
	}
}

// final reports whether a shutdown has begun after which no outer swarm starts this one again.
func (e *ending) final() bool {
	outer := e.outer.Load()
	return e.begun.Load() && (outer == nil || outer.final())
}

// tellRunners calls OnShutdown for the pools whose children have all been told to stop.
func (s *Swarm) tellRunners() {
	if len(s.ending.untold) == 0 || !s.ending.final() {
		return
	}
	for p := range s.core.All() {
		runners := s.ending.untold[p.Name]
		if runners == nil || s.runsChildOf(p) {
			continue
		}
		delete(s.ending.untold, p.Name)
		for _, r := range runners {
			if err := isolate(func() error { r.OnShutdown(); return nil }); err != nil {
				s.journal.warn("the shutdown goes on", fmt.Sprintf("OnShutdown of pool %q: %v", p.Name, err))
			}
		}
	}
}

// runsChildOf reports whether the pool has a child whose context has not ended.
func (s *Swarm) runsChildOf(p *core.Pool) bool {
	for ch := range p.Children {
		if c := s.children[ch.ID]; c != nil && c.running.Err() == nil {
			return true
		}
	}
	return false
}
