package handover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/swarm/swarm/internal/chans"
	"github.com/swarm/swarm/internal/core/step"
)

// View calls look, which must not block or keep the snapshot.
func (s *Swarm[C, R]) View(look func(*Snapshot[C, R])) {
	s.loop.Ticking.Lock()
	defer s.loop.Ticking.Unlock()
	look(s.loop.Snapshot())
}

// Rest begins a handover unless that has begun, and returns once all that runs is in service, with
// no work of the host's on it.
func (s *Swarm[C, R]) Rest(ctx context.Context) error {
	s.callsHeld.Store(true)
	s.loop.AwaitCalls(ctx) // one that has changed a pool
	if err := s.loop.Call(ctx, &step.Call{Verb: step.Rest, Pools: s.tiedPools()}); ctx.Err() == nil {
		if err != nil {
			return err
		}
		return s.drainLeases(ctx)
	}
	s.loop.Ticking.Lock()
	defer s.loop.Ticking.Unlock()
	_, delay := s.loop.Core.HandoverDelay()
	return errors.Join(context.Cause(ctx), delay)
}

// tiedPools are those that have, or would start, a child which cannot outlive the program.
func (s *Swarm[C, R]) tiedPools() []string {
	s.loop.Ticking.Lock()
	tied, children := s.uncarried(), map[string][]C{}
	for p := range s.loop.Core.Pools.All() {
		if runner := s.loop.Runner(p.Deployment().Wanted().Latest); any(runner) != nil && !s.Host.Carries(runner) {
			tied = append(tied, p.Name())
		}
		for ch := range p.Children {
			children[p.Name()] = append(children[p.Name()], s.loop.Children[ch.ID()])
		}
	}
	s.loop.Ticking.Unlock()
	for pool := range children {
		if slices.ContainsFunc(children[pool], s.Host.Ties) {
			tied = append(tied, pool)
		}
	}
	slices.Sort(tied)
	return slices.Compact(tied)
}

// uncarried names the pool of each child whose runner ends with the program. It needs Ticking.
func (s *Swarm[C, R]) uncarried() (pools []string) {
	for p := range s.loop.Core.Pools.All() {
		for ch := range p.Children {
			if !s.Host.Carries(s.loop.Runner(ch.Place().Release.Latest)) {
				pools = append(pools, p.Name())
			}
		}
	}
	return pools
}

// drainLeases gives those of each pool its DrainTimeout, counted from the first call.
func (s *Swarm[C, R]) drainLeases(ctx context.Context) error {
	type drain struct {
		pool    string
		idle    <-chan struct{}
		timeout time.Duration
	}
	var drains []drain
	s.loop.Ticking.Lock()
	if s.leasesHeld == nil {
		s.leasesHeld = new(s.loop.Clock.Now())
	}
	since := *s.leasesHeld
	for p := range s.loop.Core.Pools.All() {
		if r := s.loop.Routers[p.Name()]; r != nil {
			drains = append(drains, drain{p.Name(), r.Hold(), p.Deployment().Wanted().DrainTimeout})
		}
	}
	s.loop.Ticking.Unlock()
	for _, d := range drains {
		waiting, cancel := context.WithCancel(ctx)
		stop := s.loop.Clock.AfterFunc(d.timeout-s.loop.Clock.Now().Sub(since), cancel)
		select {
		case <-d.idle:
		case <-waiting.Done():
		}
		stop()
		cancel()
		switch {
		case chans.Closed(d.idle):
		case ctx.Err() != nil:
			return fmt.Errorf("pool %q has an open lease: %w", d.pool, context.Cause(ctx))
		default:
			s.loop.Warn("the handover goes on", fmt.Sprintf("a lease of pool %q has not been released within DrainTimeout, %v", d.pool, d.timeout))
		}
	}
	return nil
}

// Halt ticks for the last time until Resume, and waits for the events to be flushed. It returns no
// snapshot if the swarm is not at rest any more.
func (s *Swarm[C, R]) Halt(ctx context.Context) (*Snapshot[C, R], error) {
	snapshot := s.lastTick()
	if snapshot == nil {
		return nil, nil
	}
	if err := s.loop.Flush(ctx); err != nil {
		return nil, err
	}
	return snapshot, nil
}

func (s *Swarm[C, R]) lastTick() *Snapshot[C, R] {
	s.loop.Ticking.Lock()
	defer s.loop.Ticking.Unlock()
	if !s.loop.Tick() || !s.loop.Core.AtRest() || s.uncarried() != nil { // a rollout may have brought one since Rest began
		s.loop.Wake() // the tick may have taken the wake-up of another goroutine
		return nil
	}
	s.ticksHeld = true
	return s.loop.Snapshot()
}

// Resume undoes Halt.
func (s *Swarm[C, R]) Resume() {
	s.loop.Ticking.Lock()
	defer s.loop.Ticking.Unlock()
	s.ticksHeld = false
	s.loop.Wake()
}

// Refuse tells of a handover that has failed before Rest.
func (s *Swarm[C, R]) Refuse(why error) {
	s.loop.Report(step.Input{Call: &step.Call{Verb: step.Rest, Refused: s.loop.Describe(why)}})
}

// Abort undoes Halt and Rest.
func (s *Swarm[C, R]) Abort(why error) {
	s.loop.Report(step.Input{Call: &step.Call{Verb: step.Abort, Cause: s.loop.Describe(why)}})
	s.loop.Ticking.Lock()
	defer s.loop.Ticking.Unlock()
	s.callsHeld.Store(false)
	s.leasesHeld, s.ticksHeld = nil, false
	for _, r := range s.loop.Routers {
		r.Resume()
	}
	s.loop.Wake()
}
