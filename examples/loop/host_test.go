package main

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

// start runs a host on its own goroutine and on the Sim's clock. The channel
// receives the result of its run.
func start(ctx context.Context, t *testing.T, sim *swarmtest.Sim, messages int, deliver func(int) error) (*host, <-chan error) {
	h, err := newHost(swarm.Options{Clock: sim.Clock, Logger: slog.New(slog.DiscardHandler)}, messages, deliver)
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- h.run(ctx) }()
	return h, result
}

func slowly(int) error {
	time.Sleep(700 * time.Millisecond) // fake, as all time is in swarmtest.Test
	return nil
}

func TestAnHourOfOutageLosesNothing(t *testing.T) {
	swarmtest.Test(t, func(t *testing.T, sim *swarmtest.Sim) {
		var up atomic.Bool
		delivered := make(chan int, 10)
		h, result := start(t.Context(), t, sim, 3, func(message int) error {
			if !up.Load() {
				return errors.New("connection refused")
			}
			delivered <- message
			return nil
		})

		sim.Advance(time.Hour)
		var delays []float64
		for _, e := range sim.Events(h.swarm) {
			if e.Kind == swarm.KindCrashed {
				delays = append(delays, e.Delay.Seconds())
			}
		}
		require.Len(t, delays, 124) // five in the first 31 s, and then two a minute
		assert.Equal(t, []float64{1, 2, 4, 8, 16, 30, 30}, delays[:7])

		up.Store(true)
		sim.Advance(31 * time.Second)
		require.Len(t, result, 1, "the host has finished")
		require.NoError(t, <-result)
		require.Len(t, delivered, 3)
		assert.ElementsMatch(t, []int{0, 1, 2}, []int{<-delivered, <-delivered, <-delivered})
	})
}

func TestThePoolFollowsTheBacklog(t *testing.T) {
	swarmtest.Test(t, func(t *testing.T, sim *swarmtest.Sim) {
		h, result := start(t.Context(), t, sim, 100, slowly)
		sim.Advance(time.Minute)
		require.Len(t, result, 1, "the host has finished")
		require.NoError(t, <-result)

		var sizes []int
		for _, e := range sim.Events(h.swarm) {
			if e.Kind == swarm.KindScaled {
				sizes = append(sizes, e.Count)
			}
		}
		assert.Equal(t, []int{4, 3, 2, 1}, sizes)
		assert.Zero(t, h.backlog)
	})
}

func TestAnInterruptFinishesTheMessageInHand(t *testing.T) {
	swarmtest.Test(t, func(t *testing.T, sim *swarmtest.Sim) {
		ctx, interrupt := context.WithCancel(t.Context())
		h, result := start(ctx, t, sim, 5, slowly)
		sim.Advance(100 * time.Millisecond)
		interrupt()
		sim.Advance(time.Second)
		require.Len(t, result, 1, "the host has finished")
		require.NoError(t, <-result)
		assert.Equal(t, 4, h.backlog)
	})
}
