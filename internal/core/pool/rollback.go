package pool

import (
	"slices"

	"github.com/swarm/swarm/internal/core/step"
)

// keepAsFallback is the one place where a release becomes something to go back to: an
// Update is about to replace it. That takes a child that has worked, and a rollout that
// has ended. A pool that has nothing better keeps a release that has not failed yet; to
// go back to it, its children still have to settle.
//
// A release that is on probation may yet fail, so the oldest fallback stays below it.
func (d *Deployment) keepAsFallback() {
	old := d.want
	if d.rollout.is(restarting) {
		old = d.rollout.from
	}
	switch {
	case len(d.fallbacks) == 0 && old.record != recordFailing:
		d.fallbacks = []generation{old}
	case !old.record.worked() || d.rollout.is(updating):
	case old.probation != nil:
		d.fallbacks = []generation{d.fallbacks[0], old}
	default:
		d.fallbacks = []generation{old}
	}
	if d.rollout.is(updating) {
		d.want.probation = nil // it will get no verdict
	}
}

// dropFallbacks leaves the pool nothing to go back to, and no release on probation.
func (d *Deployment) dropFallbacks() {
	d.fallbacks = nil
	for _, s := range d.pool.slots {
		if s.child != nil && s.child.probation != nil {
			s.touch() // it has a timer for that
		}
	}
	for _, r := range d.releases {
		r.probation = nil
	}
}

// fallback returns the newest one before r that can still run, or none. The host is free
// to remove a pool that only a fallback needs.
func (d *Deployment) fallback(r *release) generation {
	for _, g := range slices.Backward(d.fallbacks) {
		if g.release != r && !g.Lost && d.pool.set.host.Plan.Admits(d.pool, &g.Release) {
			return g
		}
	}
	return generation{}
}

// lateFallback is what the pool goes back to if the release fails its probation, or none.
// Children that cannot run twice may have changed their files, if one got so far.
func (d *Deployment) lateFallback(r *release) generation {
	if g := d.fallback(r); g.release != nil && (!r.Excludes(&g.Release) || r.RollBackLate || !r.record.worked()) {
		return g
	}
	return generation{}
}

// canRollBack reports whether a failure of the pool's rollout would be undone. That is
// false for a task: running the old one again would undo nothing.
func (d *Deployment) canRollBack() bool {
	return d.rollout.is(updating) && d.rollout.from.release != nil && !d.want.Task()
}

// rollBack turns the pool's rollout, or begins one, toward a fallback.
func (d *Deployment) rollBack(to generation, size int, f *step.Failure) {
	p, r := d.pool, d.ensureRollout(goingBack)
	d.cancelMoves(stopFailed)
	p.waits.rollBack(f)
	if d.verdict == nil { // or this release is itself a fallback, which the host no longer asks for
		d.verdict = f
		d.refusal.note(d.Wanted(), &to.Release, f, p.swarm.Now)
	}
	d.want.probation = nil
	d.fallbacks = d.fallbacks[:slices.Index(d.fallbacks, to)]
	d.want, d.unmended = to, nil
	r.purpose, r.from, r.oldSize, r.shrinkTo = goingBack, to, size, 0
	p.links.Link(&to.Release)
	p.adoptKind(awake)
	p.emit(step.RollingBack)
	before := p.size
	p.setSize(size)
	for _, s := range p.wantedSlots() {
		s.touch()
		if s.n >= before || s.on().release != to.release {
			s.beginMove()
		}
	}
}

// keepDespite leaves the pool on a release that has failed. It may have changed what the
// earlier ones ran on, so they are nothing to go back to later either. Its failure stands
// until it has passed a new probation.
func (d *Deployment) keepDespite(f *step.Failure) {
	d.dropFallbacks()
	if d.want.failed == nil {
		d.want.failed = f
	}
	if d.want.ProbationTime > 0 {
		d.beginProbation(d.pool.size)
		for _, s := range d.pool.wantedSlots() {
			if s.rest == restDone {
				d.want.probation.pass(s.n)
			}
		}
	}
}

// endRollback adds how a rollback has ended to the failure that led to it.
func (d *Deployment) endRollback(kind step.Kind, add func(*step.Failure)) {
	d.verdict, d.refusal.failure = amended(d.verdict, add), amended(d.refusal.failure, add)
	d.last.Kind, d.last.Time, d.last.Failure = kind, d.pool.swarm.Wall, amended(d.last.Failure, add)
}

func rolledBack(f *step.Failure) { f.RolledBack = true }

// amended returns a copy, since a Failure never changes, or nil for nil.
func amended(f *step.Failure, add func(*step.Failure)) *step.Failure {
	if f != nil {
		f = new(*f)
		add(f)
	}
	return f
}

// AwaitRollback gives the plan a failure as its result, once any rollback is over.
func (d *Deployment) AwaitRollback(f *step.Failure) {
	if d.rollout.is(goingBack) {
		d.pool.waits.add(&step.Call{Verb: step.Update, Op: step.OfApply}, untilRolloutEnds, f)
	} else {
		d.pool.set.reply(d.pool, step.Result{Op: step.OfApply, Failure: f})
	}
}
