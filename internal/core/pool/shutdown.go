package pool

import (
	"time"

	"github.com/swarm/swarm/internal/core/child"
	"github.com/swarm/swarm/internal/core/step"
)

// A shutdown that has a deadline still stops pools in order. Each layer of Needs gets an equal
// share of the time that is left when its turn comes, so what one does not use goes to the next.
// A pool gets more if the timeouts of the pools below it are too short to use their shares.

// below is what stops after a pool.
type below struct {
	layers  int           // of pools with children, on the longest path
	longest time.Duration // that those can take by their own timeouts
}

// Shutdown winds all pools down.
func (set *Set) Shutdown() {
	for p := range set.All() {
		p.beginEnd(stopDue, step.PoolError(p.name, step.ErrShutdown))
	}
	if set.swarm.ShutdownTimeout == 0 {
		return
	}
	set.below = make(map[*Pool]below, set.Len())
	for p := range set.All() {
		set.measureBelow(p)
		if p.halted() { // it was being removed already
			p.beginShare()
		}
	}
}

// Kill ends all children at once, in a shutdown.
func (set *Set) Kill() {
	for p := range set.All() {
		for m := range p.everyMember {
			m.stop(child.Killing)
			m.KillNow()
		}
	}
}

func (set *Set) measureBelow(p *Pool) below {
	all, known := set.below[p]
	if known {
		return all
	}
	for _, need := range p.links.needs {
		b := set.measureBelow(need)
		if need.group.Live() > 0 {
			var own time.Duration
			for m := range need.everyMember {
				own = max(own, m.LongestStop(need.routing.on))
			}
			b = below{b.layers + 1, time.Duration(step.Instant(b.longest).Add(own))}
		}
		all = below{max(all.layers, b.layers), max(all.longest, b.longest)}
	}
	set.below[p] = all
	return all
}

// beginShare is for a pool whose turn has come. It also bounds the children that were on their
// way out before.
func (p *Pool) beginShare() {
	b, limited := p.set.below[p]
	if !limited {
		return
	}
	left := time.Duration(max(p.swarm.StopBy-p.swarm.Now, 0))
	p.group.Share(max(left/time.Duration(b.layers+1), left-b.longest))
	for m := range p.everyMember {
		if !m.Gone() {
			m.Arm()
		}
	}
}
