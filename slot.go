package swarm

import "time"

// slot is one place in a pool. It has at most two children.
type slot struct {
	pool *pool
	n    int

	// cur is the child that the slot relies on. extra is either a replacement on
	// trial or a child on its way out. If extra is in service, cur is serving.
	cur, extra *child
	target     release // what a respawn starts, outside a rollout
	rest       State   // Done or Failed while the slot is not to be restarted

	move     move
	moved    bool // has been replaced in the present rollout
	attempts int  // failures in the present rollout or recycle

	retired bool // past the pool's size
	fresh   bool // the pool's scaling Ops, if there are any, wait for it to become ready
	crashed bool // the next start counts as a restart
	bloated bool // the next start replaces a child that was over MaxMemory

	beenReady bool // or done, at some time since it was added
	failures  int  // crashes since it last was, or was revived; unlike a streak, time resets nothing

	restarts int
	lastExit Exit
	lastErr  *cause

	traits          [numTraits]bool // as the pool has counted them
	timer           timer
	dirty           bool
	queued, blocked bool // is in the pool's list of that name
}

// move is a slot's part in a rollout or a recycle.
type move uint8

const (
	moveNone   move = iota
	moveQueued      // waits for its turn
	moveTurn        // is being replaced, within Surge
	moveFree        // is being replaced outside Surge, since it had no serving child
)

// trait is something that a pool counts its slots by.
type trait uint8

const (
	traitSatisfied trait = iota // is ready, or has finished
	traitFailed
	traitFresh
	traitMoving
	traitMoved
	traitBehind // is moving, and has not moved before
	traitFree
	traitSurging // takes a place in Surge
	traitHolding // has lost a child of the rollout, and is not back yet
	numTraits
)

// recount brings the pool's counts in line with the slot. Nothing else changes
// them, so they cannot drift.
func (s *slot) recount() {
	back := s.cur.serving() || s.rest == Done
	traits := [numTraits]bool{
		traitSatisfied: s.satisfied(),
		traitFailed:    s.rest == Failed,
		traitMoving:    s.move != moveNone,
		traitMoved:     s.moved,
		traitBehind:    s.move != moveNone && !s.moved,
		traitFree:      s.move == moveFree,
		traitSurging:   s.move == moveTurn || s.extra != nil,
		traitHolding: s.pool.rollout != nil &&
			(s.moved && !back || s.trying() && s.attempts > 0 && (!back || s.cur.isCandidate())),
	}
	if traits[traitSatisfied] {
		s.fresh, s.beenReady, s.failures = false, true, 0
	}
	traits[traitFresh] = s.fresh
	if traits == s.traits {
		return
	}
	for t, has := range traits {
		switch {
		case has && !s.traits[t]:
			s.pool.count[t]++
		case !has && s.traits[t]:
			s.pool.count[t]--
		}
	}
	s.traits = traits
}

func (s *slot) due(c *core) { c.touch(s) }

func (s *slot) satisfied() bool {
	return !s.retired && (s.rest == Done || s.cur.serving() && !s.cur.spec.task())
}

func (s *slot) trying() bool { return s.move == moveTurn || s.move == moveFree }

// children yields extra before cur: stopping them in that order promotes nobody.
func (s *slot) children(yield func(*child) bool) {
	for _, ch := range [...]*child{s.extra, s.cur} {
		if ch != nil && !yield(ch) {
			return
		}
	}
}

// release is what the slot is on.
func (s *slot) release() release {
	if s.cur.inService() {
		return s.cur.release
	}
	return s.target
}

// nextRelease is what the slot's next child will be.
func (s *slot) nextRelease() release {
	switch p := s.pool; {
	case p.rollout == nil || s.moved:
		return s.target
	case s.trying():
		return p.want
	case p.good.spec != nil:
		return p.good // the new spec has yet to prove itself, in its turn
	default:
		return s.target
	}
}

// promote makes extra the child that the slot relies on.
func (s *slot) promote() {
	s.cur, s.extra = s.extra, s.cur
	s.target = s.cur.release
}

// retryIn is how long the slot's Backoffs still hold it.
func (s *slot) retryIn() time.Duration {
	return max(s.pool.crashes.remaining(s.n), s.pool.retries.remaining(s.n))
}

func (c *core) reconcileSlot(s *slot) {
	c.timers.set(&s.timer, never)
	if s.retired || s.pool.stopping {
		return
	}
	if s.trying() {
		c.advanceMove(s)
	}
	c.reviewRecycle(s)
	if s.cur != nil || s.rest != "" {
		return
	}
	next := s.nextRelease()
	// Only an old child that is stopping in good order may overlap with a respawn.
	if e := s.extra; e != nil && (!e.asked || e.spec.stopFirst() || next.spec.stopFirst()) {
		return
	}
	if c.mayStart(s, next.spec) {
		s.cur, s.target = c.start(s, next), next
	}
}

// mayStart reports whether the slot can start a child now. If not, it sees to
// it that the slot is touched when that may have changed.
func (c *core) mayStart(s *slot, spec *spec) bool {
	p := s.pool
	if wait := s.retryIn(); wait > 0 {
		c.timers.set(&s.timer, c.now.add(wait))
		return false
	}
	if p.paused || p.regroup || c.unmetNeed(spec) != nil {
		p.block(s)
		return false
	}
	return true
}

// account decides what follows a child's exit that nobody asked for.
func (c *core) account(ch *child, wasCur bool, kind Kind) {
	s, p := ch.slot, ch.slot.pool
	e := c.emitChild(ch, kind).because(ch.cause)
	why := ch.cause
	if why == nil {
		why = cleanExit
	}
	s.lastExit, s.lastErr = exitOf(e), why
	if ch.dismissed || p.stopping {
		return
	}
	if wasCur && s.move == moveQueued && p.rollingBack() {
		c.takeTurn(s, moveFree)
	}
	switch {
	case !wasCur && ch.candidate: // a replacement, beside a child that still serves
		delay, exit := fail(p.retries, ch), len(c.events)-1
		if c.failAttempt(s, why, false); p.retries.Pending(s.n) {
			c.events[exit].Delay = delay
		}
	case !wasCur || s.trying() && !ch.candidate: // its successor is on the way already
		c.regroupAfter(ch, 0)
	case ch.cause == nil && ch.spec.Policy != Always:
		s.rest = Done
		p.crashes.Clear(s.n)
		c.emitChild(ch, KindDone)
		if ch.candidate {
			c.finishMove(ch)
		}
	default:
		c.crash(ch, e, why)
	}
}

// crash schedules the respawn of a slot that has lost its child, or gives up.
func (c *core) crash(ch *child, e *Event, why *cause) {
	s, p, spec := ch.slot, ch.slot.pool, ch.spec
	delay := fail(p.crashes, ch)
	streak := p.crashes.failures(s.n)
	giveUp := spec.Policy == Never || spec.GiveUpAfter > 0 && streak >= spec.GiveUpAfter
	attempt := ch.candidate || s.moved
	// A spec that a rollback can undo is not held against the slot.
	undoable := attempt && p.canRollBack()
	s.crashed = true
	s.failures++

	switch {
	case undoable && (giveUp || s.attempts+1 >= p.want.spec.Attempts):
	case giveUp:
		s.rest = Failed
		p.crashes.Consume(s.n)
		c.emitChild(ch, KindGaveUp).because(why).Count = streak
	default:
		e.Delay = delay
		c.regroupAfter(ch, delay)
	}
	if s.fresh && !undoable && (giveUp || s.failures >= spec.Attempts) {
		c.endWaiters(&p.scaling, &RolloutError{Pool: p.name, Slot: s.n, Attempts: s.failures, Err: why})
	}
	if attempt {
		if !s.trying() {
			s.move = moveFree
		}
		c.failAttempt(s, why, giveUp)
	}
	if giveUp && !undoable && spec.Critical {
		c.shutdown(&CriticalError{Pool: p.name, Slot: s.n, ExitCode: why.code, Signal: why.signal, Err: why})
	}
}

// fail enters the child's end in b, under the options of the child's own spec.
func fail(b *Backoff[int], ch *child) time.Duration {
	clock := b.opts.Clock
	b.opts = ch.spec.Backoff
	b.opts.Clock = clock
	return b.Fail(ch.slot.n, ch.lifetime)
}
