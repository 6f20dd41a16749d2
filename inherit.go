package swarm

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/swarm/swarm/internal/core"
	"github.com/swarm/swarm/internal/core/step"
	"github.com/swarm/swarm/internal/wire"
)

// link notes the host's handover, if it has one, and returns the state that is inherited. A trial
// must leave no trace, so it gets neither the host's journal nor its logger.
func (s *Swarm) link(o *Options) *wire.State {
	if o.Handover == nil || o.Handover.Link() == nil {
		return nil
	}
	h := &handover{Swarm: s, host: o.Handover.Link()}
	h.running, h.stop = context.WithCancel(context.Background())
	if s.handover = h; h.host.Trial() {
		o.Journal, o.Logger = nil, slog.New(slog.DiscardHandler)
	}
	state := h.host.Inherited()
	if state != nil {
		s.numbers.Store(state.Numbers)
	}
	return state
}

// join is the last step of New, so a host can call that again if it fails. With no pools, New
// declares nothing, unless there is nothing to declare them for.
func (h *handover) join(inherited *wire.State, releases []*step.Release, programs []*program) error {
	if h == nil {
		return nil
	}
	if err := h.host.Join(h); err != nil {
		return fmt.Errorf("swarm: Options.Handover: %w", err)
	}
	if inherited != nil && (len(releases) > 0 || h.inheritedPools == 0) {
		h.declare(releases, programs)
	} else if inherited != nil && !h.host.Trial() {
		h.reminder = h.clock.AfterFunc(declareWithin, func() {
			h.journal.warn("the inherited pools have not been declared", "until Apply is called, no child is restarted and no output is read")
		})
	}
	return nil
}

// declareWithin is how long a host may leave its inherited pools undeclared before the log says so.
const declareWithin = 5 * time.Second

// inherit is begin for a swarm that goes on from the old program's. The time between the two does
// not count.
func (h *handover) inherit(state *wire.State) {
	h.enter(undeclared)
	c := core.Inherit(&state.Core, step.Driver{Work: h.work, Backoff: func(pool string) step.Backoff {
		b := h.newSlotBackoff(pool)
		b.(slotBackoff).load(state.Streaks[pool])
		delete(state.Streaks, pool) // the name may be given to another pool
		return b
	}})
	h.inheritedPools = c.Pools.Len()
	if h.host.Trial() {
		h.begin(nil, nil)
		return
	}
	h.core, h.epoch = c, h.epoch.Add(-time.Duration(c.Now))
	for p := range c.Pools.All() {
		for r := range p.Deployment().Releases {
			h.programs[r.ID] = &program{id: r.ID, fingerprint: r.Fingerprint, pool: Pool{
				Name: r.Pool, Version: r.Version,
				ReadyTimeout: r.ReadyTimeout, StopTimeout: r.StopTimeout, HeartbeatTimeout: r.HeartbeatTimeout, MaxMemory: r.MaxMemory,
			}}
		}
		for ch := range p.Children {
			at := ch.Place()
			child := &Child{swarm: h.Swarm, program: h.programs[at.Release.ID], id: ch.ID(), slot: at.Slot, index: at.Index, generation: at.Generation}
			if address, ok := state.Addresses[child.id]; ok {
				child.address = &address
			}
			h.children[child.id] = child
		}
	}
}

// declare is for each Apply. It returns nil unless it has dealt with the call.
func (h *handover) declare(releases []*step.Release, programs []*program) *Op {
	if h == nil {
		return nil
	}
	h.declaring.Lock()
	defer h.declaring.Unlock()
	switch {
	case h.host.Trial():
		h.host.Declared()
		h.enter(normal)
		h.inbox.Stop(step.Shutdown)
		h.Tick()
		return newOp().end(nil)
	case h.in(undeclared):
		h.adopt(releases, programs)
		defer h.goOn()
		return h.enqueue(&step.Call{Verb: step.Apply, Releases: releases}, programs...)
	default:
		return nil
	}
}

// shutDown needs no declaration: children are adopted only to be stopped.
func (h *handover) shutDown(verb step.Verb) {
	h.declaring.Lock()
	defer h.declaring.Unlock()
	if h.stop(); h.in(undeclared) {
		h.adopt(nil, nil)
		defer h.goOn()
	}
	h.inbox.Stop(verb)
}

// goOn lets the first tick happen. The host has until then to ask for its inherited sockets.
func (h *handover) goOn() {
	if h.reminder != nil {
		h.reminder()
	}
	h.enter(normal)
	h.inbox.Ring()
	if !h.host.Trial() {
		go func() {
			h.awaitCalls(h.done)
			h.host.Declared()
		}()
	}
}

// adopt gives the inherited releases what this program has for them, and each child a goroutine.
func (h *handover) adopt(releases []*step.Release, programs []*program) {
	declared, byID := make(map[string]*step.Release, len(releases)), make(map[step.ReleaseID]*program, len(programs))
	for i, r := range releases { // the two are in different orders
		declared[r.Pool], byID[programs[i].id] = r, programs[i]
	}
	h.ticking.Lock()
	defer h.ticking.Unlock()
	bequests, runners := map[step.ReleaseID]step.Bequest{}, map[*Child]Runner{}
	for p := range h.core.Pools.All() {
		next, runs := new(step.Release), new(program)
		if r := declared[p.Name()]; r != nil {
			next, runs = r, byID[r.ID]
		}
		for r := range p.Deployment().Releases {
			old, runnable := &h.programs[r.ID].pool, true
			if next.Identical(r) {
				old.Runner, old.Schedule = runs.pool.Runner, runs.pool.Schedule
			} else {
				old.Runner, runnable = h.host.Revive(r.ID, runs.pool.Runner)
				runnable = runnable && !r.Lost
			}
			old.Serve = runs.pool.Serve
			bequests[r.ID] = step.Bequest{Lost: !runnable, Serves: r.Serves && old.Serve != nil}
		}
		for ch := range p.Children {
			runners[h.children[ch.ID()]] = h.host.Adopt(ch.Save(), runs.pool.Runner)
		}
	}
	h.inbox.Report(step.Input{Call: &step.Call{Verb: step.Adopt, Bequests: bequests}})
	for c, runner := range runners {
		go c.run(runner)
	}
}
