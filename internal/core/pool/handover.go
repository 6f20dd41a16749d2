package pool

import (
	"fmt"
	"slices"

	"github.com/swarm/swarm/internal/core/step"
)

// StuckRollout says why a rollout of the pool cannot end without a call, or is empty.
func (p *Pool) StuckRollout() string {
	switch b := p.links.blockedBy(); {
	case !p.Blocked():
		return ""
	case p.gate(p.want()).hold == holdPaused:
		return "is paused"
	case b != nil:
		return fmt.Sprintf("waits for pool %q, which has given up", b.name)
	default:
		return ""
	}
}

// Unrest says what the handover's stage waits for in the pool, or is empty.
func (p *Pool) Unrest() string {
	stage := p.swarm.Stage
	switch {
	case p.deployment.Rolling():
		return "has a rollout in progress"
	case p.parking() && !p.woundDown():
		return "is stopping"
	case stage == step.StageDraining:
		return ""
	}
	for m := range p.everyMember {
		switch {
		case m.Gone():
		case !m.InService() && (m.Asked() || stage == step.StageHolding):
			return "has a child that is stopping"
		case stage == step.StageResting && m.Task() && p.tied():
			return "is running a task that would end with the program"
		case stage == step.StageHolding && p.swarm.Now < m.HookReturnsBy():
			return "has a Serve hook that has not returned"
		}
	}
	return ""
}

// DismissControls is for the start of a handover, which carries none.
func (set *Set) DismissControls() {
	for p := range set.All() {
		p.deployment.inquiry.dismissControl()
	}
}

// ParkTied winds the tied pools down.
func (set *Set) ParkTied() {
	for _, name := range set.swarm.Tied {
		if p := set.byName[name]; p != nil && !p.Ending() && !p.parking() {
			p.park()
		}
	}
}

func (set *Set) inService(yield func(*member) bool) {
	for p := range set.All() {
		for m := range p.members {
			if m.InService() && !yield(m) {
				return
			}
		}
	}
}

// SuspendHooks tells those of the children in service to return.
func (set *Set) SuspendHooks() {
	for m := range set.inService {
		m.SuspendHook()
	}
}

// HooksReturnBy is the last moment at which one of those may return, or 0.
func (set *Set) HooksReturnBy() (last step.Instant) {
	for m := range set.inService {
		last = max(last, m.HookReturnsBy())
	}
	return last
}

// Resume starts again what a handover has stopped or held back.
func (set *Set) Resume() {
	for p := range set.All() {
		if p.parking() {
			p.unpark()
		}
		p.Unblock()
	}
	for m := range set.inService {
		m.Resume()
	}
}

// Adopt goes on with the inherited children.
func (set *Set) Adopt(adoptions map[step.ReleaseID]step.Adoption) {
	set.swarm.Emit(step.HandedOver).Count = set.Live()
	for p := range set.All() {
		p.deployment.adopt(adoptions)
		for _, s := range p.slots {
			s.touch()
		}
	}
	for m := range set.inService {
		if !m.Serves {
			m.DropHook()
		}
	}
	set.Resume()
}

func (d *Deployment) adopt(adoptions map[step.ReleaseID]step.Adoption) {
	for _, r := range d.releases {
		r.Lost, r.Serves = adoptions[r.ID].Lost, adoptions[r.ID].Serves
		if r.Lost {
			r.probation = nil
		}
	}
	d.fallbacks = slices.DeleteFunc(d.fallbacks, func(g generation) bool { return g.Lost })
	if d.earlier.release != nil && d.earlier.Lost {
		d.earlier = generation{}
	}
	if d.want.Lost {
		d.refusal = refusal{} // there is nothing else to run
	}
}
