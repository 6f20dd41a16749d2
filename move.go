package swarm

// A move replaces one slot's child, for a rollout or a recycle:
//
//	start the replacement → it reports ready → it stays up for Settle → stop the old child
//
// Under StopFirst, or if the old child is not serving, the last step comes first.

// beginMove has the slot replaced by a child that starts from now on.
func (c *core) beginMove(s *slot) {
	c.cancelMove(s, "outdated")
	if s.cur.serving() {
		s.pool.enqueue(s)
	} else {
		c.takeTurn(s, moveFree)
	}
}

func (p *pool) enqueue(s *slot) {
	s.move = moveQueued
	if !s.queued {
		s.queued = true
		p.queue = append(p.queue, s)
	}
}

func (p *pool) clearQueue() {
	for _, s := range p.queue {
		s.queued = false
	}
	p.queue = nil
}

// takeTurn skips the slot's crash backoff: what crashed is being replaced.
func (c *core) takeTurn(s *slot, turn move) {
	if s.rest != "" || !s.pool.crashes.Ready(s.n) {
		c.emitPool(s.pool, KindRevived).Slot = s.n
	}
	s.move, s.rest, s.failures = turn, "", 0
	s.pool.crashes.Clear(s.n)
	c.touch(s)
}

// advanceMove does the next step of a slot that has its turn, short of filling
// an empty slot, which is a respawn like any other.
func (c *core) advanceMove(s *slot) {
	p, old := s.pool, s.cur
	switch {
	case old.isCandidate():
		if old.proved() {
			c.finishMove(old)
		}
	case s.extra.isCandidate():
		if ch := s.extra; ch.proved() && !p.holds(s) {
			c.finishMove(ch)
			c.stop(old, "replaced")
		}
	case !old.inService():
	case old.serving() && s.move == moveFree:
		p.enqueue(s) // it came up while the slot was blocked
	default:
		next := s.nextRelease()
		if old.serving() && !old.spec.stopFirst() && !next.spec.stopFirst() {
			if s.extra == nil && c.mayStart(s, next.spec) {
				s.extra = c.start(s, next)
			}
		} else if c.mayStart(s, next.spec) && (!old.serving() || !p.holds(s)) {
			c.stop(old, "making way for its replacement")
		}
	}
}

// proved is false for a task, which proves itself by succeeding.
func (ch *child) proved() bool { return ch.serving() && ch.settled && !ch.spec.task() }

// holds reports whether the slot must keep its old child for now, because
// another slot has lost a new one.
func (p *pool) holds(s *slot) bool {
	if p.count[traitHolding] == 0 {
		return false
	}
	p.held = true
	p.block(s)
	return true
}

func (c *core) finishMove(ch *child) {
	s, p := ch.slot, ch.slot.pool
	if !s.moved { // coming back from a crash is no replacement, so there the streak stays
		p.crashes.Clear(s.n)
	}
	p.retries.Clear(s.n)
	ch.candidate, ch.unproven = false, false
	s.move, s.moved = moveNone, p.rollout != nil
	if p.rollout == nil {
		s.attempts = 0
	}
	if ch.serving() {
		c.emitChild(ch, KindSettled)
	}
}

// cancelMove stops a replacement that is on trial, and leaves the slot with the
// child that it relies on.
func (c *core) cancelMove(s *slot, reason string) {
	p := s.pool
	if s.trying() && p.rollout != nil && !s.cur.inService() {
		s.target = p.want
	}
	if s.extra.isCandidate() {
		c.dismiss(s.extra, reason)
	}
	if ch := s.cur; ch.isCandidate() {
		ch.candidate, ch.unproven = false, !ch.inService()
		c.arm(ch)
	}
	s.move, s.moved, s.attempts = moveNone, false, 0
	p.retries.Clear(s.n)
	c.touch(s)
}

func (c *core) cancelMoves(p *pool, reason string) {
	p.clearQueue()
	for _, s := range p.slots[:p.size] {
		// After a RestartSlot, nearly all of a large pool has nothing to reconsider.
		if s.move != moveNone || s.moved || !s.cur.serving() || c.now >= s.cur.wear.dueAt {
			c.cancelMove(s, reason)
		}
	}
	c.touchPool(p)
	c.reviewBlockers(p) // a rollback may bring back a need that has given up
}
