package lease

import (
	"sync/atomic"

	"github.com/swarm/swarm/internal/core/step"
)

// Lease is one piece of work on a child.
type Lease[C any] struct {
	router *Router[C]
	entry  *entry[C]
	trials uint32 // Router.trials when it began
	state  state  // guarded by the router

	tried *Lease[C]                // the one that it retries, unless its child has had the work before
	next  atomic.Pointer[Lease[C]] // the one that retries it
}

type state uint8

const (
	stateOpen state = iota
	stateFailed
	stateDetached // it holds no child, but its work is still on its way
	stateReleased
)

// Child is the one that the lease is on.
func (l *Lease[C]) Child() C { return l.entry.child }

// Fail counts the work as failed, unless the lease has been counted.
func (l *Lease[C]) Fail(why string) {
	l.router.mu.Lock()
	defer l.router.mu.Unlock()
	if l.state == stateOpen {
		l.state, l.entry.work.LastFailure = stateFailed, why
		l.tally(1)
	}
}

// Release ends the lease, and those that have retried it. Work that has not failed has succeeded.
func (l *Lease[C]) Release() { l.endAll(stateReleased, true) }

// Cancel is Release for work that says nothing about the child.
func (l *Lease[C]) Cancel() { l.endAll(stateReleased, false) }

// Detach is Release for the child, but the router counts the lease until it is released too.
func (l *Lease[C]) Detach() { l.endAll(stateDetached, true) }

func (l *Lease[C]) endAll(to state, succeeded bool) {
	for ; l != nil; l = l.next.Load() {
		l.end(to, succeeded)
	}
}

func (l *Lease[C]) end(to state, succeeded bool) {
	r := l.router
	r.mu.Lock()
	defer r.mu.Unlock()
	switch l.state {
	case stateReleased:
		return
	case stateDetached:
		r.detached--
	case stateFailed:
		r.failures = append(r.failures, failure[C]{l.entry, r.grants}) // which keeps the load
		r.leave(l.entry)
	case stateOpen:
		if succeeded {
			l.tally(0)
		}
		l.entry.addLoad(-1)
		r.leave(l.entry)
	}
	l.state = to
	if to == stateDetached {
		r.detached++
	} else if r.detached == 0 && r.delivered != nil {
		r.delivered()
	}
}

// Retries records that the lease has taken the place of the earlier one. It reports whether
// the work is new to its child. If not, all children have had it, and a new round begins.
func (l *Lease[C]) Retries(earlier *Lease[C]) (elsewhere bool) {
	earlier.next.Store(l)
	for t := earlier; t != nil; t = t.tried {
		if t.entry == l.entry {
			return false
		}
	}
	l.tried = earlier
	return true
}

// Draining returns a channel that is closed once the child gets no more leases.
func (l *Lease[C]) Draining() <-chan struct{} {
	l.router.mu.Lock()
	defer l.router.mu.Unlock()
	e := l.entry
	if e.draining == nil {
		e.draining = make(chan struct{})
		if e.withdrawn {
			close(e.draining)
		}
	}
	return e.draining
}

// tally counts a result. Children that this rollout has brought are not among the old ones,
// unless all are of one generation.
func (l *Lease[C]) tally(failed uint32) {
	r, e := l.router, l.entry
	switch {
	case e.in == &r.tried:
		e.work.Own.Ended++
		e.work.Own.Failed += failed
		e.work.Old = r.old.since(e.oldBefore)
		if e.work.Own.Failed > 0 {
			r.swarm.Inbox.Note(step.Input{Child: e.id, Report: step.ReportWork, Work: new(e.work)})
		}
	case e.in == &r.trusted && (e.generation != r.newest || len(r.generations) == 1):
		r.old.all.Ended++
		r.old.all.Failed += failed
		if l.trials == r.trials {
			r.old.recent.Ended++
			r.old.recent.Failed += failed
		}
	}
}

// oldWork is that of the children which one on trial is compared with. It may wrap around.
type oldWork struct {
	all    step.Tally
	recent step.Tally // the leases during which no trial began
}

// leastRecent is as many leases as the core wants of the old children.
const leastRecent = 5

// since prefers the leases that began during the trial, as all the new child's did. Where
// errors are quick and successes slow, the earlier ones would flatter the old children.
func (w oldWork) since(before oldWork) step.Tally {
	now, then := w.recent, before.recent
	if now.Ended-then.Ended < leastRecent {
		now, then = w.all, before.all
	}
	return step.Tally{Ended: now.Ended - then.Ended, Failed: now.Failed - then.Failed}
}
