package queue

import (
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm/proc/internal/backend"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const stuckAfter = 100 * time.Millisecond

// crowd is a lane of starts that each end when they are let go.
type crowd struct {
	*Queue
	sync.WaitGroup
	began, letGo chan struct{}
}

func newCrowd(t *testing.T, n int, turn backend.Turn) *crowd {
	c := &crowd{Queue: New(stuckAfter), began: make(chan struct{}, n), letGo: make(chan struct{})}
	for range n {
		c.Go(func() {
			assert.NoError(t, c.Do(context.Background(), &turn, func(*Thread) error {
				c.began <- struct{}{}
				<-c.letGo
				return nil
			}))
		})
	}
	t.Cleanup(func() {
		close(c.letGo)
		c.Wait()
		assert.Empty(t, c.lanes)
		c.Close()
	})
	c.awaitWaiters(t, turn.Lane, n-c.width)
	return c
}

func (c *crowd) awaitWaiters(t *testing.T, key backend.Lane, n int) {
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.lanes[key] != nil && c.lanes[key].waiters.Len() == n
	}, time.Minute, time.Millisecond)
}

func TestStuckStartsHoldUpOnlyTheirLane(t *testing.T) {
	c := newCrowd(t, 2500, backend.Turn{})
	require.NoError(t, c.Do(t.Context(), &backend.Turn{Lane: backend.Lane{Helper: true}}, func(*Thread) error { return nil }))
	assert.LessOrEqual(t, len(c.began), c.width)
}

func TestLanesTakeTurns(t *testing.T) {
	q := New(stuckAfter)
	defer q.Close()
	q.width, q.running = 1, 1 // nothing runs until all are waiting
	var order []string
	var mu sync.Mutex
	var waiters []*waiter
	for _, pool := range []string{"a", "a", "a", "a", "b", "c", "b"} {
		w := &waiter{done: make(chan struct{}), job: func(*Thread) error {
			mu.Lock()
			defer mu.Unlock()
			order = append(order, pool)
			return nil
		}}
		q.enter(w, &backend.Turn{Lane: backend.Lane{Pool: pool}})
		waiters = append(waiters, w)
	}
	q.mu.Lock()
	q.running = 0
	q.dispatch()
	q.mu.Unlock()
	for _, w := range waiters {
		<-w.done
	}
	assert.Contains(t, order[:5], "c")
	assert.Equal(t, "a", order[6])
}

func TestAWaitIsReportedAndCanBeGivenUp(t *testing.T) {
	c := newCrowd(t, 10, backend.Turn{})
	ctx, cancel := context.WithCancel(t.Context())
	began := time.Now()
	var reported time.Duration
	turn := backend.Turn{Delayed: func(d time.Duration) {
		if reported += d; reported > 3*leastDelay {
			cancel()
		}
	}}
	assert.ErrorIs(t, c.Do(ctx, &turn, func(*Thread) error { panic("it was not its turn") }), context.Canceled)
	assert.LessOrEqual(t, reported, time.Since(began))
}

func TestAStuckStartMakesWayAndIsAbortedWhenGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(stuckAfter)
		defer q.Close()
		ctx, giveUp := context.WithCancel(t.Context())
		var starts sync.WaitGroup
		slow := backend.Turn{Lane: backend.Lane{Pool: "slow"}, Interval: time.Second}
		for range q.width {
			starts.Go(func() {
				assert.ErrorIs(t, q.Do(ctx, &slow, func(thread *Thread) error {
					disk, abort := context.WithCancelCause(context.Background())
					thread.OnAbort(func() { abort(io.EOF) })
					defer thread.OnAbort(nil)
					<-disk.Done()
					return context.Cause(disk)
				}), io.EOF)
			})
		}
		synctest.Wait()
		began := time.Now()
		require.NoError(t, q.Do(t.Context(), &backend.Turn{}, func(*Thread) error { return nil }))
		assert.Equal(t, stuckAfter, time.Since(began))

		var delays []time.Duration
		behind := slow
		behind.Delayed = func(d time.Duration) { delays = append(delays, d) }
		impatient, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, q.Do(impatient, &behind, func(*Thread) error { return nil }), context.DeadlineExceeded)
		assert.Equal(t, []time.Duration{time.Second, time.Second}, delays)

		giveUp()
		starts.Wait()
		assert.Empty(t, q.lanes)
	})
}
