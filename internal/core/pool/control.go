package pool

import (
	"time"

	"github.com/swarm/swarm/internal/core/step"
)

// This file compares the work of a control with that of the release. The control is fresh, and at first has
// little to do, so it would also do better than a good release that is overloaded.

const (
	// longestBacklog is how long after a burst children may be working off what their clients have given up on.
	longestBacklog = 2 * time.Minute
	// relief is the time in which children that a loaded control has relieved may be working off a queue.
	relief = 20 * time.Second
	// longestLoad is how long a control is kept at a load with which it does not cope.
	longestLoad = time.Minute
)

type comparison struct {
	unloaded float64 // the control's rate of failure before it was loaded
	traffic  traffic
}

// traffic is a pool's, in leases a second.
type traffic struct {
	since        step.Instant // these two begin the span that is being counted
	begun        int64
	last, peak   float64 // peak is of the spans in a doubt
	peakLastSeen step.Instant
}

func (t *traffic) note(now step.Instant, begun int64, inDoubt bool) {
	span := time.Duration(now - t.since)
	if inDoubt && (span < 2*time.Second || begun-t.begun < 2*cleanRun) {
		return
	}
	if inDoubt {
		if t.last = float64(begun-t.begun) / span.Seconds(); t.last > t.peak || now >= t.peakLastSeen.Add(longestBacklog) {
			t.peak = t.last
		}
		if !t.fallen(t.last) {
			t.peakLastSeen = now
		}
	}
	t.since, t.begun = now, begun
}

// fallen is true of a rate that is so far below the peak that this was a burst.
func (t *traffic) fallen(rate float64) bool { return rate < 0.55*t.peak }

// afterBurst goes by the leases since the control's weighing began, too.
func (q *inquiry) afterBurst(control *member, w *step.Work) bool {
	t, now := &q.traffic, q.pool.swarm.Now
	lately := float64(w.Weight.Begun+w.Rivals.Begun) / time.Duration(now-control.weighedAt).Seconds()
	return t.fallen(min(t.last, lately)) && now < t.peakLastSeen.Add(longestBacklog)
}

// compare leaves out the control's first seconds, which may be the last of an outage or a warm-up.
func (q *inquiry) compare(control *member) {
	now, w := q.pool.swarm.Now, control.work()
	switch loaded := control.scrutiny == scrutinyLoaded; {
	case now < control.warmAt():
	case control.scrutiny == scrutinyWarming, loaded && now >= control.weighedAt.Add(longestLoad):
		control.weigh(scrutinyWeighed)
	case fails(w.Weight):
		q.failedLast = control.generation
		control.weigh(scrutinyWeighed)
	case q.score >= graveScore && blames(w.Rivals, w.Weight):
		q.ruleOutOverload(control, &w)
	case !loaded && clears(w.Rivals, w.Weight, 2*cleanRun): // both releases fail so much of this work
		q.score, q.allowance = 0, min(max(q.allowance, rate(w.Weight)+leastGap), 0.5+leastGap)
		control.weigh(scrutinyWeighed)
	}
}

// ruleOutOverload is for a release that does worse than its control.
func (q *inquiry) ruleOutOverload(control *member, w *step.Work) {
	loaded := control.scrutiny == scrutinyLoaded
	if !loaded {
		q.unloaded = rate(w.Weight)
	}
	copes := float64(w.Weight.Failed+w.Slow) <= max(q.allowance, q.unloaded+leastGap)*float64(w.Weight.Begun)
	hasLoad := 3*w.Weight.Begun*int64(q.pool.serving()-1) >= 2*w.Rivals.Begun
	atOnce, hold := 10*w.Rivals.AtOnce >= 9*w.Rivals.Failed, relief
	if atOnce {
		hold = warmUp
	}
	switch {
	case atOnce && 50*w.Rivals.Succeeded <= w.Rivals.Failed: // an overloaded child does some work, or takes long to fail
		q.failRelease(control, w)
	case q.afterBurst(control, w):
		control.weigh(scrutinyWeighed)
	case copes && (!loaded && hasLoad || loaded && q.pool.swarm.Now >= control.weighedAt.Add(hold)):
		q.failRelease(control, w)
	case !loaded:
		control.weigh(scrutinyLoaded)
	}
}

func (q *inquiry) failRelease(control *member, w *step.Work) {
	p, d := q.pool, &q.pool.deployment
	why := workFailed(w.Rivals, w.Weight, "a child of the old release", p.work(0).LastFailure)
	d.preferFallback(control.generation)
	d.failProbation(&step.Failure{Pool: p.name, Slot: -1, Cause: why, Probation: true})
	q.follow()
}
