package pool

import (
	"errors"

	"github.com/swarm/swarm/internal/core/step"
)

// routing is what a pool's callers have been told. The driver gives out leases by itself, between
// steps. The core tells it which children may have them, and hears when the last one on a child has ended.
type routing struct {
	pool     *Pool
	on       bool // Acquire has been called for the pool
	prospect prospect
	watched  int // the generation that is being judged, or 0
	onDemand bool
	use      step.Use // as the driver reports it while onDemand is set, whatever the pool's kind has been in between
}

// prospect is why it is of no use to wait for one of a pool's children.
type prospect uint8

const (
	worthWaiting prospect = iota
	gaveUp
	needGaveUp
	finished
	stopped
	closing
)

// BeginRouting has the core send Routes for the pool from now on, first for how it stands.
// It is called between steps, and has no other effect: a pool that nobody asks for leases
// pays nothing for them.
func (set *Set) BeginRouting(pool string) error {
	p := set.byName[pool]
	if p == nil {
		return set.noPool(pool)
	}
	p.routing.on = true
	for m := range p.members {
		if m.Serving() {
			m.Offer()
		}
	}
	if m := p.deployment.inquiry.control; m.serving() {
		m.Offer()
		m.weigh(m.scrutiny)
	}
	p.routing.review()
	return nil
}

func (set *Set) noPool(name string) error {
	if set.swarm.Stopping() {
		return step.PoolError(name, step.ErrShutdown)
	}
	return step.PoolError(name, step.ErrUnknownPool)
}

func (r *routing) review() {
	if !r.on {
		return
	}
	p, watched := r.pool, 0
	if d := &p.deployment; d.rollout != nil || d.want.probation != nil {
		watched = d.want.number
	}
	if watched != r.watched {
		r.watched = watched
		p.swarm.Route(step.Route{Change: step.RouteWatch, Pool: p.name, Generation: watched})
	}
	now, onDemand := p.prospect(), p.demand() != nil
	if now == r.prospect && onDemand == r.onDemand {
		return
	}
	r.prospect, r.onDemand = now, onDemand
	if !onDemand {
		r.use = step.UseNone
	}
	p.swarm.Route(step.Route{Change: step.RouteGate, Pool: p.name, OnDemand: onDemand, Err: now.err(p)})
}

// err is what a caller gets in place of waiting, or nil.
func (pr prospect) err(p *Pool) error {
	switch pr {
	case closing:
		return p.set.noPool(p.name)
	case gaveUp:
		return step.PoolError(p.name, p.whyNotReady())
	case needGaveUp:
		return p.waitsInVain(p.links.blockedBy())
	case finished:
		return step.PoolError(p.name, errors.New("all its slots have finished"))
	case stopped:
		return step.PoolError(p.name, p.whyNoSlots())
	default:
		return nil
	}
}

func (r *routing) noteUse(use step.Use, since step.Instant) {
	if !r.onDemand {
		return
	}
	r.use = use
	if d := r.pool.demand(); d != nil {
		d.usedUntil(since)
	}
	r.pool.Touch()
}

// fail gives the error to the callers that are waiting now.
func (r *routing) fail(err error) {
	p := r.pool
	r.use = step.UseNone
	p.swarm.Route(step.Route{Change: step.RouteFail, Pool: p.name, Err: step.PoolError(p.name, err)})
}

func (r *routing) end() {
	if p := r.pool; r.on {
		p.swarm.Route(step.Route{Change: step.RouteEnd, Pool: p.name, Err: step.PoolError(p.name, step.ErrUnknownPool)})
	}
}

func (p *Pool) prospect() prospect {
	done, always := p.slotsWith(traitDone), p.demand() == nil
	switch {
	case p.Ending():
		return closing
	case p.sizing.stopped:
		return stopped
	case p.size == 0:
		return worthWaiting
	case p.links.blocker == p && p.slotsWith(traitFailed)+done == p.size && (done == 0 || always):
		return gaveUp
	case p.group.Live() == 0 && p.links.blockedBy() != nil && (p.slotsWith(traitAsBefore) == 0 || !p.deployment.onlyOldMayStart()):
		return needGaveUp
	case done == p.size && always && !p.deployment.Rolling():
		return finished
	default:
		return worthWaiting
	}
}
