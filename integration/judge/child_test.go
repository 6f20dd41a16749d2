package judge

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func TestChildren(t *testing.T) {
	atOnce(t, map[string]func(*testing.T){
		"one that fails beside a sibling is recycled":     failingChildIsRecycled,
		"the only one stops listening, and requests wait": onlyChildStopsListening,
		"one stops listening, and its sibling serves":     siblingTakesTheWork,
		"one stops listening, and few requests come":      oneRefusalBeginsTheCount,
		"one that drains may stop listening":              drainingChildStopsListening,
	})
}

func failingChildIsRecycled(t *testing.T) {
	s := open(t, release(t, "v1", good, ""))
	s.underLoad(func() {
		pid := s.order("/break")
		recycling := s.await(swarm.KindRecycling)
		assert.Equal(t, pid, recycling.PID)
		assert.Contains(t, recycling.Reason, "HTTP status 500")
		assert.Equal(t, pid, s.await(swarm.KindStopped).PID)
	})
	for range 10 {
		s.order("/")
	}
	assert.Len(t, s.events(func(e swarm.Event) bool { return e.Kind == swarm.KindRecycling }), 1)
}

// assertCrashesForRefusing is for a server that had its listener at the time since.
func (s *site) assertCrashesForRefusing(pid int, since time.Time) {
	crash := s.await(swarm.KindCrashed)
	assert.Equal(s.t, pid, crash.PID)
	assert.Contains(s.t, crash.Error, "refused connections for 5s")
	assert.GreaterOrEqual(s.t, crash.Time.Sub(since), 5*time.Second)
}

func onlyChildStopsListening(t *testing.T) {
	pool := release(t, "v1", good, "")
	pool.Slots = 1
	s, began := open(t, pool), time.Now()
	pid := s.order("/close")
	assert.Zero(t, s.underLoad(func() {}), "they wait for the next child")
	s.assertCrashesForRefusing(pid, began)
}

// Whether the child crashes or is first recycled for its failed work is a matter of chance.
func siblingTakesTheWork(t *testing.T) {
	s := open(t, release(t, "v1", good, ""))
	pid := s.order("/close")
	assert.Zero(t, s.underLoad(func() {
		require.Eventually(t, func() bool {
			pool := s.Status().Pools[0]
			return pool.Ready && pool.Slots[0].PID != pid && pool.Slots[1].PID != pid
		}, patience, 10*time.Millisecond)
	}))
}

// meetRefusal has one of two servers close its listener, and sends so many requests that one tries it.
func (s *site) meetRefusal() (pid int) {
	pid = s.order("/close")
	for range 4 {
		assert.NotEqual(s.t, pid, s.order("/"))
	}
	return pid
}

func oneRefusalBeginsTheCount(t *testing.T) {
	s, began := open(t, release(t, "v1", good, "")), time.Now()
	s.assertCrashesForRefusing(s.meetRefusal(), began)
}

func drainingChildStopsListening(t *testing.T) {
	pool := release(t, "v1", good, "")
	pool.DrainTimeout = patience
	s := open(t, pool)
	var work [2]swarm.Lease // one on each child
	for i := range work {
		var err error
		work[i], err = s.Acquire(s.ctx, "web")
		require.NoError(t, err)
		defer work[i].Release()
	}
	s.meetRefusal()
	stop := s.Stop("web")
	select {
	case <-work[0].Done():
	case <-work[1].Done():
	case <-time.After(7 * time.Second):
	}
	for _, lease := range work {
		lease.Release()
	}
	require.NoError(t, stop.Wait(s.ctx))
	assert.Empty(t, s.events(isCrash))
}
