package swarm

import (
	"fmt"
	"slices"
)

// rollout is the replacement of a pool's children that one or more calls wait
// for. Each slot goes through a move of its own (see move.go).
type rollout struct {
	waiters  []waiter
	goodSize int           // what a rollback restores
	shrinkTo int           // the size on success; slots from there on are not replaced. 0: as it is
	failure  *RolloutError // what is being rolled back, if that is what this is
}

func (r *rollout) spares(s *slot) bool { return r.shrinkTo > 0 && s.n >= r.shrinkTo }

func (p *pool) rollingBack() bool { return p.rollout != nil && p.rollout.failure != nil }

// canRollBack is false for a task: running the old one again would undo nothing.
func (p *pool) canRollBack() bool {
	return p.rollout != nil && p.good.spec != nil && p.good.spec != p.want.spec && !p.want.spec.task()
}

func (c *core) restart(p *pool, op *Op) {
	p.aim(p.want.spec)
	if p.want.spec.Version != p.setback.version {
		p.setback = setback{}
	}
	c.beginRollout(p, waiter{op: op}, "Restart")
	c.replaceAll(p)
}

func (c *core) restartSlot(p *pool, n int, op *Op) {
	if n < 0 || n >= p.size {
		c.end(op, poolError(p.name, fmt.Errorf("there is no slot %d among its %d", n, p.size)))
		return
	}
	if p.rollout == nil {
		p.rollout = &rollout{goodSize: p.size}
		for _, s := range p.slots[:p.size] {
			if s.trying() {
				c.touch(s) // a recycle that is under way now counts as part of the rollout
			}
		}
	}
	p.rollout.waiters = append(p.rollout.waiters, waiter{op: op})
	e := c.emitPool(p, KindRolloutStarted)
	e.Reason, e.Slot = "RestartSlot", n
	if s := p.slots[n]; !p.rollout.spares(s) {
		c.beginMove(s)
	}
}

func (c *core) update(p *pool, call *call) {
	spec, w := call.spec, waiter{op: call.op, update: true}
	if p != nil && !p.stopping && c.repeats(p, spec, w) {
		return
	}
	if err := c.checkNeeds(p, spec); err != nil {
		c.end(call.op, err)
		return
	}
	switch {
	case p == nil:
		p = c.addPool(spec.Name)
		c.open(p, spec)
	case p.stopping:
		c.reinstate(p)
		c.open(p, spec)
	default:
		p.aim(spec)
	}
	if spec.Version != p.setback.version {
		p.setback = setback{}
	}
	c.link(p, spec)
	c.reviewBlockers(p)
	c.beginRollout(p, w, "Update")
	p.rollout.shrinkTo = 0
	if spec.Slots > 0 && spec.Slots != p.size {
		c.endWaiters(&p.scaling, supersededBy(p, "Update"))
		if spec.Slots < p.size {
			p.rollout.shrinkTo = spec.Slots
		} else {
			c.setSize(p, spec.Slots)
		}
	}
	c.replaceAll(p)
}

// beginRollout starts a rollout, or turns the present one to the new aim.
func (c *core) beginRollout(p *pool, w waiter, reason string) {
	if p.rollout == nil {
		p.rollout = &rollout{goodSize: p.size}
	}
	r := p.rollout
	if w.update {
		c.supersedeUpdates(p, &r.waiters)
		c.supersedeUpdates(p, &p.scaling)
	}
	// An earlier Restart ends with the new rollout's result. An Update that has
	// failed stays failed: its spec is no longer wanted.
	for i := range r.waiters {
		if !r.waiters[i].update {
			r.waiters[i].failure = nil
		}
	}
	r.waiters = append(r.waiters, w)
	r.failure, p.failure = nil, nil
	c.timers.set(&p.timer, never)
	c.emitPool(p, KindRolloutStarted).Reason = reason
}

func (c *core) supersedeUpdates(p *pool, waiters *[]waiter) {
	*waiters = slices.DeleteFunc(*waiters, func(w waiter) bool {
		if w.update {
			c.endWaiters(&[]waiter{w}, supersededBy(p, "Update"))
		}
		return w.update
	})
}

func supersededBy(p *pool, call string) error {
	return poolError(p.name, fmt.Errorf("%w by a later %s", ErrSuperseded, call))
}

func (c *core) replaceAll(p *pool) {
	p.clearQueue()
	for _, s := range p.slots[:p.size] {
		if p.rollout.spares(s) {
			c.cancelMove(s, "outdated")
		} else {
			c.beginMove(s)
		}
	}
}

// advanceRollout gives out turns, for recycling too, and sees a rollout end.
func (c *core) advanceRollout(p *pool) {
	if p.count[traitHolding] > 0 {
		return
	}
	if p.held {
		p.held = false
		c.unblock(p)
	}
	for len(p.queue) > 0 && p.count[traitSurging] < p.want.spec.Surge {
		s := p.queue[0]
		if p.count[traitFree] > 0 && (p.want.spec.stopFirst() || s.release().spec.stopFirst()) {
			break // StopFirst costs a serving child, so the empty slots prove the spec first
		}
		p.queue[0], p.queue, s.queued = nil, p.queue[1:], false
		if s.move == moveQueued {
			c.takeTurn(s, moveTurn)
			s.recount()
		}
	}
	if p.rollout != nil && p.count[traitMoving] == 0 && p.count[traitSurging] == 0 {
		c.completeRollout(p)
	}
}

func (c *core) completeRollout(p *pool) {
	r := p.rollout
	c.closeRollout(p)
	if r.shrinkTo > 0 {
		c.setSize(p, r.shrinkTo)
	}
	// RestartSlot proves one slot, and the others may be left on another spec.
	if p.allOn(p.want.spec) {
		p.good = p.want
	}
	for _, w := range r.waiters {
		if w.failure != nil { // a Restart may have taken over from its rollback
			w.failure.RolledBack = true
		}
	}
	if r.failure != nil {
		p.setback.failure.RolledBack = true
		c.emitPool(p, KindRolledBack)
	} else {
		c.emitPool(p, KindRolloutDone)
	}
}

// failAttempt counts a failure against the slot's rollout or recycle.
func (c *core) failAttempt(s *slot, why *cause, giveUp bool) {
	s.attempts++
	switch p := s.pool; {
	case s.attempts < p.want.spec.Attempts && !giveUp:
	case p.rollout == nil:
		c.failRecycle(s, why, giveUp)
	default:
		c.failRollout(p, &RolloutError{Pool: p.name, Slot: s.n, Attempts: s.attempts, Err: why}, why)
	}
}

func (c *core) failRollout(p *pool, failure *RolloutError, why *cause) {
	r, kind := p.rollout, KindRolloutFailed
	if r.failure != nil {
		kind = KindRollbackFailed
		r.failure.Rollback = &cause{err: why, text: failure.summary()}
	}
	e := c.emitPool(p, kind).because(why)
	e.Slot, e.Count = failure.Slot, failure.Attempts
	for i := range r.waiters {
		if r.waiters[i].failure == nil {
			r.waiters[i].failure = failure
		}
	}
	if p.canRollBack() {
		c.rollBack(p, failure)
		return
	}
	if p.good.spec != p.want.spec {
		p.good = release{}
	}
	p.failure = failure
	c.closeRollout(p)
}

func (c *core) rollBack(p *pool, failure *RolloutError) {
	r := p.rollout
	c.cancelMoves(p, "the rollout failed")
	p.setback.note(p.want.spec.Version, failure, c.now)
	p.want, r.failure, r.shrinkTo = p.good, failure, 0
	c.emitPool(p, KindRollingBack)
	c.setSize(p, r.goodSize)
	for _, s := range p.slots[:p.size] {
		if s.release().spec != p.good.spec {
			c.beginMove(s)
		}
	}
}

// closeRollout leaves each slot with what it has. The Ops end once the children
// that were replaced or dismissed have.
func (c *core) closeRollout(p *pool) {
	c.cancelMoves(p, "the rollout failed")
	for _, s := range p.slots {
		if s.extra != nil && s.extra.asked {
			c.dismiss(s.extra, "")
		}
	}
	p.closing = append(p.closing, p.rollout.waiters...)
	p.rollout = nil
}
