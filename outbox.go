package swarm

import (
	"context"
	"sync"
)

const outboxBatch = 256

// outbox takes events from the loop to somewhere that may be slow. It runs a
// goroutine only while it holds events.
type outbox struct {
	// deliver returns once it has passed the batch on, or ctx has ended.
	deliver func(ctx context.Context, batch []Event)
	ctx     context.Context

	mu      sync.Mutex
	queue   []Event
	spare   []Event
	pending int // in queue, or on their way
	lost    uint64
	running bool
	emptied func() // called when the goroutine ends
}

// put never waits. Events past the limit are dropped, and counted in one
// KindLost that stands in their place and has the ID of the first.
func (o *outbox) put(events []Event, limit int) {
	if len(events) == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	room := min(len(events), max(0, limit-o.pending))
	o.queue = append(o.queue, events[:room]...)
	o.pending += room
	if dropped := events[room:]; len(dropped) > 0 {
		if len(o.queue) == 0 || o.queue[len(o.queue)-1].Kind != KindLost {
			o.queue = append(o.queue, lostFrom(&dropped[0]))
			o.pending++
		}
		o.queue[len(o.queue)-1].Count += len(dropped)
		o.lost += uint64(len(dropped))
	}
	if !o.running {
		o.running = true
		go o.run()
	}
}

// lostFrom returns the event that stands in for e, and any dropped after it.
func lostFrom(e *Event) Event {
	return Event{ID: e.ID, Time: e.Time, Node: e.Node, Kind: KindLost, Slot: -1}
}

func (o *outbox) run() {
	o.mu.Lock()
	for len(o.queue) > 0 && o.ctx.Err() == nil {
		taken := o.queue
		o.queue, o.spare = o.spare, nil
		for rest := taken; len(rest) > 0 && o.ctx.Err() == nil; {
			batch := rest[:min(len(rest), outboxBatch)]
			rest = rest[len(batch):]
			o.mu.Unlock()
			o.deliver(o.ctx, batch)
			o.mu.Lock()
			if o.ctx.Err() == nil {
				o.pending -= len(batch)
			}
		}
		if cap(taken) <= outboxBatch {
			o.spare = reuse(taken)
		}
	}
	o.running = false
	emptied := o.emptied
	o.mu.Unlock()
	if emptied != nil {
		emptied()
	}
}

// flushed reports whether all events are delivered. If not, wake is called once
// they are.
func (o *outbox) flushed(wake func()) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.emptied = wake
	return !o.running
}

func (o *outbox) counts() (pending int, lost uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.pending, o.lost
}
