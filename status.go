package swarm

import (
	"fmt"
	"time"
)

// State is what a slot is doing.
type State string

// The states of a slot. A child is Starting, Ready or Stopping.
const (
	Waiting   State = "waiting"  // may start once its pool is not paused and its needs are ready
	Starting  State = "starting" // its child has not reported ready
	Ready     State = "ready"    // its child has reported ready
	Stopping  State = "stopping" // its child was asked to stop, or has died, and has not ended
	InBackoff State = "backoff"  // waits for a retry
	Done      State = "done"     // has finished, or the swarm has shut down
	Failed    State = "failed"   // has given up
)

// Status is a snapshot of a swarm between two ticks. It marshals to JSON, with
// durations in nanoseconds, and prints as a table.
type Status struct {
	Time     time.Time     `json:"time"`
	Node     string        `json:"node"`
	Ready    bool          `json:"ready"`    // all pools are, and no shutdown has begun
	Stopping bool          `json:"stopping"` // a shutdown has begun
	Pools    []PoolStatus  `json:"pools"`    // in the order they were added
	Journal  JournalStatus `json:"journal"`
}

// PoolStatus is a pool's part of a Status.
type PoolStatus struct {
	Name       string         `json:"name"`
	Version    string         `json:"version,omitempty"` // the wanted one
	Generation int            `json:"generation"`        // the wanted one
	Size       int            `json:"size"`              // the wanted number of slots
	Ready      bool           `json:"ready"`             // all those slots are ready or have finished
	Serving    int            `json:"serving"`           // those of them with a ready child; always 0 for a task
	Reason     string         `json:"reason,omitempty"`  // why the pool is not ready
	Paused     bool           `json:"paused,omitempty"`
	Removing   bool           `json:"removing,omitempty"`
	Restarts   int            `json:"restarts"` // of all slots, retired ones too; never falls
	Rollout    *RolloutStatus `json:"rollout,omitempty"`
	// Slots has Size entries, and then those retired slots that are still stopping.
	Slots []SlotStatus `json:"slots"`
}

// RolloutStatus is the progress of a rollout toward its pool's wanted generation.
type RolloutStatus struct {
	Moved       int    `json:"moved"`
	Total       int    `json:"total"`
	RollingBack bool   `json:"rolling_back,omitempty"`
	Error       string `json:"error,omitempty"`   // what is being rolled back
	Waiting     string `json:"waiting,omitempty"` // why it can start no child
}

// SlotStatus is a slot's state, with the child that it relies on, if it has one.
type SlotStatus struct {
	Slot int `json:"slot"`
	ChildStatus
	// Restarts counts the starts that a crash led to.
	Restarts int `json:"restarts"`
	// LastExit is the last one that nobody asked for, a replacement's included.
	LastExit *Exit `json:"last_exit,omitempty"`
	// NextRetry is when the slot, or its replacement, will be tried again.
	NextRetry time.Time `json:"next_retry,omitzero"`
	// Other is a replacement that is on trial, or a child that is on its way out.
	Other *ChildStatus `json:"other,omitempty"`
}

// ChildStatus describes a child. For a slot that has none, it holds the slot's
// State and what the next child will be.
type ChildStatus struct {
	State      State         `json:"state"`
	Generation int           `json:"generation"`
	Version    string        `json:"version,omitempty"`
	Child      uint64        `json:"child,omitempty"` // as in events; 0 if there is none
	Index      int           `json:"index"`
	PID        int           `json:"pid,omitempty"`
	Uptime     time.Duration `json:"uptime,omitempty"`
	Memory     int64         `json:"memory,omitempty"`
	Note       string        `json:"note,omitempty"` // from Child.SetStatus
}

// Exit is how a child ended. Its fields are those of the Event.
type Exit struct {
	Time     time.Time `json:"time"`
	ExitCode int       `json:"exit_code"`
	Signal   string    `json:"signal,omitempty"`
	Error    string    `json:"error,omitempty"`
}

func exitOf(e *Event) Exit { return Exit{e.Time, e.ExitCode, e.Signal, e.Error} }

// JournalStatus tells how events get to the journal and its readers.
type JournalStatus struct {
	Queued  int          `json:"queued"`          // events in the outbox
	Lost    uint64       `json:"lost"`            // events that a full outbox dropped, or the store refused
	Error   string       `json:"error,omitempty"` // why appends fail, while they do
	Handoff HandoffStats `json:"handoff"`
}

// Status returns a snapshot. Its cost grows with the number of slots.
func (s *Swarm) Status() Status {
	now := s.clock.Now()
	s.viewing.Lock()
	s.mu.Lock()
	status := s.core.status(now)
	s.mu.Unlock()
	s.viewing.Unlock()
	status.Journal = s.journal.status()
	return status
}

func (c *core) status(now time.Time) Status {
	at := max(c.now, instant(now.Sub(c.epoch)))
	status := Status{
		Time: now.UTC(), Node: c.node, Ready: c.ready(), Stopping: c.stopping,
		Pools: make([]PoolStatus, len(c.order)),
	}
	for i, p := range c.order {
		ps := PoolStatus{
			Name: p.name, Version: p.want.spec.Version, Generation: p.want.generation, Size: p.size,
			Ready: p.ready, Paused: p.paused, Removing: len(p.removals) > 0, Restarts: p.restarts,
			Slots: make([]SlotStatus, 0, len(p.slots)),
		}
		if !p.ready {
			ps.Reason = c.whyNotReady(p).Error()
		}
		if r := p.rollout; r != nil {
			moved := p.count[traitMoved]
			ps.Rollout = &RolloutStatus{Moved: moved, Total: moved + p.count[traitBehind]}
			if need := c.unmetNeed(p.want.spec); p.paused {
				ps.Rollout.Waiting = "the pool is paused"
			} else if need != nil {
				ps.Rollout.Waiting = fmt.Sprintf("pool %q is not ready", need.name)
			}
			if r.failure != nil {
				ps.Rollout.RollingBack, ps.Rollout.Error = true, r.failure.summary()
			}
		}
		for _, s := range p.slots {
			if !s.retired || s.cur != nil || s.extra != nil {
				ps.Slots = append(ps.Slots, c.slotStatus(s, at))
			}
			if s.traits[traitSatisfied] && s.rest != Done {
				ps.Serving++
			}
		}
		status.Pools[i] = ps
	}
	return status
}

func (c *core) slotStatus(s *slot, at instant) SlotStatus {
	status := SlotStatus{Slot: s.n, Restarts: s.restarts}
	if s.cur != nil {
		status.ChildStatus = s.cur.status(at)
	} else {
		next := s.nextRelease()
		status.ChildStatus = ChildStatus{State: s.state(), Generation: next.generation, Version: next.spec.Version}
	}
	if s.extra != nil {
		status.Other = new(s.extra.status(at))
	}
	if s.lastErr != nil {
		status.LastExit = new(s.lastExit)
	}
	if wait := s.retryIn(); wait > 0 && !s.pool.stopping {
		status.NextRetry = c.wall.Add(wait)
	}
	return status
}

func (s *slot) state() State {
	switch {
	case s.cur != nil:
		return s.cur.state()
	case s.rest != "":
		return s.rest
	case s.retired || s.pool.stopping:
		return Done
	case s.retryIn() > 0:
		return InBackoff
	default:
		return Waiting
	}
}

func (ch *child) state() State {
	switch ch.phase {
	case phaseStarting:
		return Starting
	case phaseReady:
		return Ready
	default:
		return Stopping
	}
}

func (ch *child) status(at instant) ChildStatus {
	return ChildStatus{
		State: ch.state(), Generation: ch.generation, Version: ch.spec.Version, Child: ch.id, Index: ch.index,
		PID: ch.pid, Uptime: time.Duration(at - ch.startedAt), Memory: ch.wear.memory, Note: ch.note,
	}
}

func (r *RolloutStatus) String() string {
	way, waiting := "out", ""
	if r.RollingBack {
		way = "back"
	}
	if r.Waiting != "" {
		waiting = "; " + r.Waiting
	}
	return fmt.Sprintf("rolling %s, %d of %d slots moved%s", way, r.Moved, r.Total, waiting)
}
