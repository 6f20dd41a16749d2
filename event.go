package swarm

import (
	"fmt"
	"time"
)

// Kind says what an Event tells of.
type Kind string

// Events of one child. Each child has one KindStarting, and then exactly one of
// KindStopped, KindExited, KindCrashed and KindAbandoned.
const (
	KindStarting  Kind = "starting"  // the runner was called; Count is the slot's restarts, if this is one
	KindStarted   Kind = "started"   // it reported its PID
	KindReady     Kind = "ready"     // it reported ready
	KindSettled   Kind = "settled"   // as a replacement, it stayed ready for Settle
	KindRecycling Kind = "recycling" // it is due for replacement; see Reason
	KindStopping  Kind = "stopping"  // it was asked to stop; see Reason
	KindDying     Kind = "dying"     // it died or missed a deadline, and has not ended yet
	KindKilled    Kind = "killed"    // it was told to end at once; see Reason
	KindStopped   Kind = "stopped"   // it ended when asked, whatever its exit code
	KindExited    Kind = "exited"    // it ended cleanly, unasked
	KindCrashed   Kind = "crashed"   // it failed, unasked
	KindAbandoned Kind = "abandoned" // it outlived its kill; Reason is set if it was asked to stop
	KindWarning   Kind = "warning"   // see Error
)

// Events of a slot or a pool.
const (
	KindDone           Kind = "done"            // the slot has finished, and is not restarted
	KindGaveUp         Kind = "gave_up"         // the slot has failed, and is not restarted
	KindRevived        Kind = "revived"         // a rollout has ended the slot's backoff, or its being done or failed
	KindAdded          Kind = "added"           // Count is the pool's number of slots
	KindScaled         Kind = "scaled"          // Count is the pool's new number of slots
	KindRemoving       Kind = "removing"        // Remove was called
	KindRemoved        Kind = "removed"         // the pool is gone
	KindPaused         Kind = "paused"          // Pause was called
	KindResumed        Kind = "resumed"         // Resume was called
	KindSignaled       Kind = "signaled"        // Signal was called
	KindRegrouping     Kind = "regrouping"      // a crash stops all the pool's children, by OneForAll or RestForOne
	KindRegrouped      Kind = "regrouped"       // they have ended, and may start again
	KindRolloutStarted Kind = "rollout_started" // Reason is the call; Slot is set for RestartSlot
	KindRolloutDone    Kind = "rollout_done"    // all slots have moved
	KindRolloutFailed  Kind = "rollout_failed"  // Slot failed Count times
	KindRollingBack    Kind = "rolling_back"    // Generation and Version are the last good ones
	KindRolledBack     Kind = "rolled_back"     // all slots are back
	KindRollbackFailed Kind = "rollback_failed" // Slot failed Count times on the way back
)

// Events of the whole swarm.
const (
	KindShuttingDown Kind = "shutting_down" // Error is set if a critical pool gave up
	KindShutDown     Kind = "shut_down"     // the last event of a swarm
	KindLost         Kind = "lost"          // Count events were dropped here: by a full outbox, or by the store if Reason is "refused"
)

// Event is one thing that happened. It is a plain value that survives JSON, and
// never holds a child's arguments or environment.
type Event struct {
	ID   EventID   `json:"id"`
	Time time.Time `json:"time"`
	Node string    `json:"node"`
	Kind Kind      `json:"kind"`

	Pool       string `json:"pool,omitempty"`
	Slot       int    `json:"slot"` // -1 if the event is not about one slot
	Generation int    `json:"generation,omitempty"`
	Version    string `json:"version,omitempty"`
	Child      uint64 `json:"child,omitempty"` // numbers the swarm's children, from 1
	PID        int    `json:"pid,omitempty"`

	Reason   string        `json:"reason,omitempty"`    // why the swarm acted
	ExitCode int           `json:"exit_code,omitempty"` // -1 for a failure that has none
	Signal   string        `json:"signal,omitempty"`
	Error    string        `json:"error,omitempty"` // cut at 4 KiB
	Stack    string        `json:"stack,omitempty"` // of a panic; cut at 16 KiB
	Delay    time.Duration `json:"delay,omitempty"` // until the retry
	Count    int           `json:"count,omitempty"` // see the Kind
}

func (e *Event) because(why *cause) *Event {
	if why != nil {
		e.ExitCode, e.Signal, e.Error, e.Stack = why.code, why.signal, why.text, why.stack
	}
	return e
}

// EventID is unique among the events of all swarms. After a failed append the
// journal may hold an event twice, and readers drop the repeat by its ID. In
// JSON it is a string.
type EventID struct {
	Swarm uint64 // drawn at random by New
	N     uint64 // counts that swarm's events, from 1
}

func (id EventID) String() string { return fmt.Sprintf("%016x-%d", id.Swarm, id.N) }

// MarshalText returns the ID's String.
func (id EventID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText undoes MarshalText.
func (id *EventID) UnmarshalText(text []byte) error {
	if _, err := fmt.Sscanf(string(text), "%x-%d\n", &id.Swarm, &id.N); err != nil {
		return fmt.Errorf("swarm: %.60q is not an event ID: %w", text, err)
	}
	return nil
}
