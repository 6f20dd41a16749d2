package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/swarm/swarm/internal/core"
	"github.com/swarm/swarm/internal/core/step"
	"github.com/swarm/swarm/internal/mailbox"
)

const (
	appendTimeout  = 10 * time.Second
	appendRetry    = 100 * time.Millisecond
	appendRetryCap = 2 * time.Second

	// By default the journal keeps some history, and an outbox has room for a long
	// outage. Both grow by the burst of events when every slot starts or stops at once.
	journalKeeps, outboxBase, eventsPerSlot = 10_000, 16_384, 8
)

// journal takes a swarm's events to its store, through a Handoff, and to its log.
type journal struct {
	handoff *Handoff[Event]
	clock   Clock
	node    string
	// It has one of these. The built-in store is memory and none of the host's code, so
	// the loop can append to it.
	builtIn *MemoryStore[Event]
	outbox  *mailbox.Outbox[Event]

	log     *mailbox.Outbox[Event]     // nil if the logger discards everything
	limit   int                        // Options.Outbox
	failure atomic.Pointer[step.Cause] // of the last append
	refused atomic.Uint64              // events

	// The loop's own.
	last    EventID
	scratch []Event
	slots   int // the most that there have been: retired slots still have events to come
}

func newJournal(ctx context.Context, o Options) (j *journal, err error) {
	j = &journal{clock: o.Clock, node: o.Node, limit: o.Outbox, last: EventID{Swarm: rand.Uint64()}}
	if h := cmp.Or(o.Logger, slog.Default()).Handler(); h != slog.DiscardHandler {
		j.log = mailbox.NewOutbox(ctx, logTo(h), noteLoss)
	}
	store := o.Journal
	if store != nil {
		j.outbox, j.scratch = mailbox.NewOutbox(ctx, j.deliver, noteLoss), make([]Event, memoryChunk)
	} else {
		j.builtIn = &MemoryStore[Event]{keep: journalKeeps}
		store = j.builtIn
	}
	if j.handoff, err = NewHandoff(store, HandoffOptions{Clock: o.Clock}); err != nil {
		return nil, err
	}
	j.handoff.alone = j.builtIn != nil
	return j, nil
}

// publish passes on the events of the core's step, a run at a time.
func (j *journal) publish(c *core.Core) {
	if c.Pools.Size() > j.slots {
		if j.slots = c.Pools.Size(); j.builtIn != nil {
			j.builtIn.grow(journalKeeps + eventsPerSlot*j.slots)
		}
	}
	limit := cmp.Or(j.limit, outboxBase+eventsPerSlot*j.slots)
	for rest := c.Out.Events; len(rest) > 0; {
		var run []Event
		if j.builtIn != nil {
			var first uint64
			first, run = j.builtIn.produce(len(rest), func(places []Event) { j.translate(c, places, rest) })
			j.handoff.announce(first, run)
		} else {
			run = j.scratch[:min(len(rest), len(j.scratch))]
			j.translate(c, run, rest)
			j.outbox.Put(run, limit)
		}
		if j.log != nil {
			j.log.Put(run, limit)
		}
		rest = rest[len(run):]
	}
}

func (j *journal) translate(c *core.Core, to []Event, from []step.Event) {
	for i := range to {
		j.last.N++
		e := &to[i]
		e.ID, e.Time, e.Node = j.last, c.Wall, j.node
		if e.fill(&from[i]); e.Kind == KindShuttingDown && c.Critical != nil {
			e.Error = criticalError(c.Critical).Error()
		}
	}
}

// flushed reports whether the outboxes are empty. If not, wake is called when one is.
func (j *journal) flushed(wake func()) bool {
	return (j.outbox == nil || j.outbox.Flushed(wake)) && (j.log == nil || j.log.Flushed(wake))
}

// unflushed tells of the events that are still in the outboxes.
func (j *journal) unflushed() (errs []error) {
	left := func(outbox *mailbox.Outbox[Event], name string, why *step.Cause) {
		if outbox == nil {
			return
		}
		err := fmt.Errorf("swarm: %w to the %s", ErrUnflushed, name)
		if why != nil {
			err = fmt.Errorf("%w: %w", err, why)
		}
		if pending, _ := outbox.Counts(); pending > 0 {
			errs = append(errs, fmt.Errorf("%w (%d left)", err, pending))
		}
	}
	left(j.outbox, "journal", j.failure.Load())
	left(j.log, "log", nil)
	return errs
}

// flush waits until the events are out, for flushTimeout at most.
func (j *journal) flush(ctx context.Context, clock Clock) error {
	waiting, cancel := withTimeout(ctx, clock, flushTimeout)
	defer cancel()
	progress := make(chan struct{}, 1)
	for !j.flushed(func() {
		select {
		case progress <- struct{}{}:
		default:
		}
	}) {
		select {
		case <-progress:
		case <-waiting.Done():
			if err := errors.Join(context.Cause(ctx), errors.Join(j.unflushed()...)); err != nil {
				return err
			}
		}
	}
	return nil
}

// logTo returns an outbox's deliver function for a log handler.
func logTo(h slog.Handler) func(context.Context, []Event) {
	return func(ctx context.Context, batch []Event) {
		for len(batch) > 0 && ctx.Err() == nil {
			// There is nowhere left to report that logging failed, so that event is skipped.
			_ = isolate(func() error {
				for len(batch) > 0 && ctx.Err() == nil {
					e := &batch[0]
					if batch = batch[1:]; h.Enabled(ctx, e.level()) {
						_ = h.Handle(ctx, e.record())
					}
				}
				return nil
			})
		}
	}
}

// warn tells the log of trouble with the store.
func (j *journal) warn(reason, text string) {
	if j.log != nil {
		j.log.Put([]Event{{Time: j.clock.Now(), Kind: KindWarning, Slot: -1, Reason: reason, Error: text}}, outboxBase)
	}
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
			j.warn("the journal fails; retrying", why.Text)
		}
		sleep(ctx, j.clock, retries.Fail(struct{}{}, 0))
	}
}

// salvage delivers what it can of a batch that the store refuses. An event that
// is refused by itself gives its place to a KindLost.
func (j *journal) salvage(ctx context.Context, batch []Event, why *step.Cause) {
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
	j.warn("the journal refused an event", fmt.Sprintf("event %v, %s: %s", e.ID, e.Kind, why.Text))
	lost := lostFrom(e)
	lost.Count, lost.Reason = 1, "refused"
	j.deliver(ctx, []Event{lost})
}

func (j *journal) append(ctx context.Context, batch []Event) (refused bool, err error) {
	ctx, cancel := withTimeout(ctx, j.clock, appendTimeout)
	defer cancel()
	err = isolate(func() error {
		_, err := j.handoff.Append(ctx, batch...)
		refused = errors.Is(err, ErrRefused)
		return err
	})
	if err != nil && ctx.Err() != nil { // not for the host to mistake for the end of its own context
		return false, fmt.Errorf("no answer in %v", appendTimeout)
	}
	return refused, err
}

func (j *journal) status() JournalStatus {
	status := JournalStatus{Handoff: j.handoff.Stats()}
	if j.outbox != nil {
		status.Queued, status.Lost = j.outbox.Counts()
		status.Lost += j.refused.Load()
	}
	if why := j.failure.Load(); why != nil {
		status.Error = why.Text
	}
	return status
}

// Events returns the journal's events after a position, and then each new one as it
// happens. The position is the Seq of an entry, [Oldest] or [Latest]. If nodes
// share the journal, it returns the events of all of them.
//
// The errors are those of [Handoff.Tail]. Once the swarm has shut down, the
// sequence ends without an error, at what is then the end of the journal.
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
