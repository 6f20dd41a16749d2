package pool

import (
	"errors"
	"fmt"
	"slices"

	"github.com/swarm/swarm/internal/core/step"
)

// sizing is where a pool's size comes from, apart from a rollout that has yet to shrink it.
type sizing struct {
	declared int  // by New, or by the last Update or Apply that named one
	scaled   bool // a Scale has come since, which an Apply keeps until it declares another size
	stopped  bool // the pool has no slots until Start,
	resume   int  // and then so many
}

// Declare notes the size of a release that waits for its turn, so that it does not undo a later Scale.
func (p *Pool) Declare(size int) { p.sizing.declared = size }

// sizeFor takes in the size that an Update names, and returns the one that the pool is to have in
// place of that which was planned.
func (p *Pool) sizeFor(r *step.Release, planned int) int {
	z := &p.sizing
	if size := r.Size(-1); size >= 0 && (!r.Applied || !z.scaled || size != z.declared) {
		z.declared, z.scaled, z.resume, planned = size, false, size, size
	}
	if z.stopped {
		return 0
	}
	return planned
}

// Scale takes up that call.
func (p *Pool) Scale(call *step.Call) {
	p.sizing.scaled, p.sizing.resume = true, call.Number
	if !p.sizing.stopped {
		p.scale(call.Number, call)
	}
	p.awaitSlots(call)
}

func (p *Pool) stop(call *step.Call) {
	if !p.sizing.stopped {
		p.sizing.stopped, p.sizing.resume = true, p.plannedSize()
		p.emit(step.PoolStopped)
		p.waits.end(untilServing, p.SupersededBy(call.Name()))
		p.scale(0, call)
	}
	p.waits.add(call, untilChildrenGone, nil)
}

func (p *Pool) start(call *step.Call) {
	if p.sizing.stopped {
		p.sizing.stopped = false
		p.emit(step.PoolStarted)
		p.scale(p.sizing.resume, call)
	}
	if p.demand() != nil {
		p.waits.add(call, untilServing, nil)
	} else {
		p.awaitSlots(call)
	}
}

func (p *Pool) plannedSize() int {
	if r := p.deployment.rollout; r != nil && r.shrinkTo > 0 {
		return r.shrinkTo
	}
	return p.size
}

// scale sets the size at once.
func (p *Pool) scale(size int, by *step.Call) {
	before := p.size
	if size != before {
		p.waits.end(untilSlotsReady, p.SupersededBy(by.Name()))
	}
	p.setSize(size)
	p.deployment.scaled(before)
}

// whyNoSlots is for a pool that has none.
func (p *Pool) whyNoSlots() error {
	if p.sizing.stopped {
		return fmt.Errorf("it is %w", step.ErrStopped)
	}
	return errors.New("it has no slots")
}

// awaitSlots has the call wait for the slots that lag: an Update for all of them,
// and a Scale for those that have never been ready.
func (p *Pool) awaitSlots(call *step.Call) {
	slots := p.wantedSlots()
	if len(p.set.dirtySlots) == 0 && p.slotsWith(traitSatisfied) == p.size {
		slots = nil // a reconcile loop asks again and again, so a pool at rest is not searched
	}
	others := p.waits.has(untilSlotsReady)
	for _, s := range slots {
		switch {
		case s.satisfied():
			continue
		case s.rest == restFailed && (call.Verb == step.Update || s.proof == proofNone):
			err := step.PoolError(p.name, fmt.Errorf("slot %d %w: %w", s.n, step.ErrGaveUp, s.lastExit.Cause))
			p.set.reply(p, step.Result{Op: call.Op, Err: err})
			return
		case s.proof == proofGiven && call.Verb == step.Update:
			s.proof = proofAwaited
		case s.proof == proofAwaited && call.Verb != step.Update && !others:
			s.proof = proofGiven
		}
		s.touch()
	}
	p.waits.add(call, untilSlotsReady, nil)
}

func (p *Pool) setSize(size int) {
	if size != p.size {
		p.emit(step.Scaled).Count = size
		p.resize(size)
	}
}

func (p *Pool) resize(size int) {
	p.set.expect(max(size-p.size, p.size-size))
	p.slots = slices.Grow(p.slots, max(0, size-len(p.slots)))
	for n := size; n < p.size; n++ {
		p.slots[n].retire()
	}
	for n := p.size; n < size; n++ {
		// A retired slot whose child is still stopping is used again, so the new
		// child waits for the old one.
		if n == len(p.slots) {
			p.slots = append(p.slots, new(slot).init(p, n))
		}
		s := p.slots[n]
		s.rest, s.proof, s.target, s.restarts, s.lastExit = p.firstRest(), proofNone, p.want(), 0, Exit{}
		s.touch()
	}
	for _, r := range p.deployment.releases {
		r.probation.resize(p.size, size)
	}
	p.set.slots += size - p.size
	p.size = size
	if size == 0 {
		p.set.host.Plan.Emptied(p)
	}
}

// firstRest is how a slot of the pool begins.
func (p *Pool) firstRest() rest {
	if p.kind.duty() == dutyScheduled {
		return restIdle
	}
	return restNone
}

func (s *slot) retire() {
	reason := stopScaledDown
	if s.pool.sizing.stopped {
		reason = stopStopped
	}
	if q := &s.pool.deployment.inquiry; q.control != nil && q.control.slot == s {
		q.dismissControl()
	}
	s.dismissAll(reason)
	s.cancelMove(reason)
	s.pool.backoff.Clear(s.n)
	s.rest, s.before.crashed = restNone, false
}

// empty has the slot begin anew, with no children.
func (s *slot) empty(then rest) {
	s.dismissAll(stopOutdated)
	s.pool.backoff.Clear(s.n)
	s.rest, s.before = then, predecessor{}
	s.touch()
}

func (p *Pool) reviveDone() {
	for _, s := range p.wantedSlots() {
		if s.rest == restDone {
			s.revive()
		}
	}
}

// trimSlots forgets the retired slots of which nothing runs.
func (p *Pool) trimSlots() {
	n := len(p.slots)
	if n == p.size {
		return
	}
	for n > p.size && p.slots[n-1].child == nil && p.slots[n-1].other == nil && len(p.slots[n-1].left) == 0 {
		n--
	}
	if slices.ContainsFunc(p.slots[n:], func(s *slot) bool { return s.blocked }) {
		p.blocked = slices.DeleteFunc(p.blocked, func(blocked int) bool { return blocked >= n })
	}
	p.slots = slices.Delete(p.slots, n, len(p.slots))
}
