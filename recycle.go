package swarm

import (
	"fmt"
	"time"
)

const (
	// recycleRetry is the pause after a recycle whose replacements all failed.
	recycleRetry = time.Minute
	// infancy is how long after ready a child may still be loading. What it uses
	// by then, it uses "from its start".
	infancy = 10 * time.Second
)

// wear is what makes a child due for replacement.
type wear struct {
	dueAt  instant // never, if nothing does
	memory int64   // the last report
	loaded int64   // the first report after infancy

	over      bool // is due because of its memory
	exempt    bool // has been over the limit from its start, which a replacement would be too
	inherited bool // replaces a child that was over the limit
	wasUnder  bool // was reported under the limit
}

func (w *wear) begin(ch *child) {
	w.dueAt = never
	if ch.spec.MaxAge > 0 {
		w.dueAt = ch.readyAt.add(ch.spec.MaxAge)
	}
}

func (c *core) onMemory(ch *child, bytes int64) {
	w, p, limit := &ch.wear, ch.slot.pool, ch.spec.MaxMemory
	w.memory = bytes
	if limit == 0 || !ch.serving() || w.over {
		return
	}
	infant := c.now < ch.readyAt.add(infancy)
	if !infant && w.loaded == 0 {
		w.loaded = bytes
	}
	if bytes <= limit {
		w.wasUnder, w.exempt = true, false
		return
	}
	// Any process is small for an instant after it starts, so a report under the
	// limit in infancy earns only one recycle, to see whether that helps.
	if infant || w.loaded > limit && !w.wasUnder {
		w.exempt = w.exempt || infant && !w.wasUnder || w.inherited || p.oversized == ch.spec
	}
	switch {
	case !w.exempt || !infant && bytes-w.loaded > limit: // an oversized child can still leak
		w.over, w.dueAt = true, c.now
		c.touch(ch.slot)
	case p.oversized != ch.spec:
		p.oversized = ch.spec
		c.warn(ch, ownCause(fmt.Errorf(
			"a child uses %d bytes from its start, above MaxMemory, %d; such children are recycled only if they grow by as much again", bytes, limit)))
	}
}

// reviewRecycle queues a slot whose child is due. A rollout goes first, since it
// may replace the child anyway.
func (c *core) reviewRecycle(s *slot) {
	if s.pool.rollout != nil {
		return
	}
	due := s.cur.serving() && c.now >= s.cur.wear.dueAt
	switch {
	case due && s.move == moveNone:
		reason := "MaxAge reached"
		if s.cur.wear.over {
			reason = fmt.Sprintf("%d bytes is above MaxMemory", s.cur.wear.memory)
		}
		c.emitChild(s.cur, KindRecycling).Reason = reason
		s.pool.enqueue(s)
	case !due && s.move == moveQueued:
		s.move = moveNone
	}
}

// failRecycle follows a recycle's last attempt. A slot that is left without a
// child keeps its turn and goes on trying, so that a StopFirst pool whose
// children cannot start loses no more than Surge of them.
func (c *core) failRecycle(s *slot, why *cause, giveUp bool) {
	if ch := s.cur; ch.serving() {
		c.warn(ch, ownCause(fmt.Errorf("recycling failed %d times, and is put off by %v: %w", s.attempts, recycleRetry, why)))
		ch.wear.dueAt = c.now.add(recycleRetry)
		c.arm(ch)
		c.cancelMove(s, "")
	} else if giveUp {
		c.cancelMove(s, "")
	}
}
