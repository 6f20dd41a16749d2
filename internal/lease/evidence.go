package lease

import (
	"slices"
	"time"

	"github.com/swarm/swarm/internal/core/step"
)

// This file counts how the work goes. Reading the clock costs as much as the rest of a lease, so only
// while the core watches the pool does every lease get a time.

const (
	// sampleEvery is how many leases there are for each that shows how long answers take. The first
	// so many are all timed.
	sampleEvery = 16
	// A lease has failed when it has had no answer for overdueFactor times as long as the slowest
	// answers take, and for leastOverdue.
	overdueFactor, leastOverdue = 10, 5 * time.Second
	// A child that is being weighed gets one lease in each pace at most.
	pace = 200 * time.Millisecond
	// alarmEvery is how often the failures of one child may wake the loop.
	alarmEvery = time.Second
)

// evidence is that on a whole pool.
type evidence[C any] struct {
	watched int // the generation that the core watches, or 0

	trusted   step.Tally // of the children that are neither on trial nor weighed
	oldStreak int        // failures in a row, on those of another generation than the watched one

	slowest     time.Duration // of the answers lately; a watched generation sets it only if no other has
	samples     int
	lastFailure string

	first, last *Lease[C] // the timed leases that have no answer or result, the oldest first
}

// record is the evidence on one child.
type record struct {
	own         step.Tally
	streak      int // successes in a row
	lastFailure string
	unanswered  int // of its leases in evidence's list
	alarmAt     step.Instant

	// While it is weighed, these count the leases after the one numbered since.
	since          uint64
	weight, rivals step.Tally
	nextAt         step.Instant
}

// begin follows the grant of a lease.
func (r *Router[C]) begin(l *Lease[C]) {
	r.count(l, step.Tally{Begun: 1})
	if ev := &r.evidence; ev.watched != 0 || l.number%sampleEvery == 0 || l.number < sampleEvery {
		l.timing, l.begun, l.before = listed, r.swarm.Now(), ev.last
		if ev.last == nil {
			ev.first = l
		} else {
			ev.last.after = l
		}
		ev.last = l
		l.entry.unanswered++
	}
}

func (r *Router[C]) unlist(l *Lease[C], then timing) {
	if ev := &r.evidence; l.timing == listed {
		if l.before == nil {
			ev.first = l.after
		} else {
			l.before.after = l.after
		}
		if l.after == nil {
			ev.last = l.before
		} else {
			l.after.before = l.before
		}
		l.before, l.after = nil, nil
		l.entry.unanswered--
	}
	l.timing = then
}

// answer notes how long a lease has waited for one.
func (r *Router[C]) answer(l *Lease[C]) {
	if ev := &r.evidence; l.timing != untimed && (l.entry.generation != ev.watched || ev.samples < sampleEvery) {
		ev.samples++
		ev.slowest = max(ev.slowest-ev.slowest/64, time.Duration(r.swarm.Now()-l.begun))
	}
	r.unlist(l, untimed)
}

// settle counts the result of a lease, unless it has one. The zero result is that of a cancelled one.
func (r *Router[C]) settle(l *Lease[C], result step.Tally) {
	if l.counted {
		return
	}
	l.counted = true
	e, ev := l.entry, &r.evidence
	old := l.trusted && e.generation != ev.watched
	switch {
	case result.Failed > 0:
		e.streak = 0
		if old {
			ev.oldStreak++
		}
		if now := r.swarm.Now(); now >= e.alarmAt {
			e.alarmAt = now.Add(alarmEvery)
			r.swarm.Inbox.Measure(step.Input{Child: e.id, Report: step.ReportFailure})
		}
	case result.Succeeded > 0:
		e.streak++
		if old {
			ev.oldStreak = 0
		}
	default:
		result.Begun = -1
	}
	r.count(l, result)
}

func (r *Router[C]) count(l *Lease[C], n step.Tally) {
	e := l.entry
	e.own.Add(n)
	if l.trusted {
		r.evidence.trusted.Add(n)
	}
	for _, w := range r.weighing {
		switch {
		case l.number <= w.since:
		case w == e:
			w.weight.Add(n)
		case l.trusted && (e.generation != w.generation || len(r.generations) == 1):
			w.rivals.Add(n)
		}
	}
}

// weigh begins a comparison of the child with its rivals, or begins it anew.
func (r *Router[C]) weigh(e *entry[C]) {
	e.since, e.weight, e.rivals = r.grants, step.Tally{}, step.Tally{}
	if e.in != nil && e.in != &r.weighed {
		e.moveTo(&r.weighed)
		r.weighing = append(r.weighing, e)
	}
}

func (r *Router[C]) stopWeighing(e *entry[C]) {
	r.weighing = slices.DeleteFunc(r.weighing, func(other *entry[C]) bool { return other == e })
}

// pickWeighed gives such a child half of the leases, so that a decision comes soon where they are few.
// The pace bounds the harm where they are many, and so does its load where they take long.
func (r *Router[C]) pickWeighed() *entry[C] {
	now, others := r.swarm.Now(), r.trusted.size+r.tried.size
	for _, e := range r.weighing {
		if e.in == &r.weighed && now >= e.nextAt && e.unanswered < 10+2*r.open/(others+1) {
			if r.random.IntN(2) == 0 {
				return nil
			}
			e.nextAt = now.Add(pace)
			return e
		}
	}
	return nil
}

// Work returns the evidence on the pool and on the child, which may be none. It first fails the leases that
// are overdue, if the pool is watched.
func (r *Router[C]) Work(child step.ChildID) step.Work {
	r.mu.Lock()
	defer r.mu.Unlock()
	ev, now := &r.evidence, r.swarm.Now()
	patience := max(overdueFactor*ev.slowest, leastOverdue)
	for l := ev.first; ev.watched != 0 && l != nil && now >= l.begun.Add(patience); l = ev.first {
		r.unlist(l, overdue)
		l.entry.lastFailure = "no answer in " + patience.Round(time.Millisecond).String()
		ev.lastFailure = l.entry.lastFailure
		r.settle(l, step.Tally{Failed: 1})
	}
	w := step.Work{Trusted: ev.trusted, HasRivals: r.trusted.size > 0, OldStreak: ev.oldStreak, Slowest: ev.slowest, LastFailure: ev.lastFailure}
	e := r.entries[child]
	if e == nil {
		return w
	}
	w.Own, w.Weight, w.Rivals, w.Streak, w.LastFailure = e.own, e.weight, e.rivals, e.streak, e.lastFailure
	for l := ev.first; e.unanswered > 0; l = l.after {
		if l.entry == e {
			w.Waited = time.Duration(now - l.begun)
			break
		}
	}
	return w
}
