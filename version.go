package swarm

import (
	"fmt"
	"time"
)

// A host's reconcile loop repeats its Update every few seconds. By the Version,
// the repeats neither restart a pool nor undo its rollback.

const firstEmbargo, longestEmbargo = time.Minute, time.Hour

// setback is the version that a pool was last rolled back from.
type setback struct {
	version string
	failure RolloutError
	count   int     // rollbacks from it in a row
	until   instant // when it may be tried again
}

// note allows one retry at once, for a cause that the host has mended. Each try
// costs serving children, so the later ones are spaced out.
func (b *setback) note(version string, failure *RolloutError, now instant) {
	if b.version != version {
		*b = setback{version: version}
	}
	b.failure = *failure
	if b.count++; b.count > 1 {
		b.until = now.add(min(firstEmbargo<<min(b.count-2, 10), longestEmbargo))
	}
}

// repeats deals with an Update that is no new aim, and reports whether it was one.
func (c *core) repeats(p *pool, spec *spec, w waiter) bool {
	switch b := &p.setback; {
	case spec.Version == "":
		return false
	case spec.Version == p.want.spec.Version:
		c.reaffirm(p, spec.Slots, w)
	case spec.Version != b.version:
		return false
	case p.rollingBack():
		w.failure = p.rollout.failure
		p.rollout.waiters = append(p.rollout.waiters, w)
	case c.now < b.until:
		c.end(w.op, fmt.Errorf("%w; version %q has failed %d times, and is refused for %v more, or until a Restart",
			new(b.failure), b.version, b.count, time.Duration(b.until-c.now).Round(time.Second)))
	default:
		return false
	}
	return true
}

// reaffirm is an Update to the version that is wanted already.
func (c *core) reaffirm(p *pool, slots int, w waiter) {
	r := p.rollout
	planned := p.size
	if r != nil && r.shrinkTo > 0 {
		planned = r.shrinkTo
	}
	if slots > 0 && slots != planned {
		c.scale(p, slots)
	}
	switch {
	case p.failure != nil && (!p.ready || !p.allOn(p.want.spec)):
		c.end(w.op, p.failure) // a rollout now is a RestartSlot, which mends one slot at most
	case r != nil:
		r.waiters = append(r.waiters, w)
	default:
		c.awaitSlots(p, w)
	}
}
