package swarm

import (
	"fmt"
	"slices"
	"time"
)

// Shutdown, Remove, OneForAll and RestForOne all wind pools down in one way: a
// pool's children are stopped together, once those of its dependants that wind
// down too have ended.

func (p *pool) windingDown() bool { return p.stopping || p.regroup }

func (p *pool) woundDown() bool { return p.halted && p.live == 0 }

func (c *core) windDown(p *pool) {
	if !p.halted {
		if slices.ContainsFunc(p.dependants, func(d *pool) bool { return d.windingDown() && !d.woundDown() }) {
			return
		}
		c.halt(p)
	}
	if !p.woundDown() {
		return
	}
	for _, need := range p.needs {
		c.touchPool(need)
	}
	switch {
	case len(p.removals) > 0:
		c.forget(p)
	case !p.stopping && p.timer.place == 0 && c.unmetNeed(p.want.spec) == nil:
		// Waiting for its needs lets a finished task pass a regroup on to its dependants.
		p.regroup, p.halted = false, false
		c.emitPool(p, KindRegrouped)
		c.unblock(p)
	}
}

// holdNeeds has the pools that wound down before p began to wait for it after
// all, so that the order still passes through them.
func (c *core) holdNeeds(p *pool) {
	for _, need := range p.needs {
		if need.halted {
			need.halted = false
			c.touchPool(need)
			c.holdNeeds(need)
		}
	}
}

func (c *core) halt(p *pool) {
	reason := "a child that it runs with crashed"
	switch {
	case len(p.removals) > 0:
		reason = "the pool is removed"
	case p.stopping:
		reason = "shutdown"
	}
	p.halted = true
	c.expect(p.live)
	for _, s := range p.slots {
		for ch := range s.children {
			s.crashed = s.crashed || ch.inService()
			c.stop(ch, reason)
		}
	}
}

// regroupAfter applies OneForAll and RestForOne to a crash whose slot starts
// again after the delay.
func (c *core) regroupAfter(ch *child, delay time.Duration) {
	p := ch.slot.pool
	if ch.unproven {
		return // a broken release must not take down the children that serve
	}
	if ch.spec.OneForAll {
		c.regroup(p)
		if at := c.now.add(delay); delay > 0 && (p.timer.place == 0 || at > p.timer.at) {
			c.timers.set(&p.timer, at)
		}
	}
	if ch.spec.RestForOne {
		c.markDown(p)
		c.regroupDependants(p, map[*pool]bool{})
	}
}

func (c *core) regroup(p *pool) {
	if !p.windingDown() {
		p.regroup = true
		c.markDown(p)
		c.holdNeeds(p)
		c.emitPool(p, KindRegrouping)
		c.touchPool(p)
	}
}

func (c *core) regroupDependants(p *pool, seen map[*pool]bool) {
	for _, d := range p.dependants {
		if !seen[d] {
			seen[d] = true
			c.regroup(d)
			c.regroupDependants(d, seen)
		}
	}
}

func (c *core) shutdown(critical *CriticalError) {
	if c.stopping {
		return
	}
	c.stopping, c.news = true, true
	if e := c.emit(KindShuttingDown); critical != nil {
		c.failure = critical
		e.Pool, e.Error = critical.Pool, critical.Error()
	}
	for _, p := range c.order {
		c.beginStop(p, poolError(p.name, ErrShutdown))
	}
}

func (c *core) killAll() {
	c.shutdown(nil)
	for _, p := range c.order {
		for _, s := range p.slots {
			for ch := range s.children {
				c.kill(ch, "Kill was called")
			}
		}
	}
	// A hook that has outlived its child is in no slot, but it has a timer.
	for _, t := range slices.Clone(c.timers) {
		if ch, ok := t.owner.(*child); ok {
			ch.deadline, ch.drainBy = min(ch.deadline, c.now.add(abandonAfter)), c.now
			c.arm(ch)
		}
	}
}

// beginStop ends all that the pool was working toward.
func (c *core) beginStop(p *pool, cutShort error) {
	if p.stopping {
		return
	}
	p.stopping, p.halted, c.news = true, false, true
	c.holdNeeds(p)
	c.timers.set(&p.timer, never)
	c.cancelMoves(p, "the rollout was cut short")
	if r := p.rollout; r != nil {
		p.rollout = nil
		c.endWaiters(&r.waiters, cutShort)
	}
	c.endWaiters(&p.scaling, cutShort)
	c.endWaiters(&p.closing, cutShort)
}

func (c *core) remove(p *pool, op *Op) {
	users := slices.DeleteFunc(slices.Clone(p.dependants), func(d *pool) bool { return d.stopping })
	if len(users) > 0 {
		c.end(op, poolError(p.name, fmt.Errorf("cannot be removed while needed by %s", poolNames(users, ", "))))
		return
	}
	if !p.stopping {
		c.emitPool(p, KindRemoving)
	}
	p.removals = append(p.removals, waiter{op: op})
	c.beginStop(p, supersededBy(p, "Remove"))
}

// reinstate empties a pool that is being removed, for an Update to open it anew.
func (c *core) reinstate(p *pool) {
	c.halt(p)
	c.endWaiters(&p.removals, supersededBy(p, "Update"))
	c.resize(p, 0)
	c.unlink(p, nil)
	p.stopping, p.regroup, p.halted, p.paused, p.up = false, false, false, false, false
	p.good, p.setback = release{}, setback{}
}

func (c *core) forget(p *pool) {
	c.emitPool(p, KindRemoved)
	c.unlink(p, nil)
	for _, d := range p.dependants {
		d.needs = slices.DeleteFunc(d.needs, func(need *pool) bool { return need == p })
	}
	delete(c.pools, p.name)
	c.gone++
	c.slots -= p.size
	c.unready--
	p.gone, c.news = true, true
	c.endWaiters(&p.removals, nil)
}
