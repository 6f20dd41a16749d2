package swarm

import (
	"errors"
	"fmt"
	"math"
)

// Positions for Tail, beside the sequence of the last entry that a reader has.
const (
	// Oldest starts at the oldest entry that is still kept.
	Oldest uint64 = math.MaxUint64 - 1
	// Latest starts with what is committed after the call.
	Latest uint64 = math.MaxUint64
)

// A PositionError matches one of these with errors.Is.
var (
	// ErrTrimmed means that the entry after a position is no longer kept.
	ErrTrimmed = errors.New("the next entry was trimmed away")
	// ErrPastHead means that the log has not reached a position.
	ErrPastHead = errors.New("the position is past the head")
)

// PositionError ends a tail that cannot go on from its position.
type PositionError struct {
	// After is the position: the one asked for, or the last entry delivered.
	After uint64
	// First and Last are the oldest entry kept and the head. In a log that
	// holds nothing, First is Last+1.
	First, Last uint64
}

func (e *PositionError) Error() string {
	holds := fmt.Sprintf("holds %d to %d", e.First, e.Last)
	if e.First > e.Last {
		holds = fmt.Sprintf("is empty, with its head at %d", e.Last)
	}
	return fmt.Sprintf("swarm: tail after %d: %v: the log %s", e.After, e.Unwrap(), holds)
}

// Unwrap returns ErrPastHead or ErrTrimmed.
func (e *PositionError) Unwrap() error {
	if e.After > e.Last {
		return ErrPastHead
	}
	return ErrTrimmed
}
