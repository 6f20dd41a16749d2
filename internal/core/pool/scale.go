package pool

import (
	"fmt"
	"slices"

	"github.com/swarm/swarm/internal/core/step"
)

// Scale takes up that call.
func (p *Pool) Scale(call *step.Call) {
	p.scale(call.Number)
	p.awaitSlots(call)
}

// scale sets the size at once.
func (p *Pool) scale(size int) {
	before := p.size
	if size != before {
		p.waits.end(untilSlotsReady, p.SupersededBy("Scale"))
	}
	p.setSize(size)
	p.deployment.scaled(before)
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
	s.dismissAll(stopScaledDown)
	s.cancelMove(stopScaledDown)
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
	for n > p.size && p.slots[n-1].child == nil && p.slots[n-1].other == nil && len(p.slots[n-1].left) == 0 {
		n--
	}
	if slices.ContainsFunc(p.slots[n:], func(s *slot) bool { return s.blocked }) {
		p.blocked = slices.DeleteFunc(p.blocked, func(blocked int) bool { return blocked >= n })
	}
	p.slots = slices.Delete(p.slots, n, len(p.slots))
}
