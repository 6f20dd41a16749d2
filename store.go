package swarm

import (
	"context"
	"errors"
)

// ErrRefused is what a Store's Append wraps when it has written nothing, and
// would refuse the same values again, as for their size.
var ErrRefused = errors.New("refused")

// Entry is a value at its place in a log.
type Entry[T any] struct {
	Seq   uint64 `json:"seq"` // dense, from 1
	Value T      `json:"value"`
}

// Store is one partition of an append-only log. Its methods are called from
// many goroutines. Package swarmtest checks an implementation's conformance.
type Store[T any] interface {
	// Append commits all values or none, at consecutive sequences. After an
	// error other than ErrRefused the outcome is unknown. It must not keep the
	// slice. With no values it does nothing and returns 0.
	Append(ctx context.Context, values ...T) (first uint64, err error)
	// Read returns up to limit entries past after, in order, from the oldest
	// that is still kept.
	Read(ctx context.Context, after uint64, limit int) ([]Entry[T], error)
	// Head is the last committed sequence, 0 if there is none. Trimming never
	// lowers it.
	Head(ctx context.Context) (uint64, error)
}
