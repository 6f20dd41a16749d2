package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/swarm/swarm/internal/chans"
	"github.com/swarm/swarm/internal/core/step"
	"github.com/swarm/swarm/internal/transfer"
	"github.com/swarm/swarm/internal/wire"
)

// Handover lets a host replace its program and keep its child processes. Package proc has the
// only one: see proc.Inherit.
type Handover interface {
	Link() transfer.Host[*Child, Runner]
}

// ErrHandingOver is returned by the Op of a call that came during a handover. The call has changed nothing.
var ErrHandingOver = errors.New("a handover is in progress")

// handover is the driver's part in one. This file is the old program's side, as a
// [transfer.Swarm], and inherit.go is the new one's.
type handover struct {
	*Swarm
	host  transfer.Host[*Child, Runner]
	stage atomic.Uint32 // a handoverStage

	declaring sync.Mutex
	reminder  func() bool // stops the warning that the pools are undeclared
	// running ends when a shutdown is asked for, or begins.
	running context.Context
	stop    context.CancelFunc

	leasesSince    time.Time // when they were first held
	inheritedPools int
}

// handoverStage says what the driver leaves undone. In all but the first, it refuses calls.
//
//	undeclared ──► normal ◄──► resting ──► holdingLeases ◄──► halted
type handoverStage uint32

const (
	normal        handoverStage = iota
	resting                     // the core comes to rest
	holdingLeases               // no lease is given
	halted                      // no tick is made
	undeclared                  // the same, until the inherited pools are declared
)

func (h *handover) in(stage handoverStage) bool { return h != nil && h.stage.Load() == uint32(stage) }

func (h *handover) enter(stage handoverStage) { h.stage.Store(uint32(stage)) }

// refusal is nil while calls are taken.
func (h *handover) refusal() error {
	switch {
	case h == nil || h.in(normal):
		return nil
	case h.in(undeclared):
		return fmt.Errorf("%w: it ends when Apply declares the pools", ErrHandingOver)
	default:
		return ErrHandingOver
	}
}

func (h *handover) Undeclared() bool { return h.in(undeclared) }

func (h *handover) Running() context.Context { return h.running }

func (h *handover) View(look func(*transfer.Snapshot[*Child, Runner])) {
	h.ticking.Lock()
	defer h.ticking.Unlock()
	look(h.snapshot())
}

// snapshot needs ticking.
func (h *handover) snapshot() *transfer.Snapshot[*Child, Runner] {
	s := &transfer.Snapshot[*Child, Runner]{
		State: wire.State{
			Core: h.core.Save(), Numbers: h.numbers.Load(),
			Streaks: map[string]map[int]wire.Streak{}, Addresses: map[step.ChildID][2]string{},
		},
		Children: map[step.ChildID]*Child{}, Runners: map[step.ReleaseID]Runner{},
	}
	for p := range h.core.Pools.All() {
		s.Streaks[p.Name()] = p.Backoff().(slotBackoff).save()
		for r := range p.Deployment().Releases {
			s.Runners[r.ID] = h.programs[r.Latest].pool.Runner
		}
		for ch := range p.Children {
			c := h.children[ch.ID()]
			s.Children[c.id] = c
			if network, address := c.Address(); network != "" {
				s.Addresses[c.id] = [2]string{network, address}
			}
		}
	}
	return s
}

func (h *handover) Rest(ctx context.Context) error {
	if h.in(normal) {
		h.enter(resting)
	}
	h.awaitCalls(ctx) // one that has changed a pool
	if err := h.enqueue(&step.Call{Verb: step.Rest, Pools: h.tiedPools()}).Wait(ctx); ctx.Err() == nil {
		if err != nil {
			return err
		}
		return h.drainLeases(ctx)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, delay := h.core.HandoverDelay()
	return errors.Join(context.Cause(ctx), delay)
}

// tiedPools are those that have, or would start, a child which cannot outlive the program.
func (h *handover) tiedPools() []string {
	h.ticking.Lock()
	tied, children := h.uncarried(), slices.Collect(maps.Values(h.children))
	for p := range h.core.Pools.All() {
		r := p.Deployment().Wanted()
		if runner := h.programs[r.Latest].pool.Runner; runner != nil && !h.host.Carries(runner) {
			tied = append(tied, p.Name())
		}
	}
	h.ticking.Unlock()
	for _, c := range children {
		if h.host.Ties(c) {
			tied = append(tied, c.Pool())
		}
	}
	slices.Sort(tied)
	return slices.Compact(tied)
}

// uncarried names the pool of each child whose runner ends with the program. It needs ticking.
func (h *handover) uncarried() (pools []string) {
	for p := range h.core.Pools.All() {
		for ch := range p.Children {
			if r := ch.Place().Release; !h.host.Carries(h.programs[r.Latest].pool.Runner) {
				pools = append(pools, p.Name())
			}
		}
	}
	return pools
}

// drainLeases gives those of each pool its DrainTimeout, counted from the first call.
func (h *handover) drainLeases(ctx context.Context) error {
	type drain struct {
		pool    string
		idle    <-chan struct{}
		timeout time.Duration
	}
	var drains []drain
	h.ticking.Lock()
	if h.in(resting) {
		h.leasesSince = h.clock.Now()
		h.enter(holdingLeases)
	}
	for p := range h.core.Pools.All() {
		if r := h.routers.byPool[p.Name()]; r != nil {
			drains = append(drains, drain{p.Name(), r.Hold(), p.Deployment().Wanted().DrainTimeout})
		}
	}
	h.ticking.Unlock()
	for _, d := range drains {
		waiting, cancel := withTimeout(ctx, h.clock, d.timeout-h.clock.Now().Sub(h.leasesSince))
		select {
		case <-d.idle:
		case <-waiting.Done():
		}
		switch cancel(); {
		case chans.Closed(d.idle):
		case ctx.Err() != nil:
			return fmt.Errorf("pool %q has an open lease: %w", d.pool, context.Cause(ctx))
		default:
			h.journal.warn("the handover goes on", fmt.Sprintf("a lease of pool %q has not been released within DrainTimeout, %v", d.pool, d.timeout))
		}
	}
	return nil
}

func (h *handover) Halt(ctx context.Context) (*transfer.Snapshot[*Child, Runner], error) {
	s := h.lastTick()
	if s == nil {
		return nil, nil
	}
	waiting, cancel := withTimeout(ctx, h.clock, flushTimeout)
	defer cancel()
	progress := make(chan struct{}, 1)
	for !h.journal.flushed(func() {
		select {
		case progress <- struct{}{}:
		default:
		}
	}) {
		select {
		case <-progress:
		case <-waiting.Done():
			if err := errors.Join(context.Cause(ctx), errors.Join(h.journal.unflushed()...)); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

// lastTick returns nil unless it leaves the swarm at rest.
func (h *handover) lastTick() *transfer.Snapshot[*Child, Runner] {
	h.ticking.Lock()
	defer h.ticking.Unlock()
	if !h.tick() || !h.core.AtRest() || h.uncarried() != nil { // a rollout may have brought one since Rest began
		h.inbox.Ring() // the tick may have taken the wake-up of another goroutine
		return nil
	}
	h.enter(halted)
	return h.snapshot()
}

func (h *handover) Resume() {
	h.stage.CompareAndSwap(uint32(halted), uint32(holdingLeases))
	h.inbox.Ring()
}

func (h *handover) Refuse(why error) { h.refuse(step.Rest, "", why) }

func (h *handover) Abort(why error) {
	h.inbox.Report(step.Input{Call: &step.Call{Verb: step.Abort, Cause: describe(why)}})
	h.ticking.Lock()
	defer h.ticking.Unlock()
	h.enter(normal)
	for _, r := range h.routers.byPool {
		r.Resume()
	}
	h.inbox.Ring()
}
