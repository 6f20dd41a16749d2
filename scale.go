package swarm

import (
	"fmt"
	"iter"
	"slices"
)

// scale sets the size at once, over whatever an Update in progress planned.
func (c *core) scale(p *pool, size int) {
	if size != p.size {
		c.endWaiters(&p.scaling, supersededBy(p, "Scale"))
	}
	before := p.size
	c.setSize(p, size)
	r := p.rollout
	if r == nil {
		return
	}
	for _, s := range p.slots[:size] {
		if s.n >= before || r.spares(s) {
			c.beginMove(s)
		}
	}
	r.goodSize, r.shrinkTo = size, 0
}

// awaitFresh has w wait for the new slots, those that an earlier call could not
// start included.
func (c *core) awaitFresh(p *pool, w waiter) {
	for s := range c.lagging(p) {
		if s.fresh && s.rest == Failed {
			c.end(w.op, s.failure())
			return
		}
	}
	p.scaling = append(p.scaling, w)
}

// awaitSlots has w wait for every slot that is not ready, as for a new one.
func (c *core) awaitSlots(p *pool, w waiter) {
	for s := range c.lagging(p) {
		if s.rest == Failed {
			c.end(w.op, poolError(p.name, fmt.Errorf("slot %d %w: %w", s.n, ErrGaveUp, s.lastErr)))
			return
		}
		s.fresh = true
		c.touch(s)
	}
	p.scaling = append(p.scaling, w)
}

// lagging yields the slots that are neither ready nor done. A reconcile loop asks
// again and again, so a pool at rest is not searched.
func (c *core) lagging(p *pool) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		if len(c.dirtySlots) == 0 && p.count[traitSatisfied] == p.size {
			return
		}
		for _, s := range p.slots[:p.size] {
			if !s.satisfied() && !yield(s) {
				return
			}
		}
	}
}

func (c *core) setSize(p *pool, size int) {
	if size != p.size {
		c.emitPool(p, KindScaled).Count = size
		c.resize(p, size)
	}
}

func (c *core) resize(p *pool, size int) {
	c.expect(max(size-p.size, p.size-size))
	p.slots = slices.Grow(p.slots, max(0, size-len(p.slots)))
	for n := size; n < p.size; n++ {
		c.retire(p.slots[n])
	}
	for n := p.size; n < size; n++ {
		// A retired slot whose child is still stopping is used again, so the new
		// child waits for the old one.
		if n == len(p.slots) {
			s := &slot{pool: p, n: n}
			s.timer.owner = s
			p.slots = append(p.slots, s)
		}
		s := p.slots[n]
		s.retired, s.fresh, s.target = false, true, p.want
		s.restarts, s.lastExit, s.lastErr = 0, Exit{}, nil
		c.touch(s)
	}
	c.slots += size - p.size
	p.size = size
}

func (c *core) retire(s *slot) {
	for ch := range s.children {
		c.dismiss(ch, "scaled down")
	}
	c.cancelMove(s, "")
	s.pool.crashes.Clear(s.n)
	s.retired, s.fresh, s.crashed, s.rest = true, false, false, ""
}

// trimSlots forgets the retired slots that have no child left.
func (p *pool) trimSlots() {
	for n := len(p.slots) - 1; n >= p.size && p.slots[n].cur == nil && p.slots[n].extra == nil; n-- {
		p.slots[n], p.slots = nil, p.slots[:n]
	}
}
