package swarm_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

// jumpyClock is advanced, by another goroutine as it were, just as a timer is set.
type jumpyClock struct {
	*swarmtest.Clock
	once *sync.Once
}

func (c jumpyClock) AfterFunc(d time.Duration, f func()) func() bool {
	c.once.Do(func() { c.Advance(d) })
	return c.Clock.AfterFunc(d, f)
}

// coarseClock shows the time in steps, so a timer rings before its time shows.
type coarseClock struct{}

func (coarseClock) Now() time.Time { return time.Now().Truncate(300 * time.Millisecond) }

func (coarseClock) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

func TestNoRetryIsLostOnAHostsOwnClock(t *testing.T) {
	for _, clock := range []swarm.Clock{jumpyClock{swarmtest.NewClock(), new(sync.Once)}, coarseClock{}} {
		synctest.Test(t, func(t *testing.T) {
			starts := 0
			s, err := swarm.New(swarm.Options{Clock: clock, Logger: quiet}, web("", 1, swarm.Func(func(ctx context.Context) error {
				if starts++; starts == 1 {
					return errBoom
				}
				return untilStopped(ctx)
			})))
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			require.NoError(t, s.Run(ctx))
			assert.Equal(t, 2, starts)
		})
	}
}
