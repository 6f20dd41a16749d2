package swarm

import (
	"context"
	"time"
)

// Clock is the one source of time for every decision that the library makes.
// A nil Clock in any options means the system's. Package swarmtest has a fake.
//
// The methods are called from many goroutines, the loop's included, and must
// not block.
type Clock interface {
	// Now is monotonic: a step of the wall clock moves no deadline.
	Now() time.Time
	// AfterFunc calls f once d has passed. Calling stop prevents that, and
	// reports whether it was in time.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (systemClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop
}

func clockOrSystem(c Clock) Clock {
	if c == nil {
		return systemClock{}
	}
	return c
}

// withTimeout is context.WithTimeout on a Clock, but the context ends as cancelled.
func withTimeout(ctx context.Context, clock Clock, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := clock.AfterFunc(d, cancel)
	return ctx, func() { stop(); cancel() }
}

// sleep returns once d has passed on the clock, or ctx has ended.
func sleep(ctx context.Context, clock Clock, d time.Duration) {
	ctx, cancel := withTimeout(ctx, clock, d)
	defer cancel()
	<-ctx.Done()
}
