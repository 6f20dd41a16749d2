package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"
)

const (
	journalKeeps   = 10_000
	appendTimeout  = 10 * time.Second
	appendRetry    = 100 * time.Millisecond
	appendRetryCap = 2 * time.Second
)

// journal writes a swarm's events through a Handoff.
type journal struct {
	store   Store[Event]
	handoff *Handoff[Event]
	clock   Clock
	// outbox is nil for the built-in store, which is memory and none of the
	// host's code, so the loop can append to it.
	outbox  *outbox
	warn    func(reason, text string)
	failure atomic.Pointer[cause] // of the last append
	refused atomic.Uint64         // events
}

func newJournal(ctx context.Context, store Store[Event], clock Clock, warn func(reason, text string)) (j *journal, err error) {
	j = &journal{store: store, clock: clock, warn: warn}
	if store != nil {
		j.outbox = &outbox{ctx: ctx, deliver: j.deliver}
	} else if j.store, err = NewMemoryStore[Event](journalKeeps); err != nil {
		return nil, err
	}
	if j.handoff, err = NewHandoff(j.store, HandoffOptions{Clock: clock}); err != nil {
		return nil, err
	}
	j.handoff.alone = store == nil
	return j, nil
}

func (j *journal) put(events []Event, limit int) {
	if j.outbox != nil {
		j.outbox.put(events, limit)
		return
	}
	if len(events) == 0 {
		return
	}
	first, _ := j.store.Append(context.Background(), events...) // it fails only with its context
	j.handoff.announce(first, events)
}

// deliver retries until the batch is in, and logs once for each outage.
func (j *journal) deliver(ctx context.Context, batch []Event) {
	retries := newBackoff[struct{}](
		BackoffOptions{Base: appendRetry, Cap: appendRetryCap, ResetAfter: time.Hour, Clock: j.clock}, 0)
	for {
		refused, err := j.append(ctx, batch)
		why := describe(err)
		if ctx.Err() != nil {
			return
		}
		if refused {
			j.salvage(ctx, batch, why)
			return
		}
		if before := j.failure.Swap(why); why == nil {
			return
		} else if before == nil {
			j.warn("the journal fails; retrying", why.text)
		}
		sleep(ctx, j.clock, retries.Fail(struct{}{}, 0))
	}
}

// salvage delivers what it can of a batch that the store refuses. An event that
// is refused by itself gives its place to a KindLost.
func (j *journal) salvage(ctx context.Context, batch []Event, why *cause) {
	if half := len(batch) / 2; half > 0 {
		j.deliver(ctx, batch[:half])
		j.deliver(ctx, batch[half:])
		return
	}
	e := &batch[0]
	if e.Kind == KindLost { // nothing smaller could tell of it
		j.failure.Store(why)
		return
	}
	j.refused.Add(1)
	j.warn("the journal refused an event", fmt.Sprintf("event %v, %s: %s", e.ID, e.Kind, why.text))
	lost := lostFrom(e)
	lost.Count, lost.Reason = 1, "refused"
	j.deliver(ctx, []Event{lost})
}

func (j *journal) append(ctx context.Context, batch []Event) (refused bool, err error) {
	ctx, cancel := withTimeout(ctx, j.clock, appendTimeout)
	defer cancel()
	guard(func() error {
		_, err := j.handoff.Append(ctx, batch...)
		refused = errors.Is(err, ErrRefused)
		return err
	}, func(outcome error) { err = outcome })
	if err != nil && ctx.Err() != nil { // not for the host to mistake for the end of its own context
		return false, fmt.Errorf("no answer in %v", appendTimeout)
	}
	return refused, err
}

func (j *journal) status() JournalStatus {
	status := JournalStatus{Handoff: j.handoff.Stats()}
	if j.outbox != nil {
		status.Queued, status.Lost = j.outbox.counts()
		status.Lost += j.refused.Load()
	}
	if why := j.failure.Load(); why != nil {
		status.Error = why.text
	}
	return status
}

// Events follows the journal from the position after, which may be Oldest or
// Latest. With a journal that nodes share, it shows the events of all of them.
// Errors are those of [Handoff.Tail]. Once the swarm has shut down, the sequence
// ends, without an error, at what is then the end of the journal.
func (s *Swarm) Events(ctx context.Context, after uint64) iter.Seq2[Entry[Event], error] {
	h := s.journal.handoff
	start, pinErr := h.pin(ctx, after)
	if after == Latest {
		after = start.position
	}
	return func(yield func(Entry[Event], error) bool) {
		running, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.done, cancel)()

		t, position, shutDown := start, after, false
		t.ctx = running
		for e, err := range t.entries(pinErr) {
			if shutDown = err != nil && running.Err() != nil && ctx.Err() == nil; shutDown {
				break
			}
			if err == nil {
				position = e.Seq
			}
			if !yield(e, err) {
				return
			}
		}
		if shutDown && position != Latest {
			s.journal.remainder(ctx, position, yield)
		}
	}
}

// remainder yields what the journal holds now past the position.
func (j *journal) remainder(ctx context.Context, position uint64, yield func(Entry[Event], error) bool) {
	end, err := j.handoff.pin(ctx, Latest)
	head := end.position
	if err == nil && position == Oldest {
		err = end.bounded(func(ctx context.Context) error {
			first, err := end.first(ctx, head)
			if first > head { // nothing is kept
				position = head
			}
			return err
		})
	}
	if err != nil {
		yield(Entry[Event]{}, cmp.Or(ctx.Err(), err))
		return
	}
	if position == head {
		return
	}
	for e, err := range j.handoff.Tail(ctx, position) {
		if !yield(e, err) || err == nil && e.Seq >= head {
			return
		}
	}
}
