//go:build unix

package journal

import (
	"log/slog"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/postgres"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmtest"
)

// A host has a real child and a real journal on a fake clock, so that "on time"
// is exact on any machine.
type host struct {
	*swarm.Swarm
	t       *testing.T
	clock   *swarmtest.Clock
	running bool
}

func startHost(t *testing.T, d database) *host {
	h := &host{t: t, clock: swarmtest.NewClock()}
	var err error
	h.Swarm, err = swarm.New(
		swarm.Options{Journal: open[swarm.Event](t, d), Node: "a", Clock: h.clock, Logger: slog.New(slog.DiscardHandler)},
		swarm.Pool{Name: "sleeper", Runner: proc.Command{Path: "sleep", Args: []string{"1000"}}})
	require.NoError(t, err)
	t.Cleanup(func() {
		h.Kill()
		h.until("the end", func() bool { h.clock.Advance(time.Second); return !h.running })
	})
	h.until("the first start", func() bool { return h.slot().State == swarm.Ready && h.Status().Journal.Queued == 0 })
	return h
}

// until ticks until done, and leaves the clock alone.
func (h *host) until(what string, done func() bool) {
	h.t.Helper()
	require.Eventually(h.t, func() bool { h.running = h.Tick(); return done() }, patience, 5*time.Millisecond, what)
}

func (h *host) slot() swarm.SlotStatus { return h.Status().Pools[0].Slots[0] }

// crashAndRespawn kills the child, and returns once the next is ready, delay later.
func (h *host) crashAndRespawn(delay time.Duration) {
	pid := h.slot().PID
	require.Positive(h.t, pid)
	require.NoError(h.t, syscall.Kill(pid, syscall.SIGKILL))
	h.until("the crash", func() bool { return h.slot().State == swarm.InBackoff })
	h.clock.Advance(delay)
	h.until("the respawn", func() bool { return h.slot().State == swarm.Ready })
}

// inOutages runs test with a server that goes down, and with one that hangs.
func inOutages(t *testing.T, test func(t *testing.T, d database, begin, end func(testing.TB))) {
	cluster := postgres.Shared(t)
	t.Run("down", func(t *testing.T) { test(t, newPostgres(t), cluster.Crash, cluster.Start) })
	t.Run("hung", func(t *testing.T) { test(t, newPostgres(t), cluster.Freeze, cluster.Thaw) })
}

func TestOutageDelaysNoRespawnAndLosesNoEvent(t *testing.T) {
	inOutages(t, func(t *testing.T, d database, begin, end func(testing.TB)) {
		h := startHost(t, d)
		began := h.clock.Now()
		begin(t)
		for _, delay := range []time.Duration{1, 2, 4, 8} {
			h.crashAndRespawn(delay * time.Second)
		}
		h.until("a failed append", func() bool { h.clock.Advance(time.Second); return h.Status().Journal.Error != "" })
		assert.Positive(t, h.Status().Journal.Queued)

		end(t)
		h.until("the recovery", func() bool { h.clock.Advance(20 * time.Millisecond); return h.Status().Journal.Queued == 0 })
		h.Shutdown()
		h.until("the shutdown", func() bool { return !h.running })
		require.NoError(t, h.Err())

		var seen []swarm.EventID
		var starts []time.Duration
		var last swarm.Kind
		for _, e := range kept(t, open[swarm.Event](t, d)) {
			if slices.Contains(seen, e.ID) {
				continue
			}
			seen, last = append(seen, e.ID), e.Kind
			require.EqualValues(t, len(seen), e.ID.N, "out of order, or after a gap")
			assert.Equal(t, "a", e.Node)
			if e.Kind == swarm.KindStarting {
				starts = append(starts, e.Time.Sub(began))
			}
		}
		assert.Equal(t, []time.Duration{0, time.Second, 3 * time.Second, 7 * time.Second, 15 * time.Second}, starts)
		assert.Equal(t, swarm.KindShutDown, last)
	})
}

func TestOutageDelaysShutdownByFiveSeconds(t *testing.T) {
	inOutages(t, func(t *testing.T, d database, begin, _ func(testing.TB)) {
		h := startHost(t, d)
		pid := h.slot().PID
		begin(t)
		h.Shutdown()
		h.until("the child's end", func() bool { return h.slot().State == swarm.Done })
		assert.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
		h.clock.Advance(5 * time.Second)
		h.until("the shutdown", func() bool { return !h.running })
		assert.ErrorIs(t, h.Err(), swarm.ErrUnflushed)
	})
}
