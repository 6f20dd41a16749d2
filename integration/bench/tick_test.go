package bench

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// fleet is a swarm of ready goroutines, whose slot 0 crashes on request.
type fleet struct {
	*swarm.Swarm
	crash, started chan struct{}
}

func newFleet(b *testing.B, slots int) *fleet {
	f := &fleet{crash: make(chan struct{}), started: make(chan struct{}, 1)}
	f.Swarm = quietSwarm(b, swarm.Pool{
		Name: "p", Slots: slots, Backoff: leastBackoff,
		Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
			c.Ready()
			var crash chan struct{}
			if c.Slot() == 0 {
				crash = f.crash
				f.started <- struct{}{}
			}
			select {
			case <-crash:
				return errCrash
			case <-ctx.Done():
				return nil
			}
		}),
	})
	for f.Tick() && !f.Status().Ready {
		<-f.Wake()
	}
	<-f.started
	b.Cleanup(func() {
		f.Shutdown()
		require.NoError(b, f.Run(context.Background()))
	})
	return f
}

func bySize(b *testing.B, work func(*fleet)) (large *fleet) {
	const times = 20_000
	at := func(name string, f *fleet) side {
		return side{name, func() time.Duration {
			start := time.Now()
			for range times {
				work(f)
			}
			return time.Since(start) / times
		}}
	}
	large = newFleet(b, swarm.MaxSlots)
	compare(b, 11, at("100000-slots", large), at("10-slots", newFleet(b, 10)))
	return large
}

func BenchmarkIdleTick(b *testing.B) {
	f := bySize(b, func(f *fleet) { f.Tick() })
	b.ReportMetric(testing.AllocsPerRun(1000, func() { f.Tick() }), "allocs/tick")
	wakes := 0
	for end := time.After(time.Second); end != nil; {
		select {
		case <-f.Wake():
			wakes++
			f.Tick()
		case <-end:
			end = nil
		}
	}
	b.ReportMetric(float64(wakes), "wakes/s")
}

func BenchmarkOneCrash(b *testing.B) {
	bySize(b, func(f *fleet) {
		f.crash <- struct{}{}
		for {
			select {
			case <-f.Wake():
				f.Tick()
			case <-f.started:
				return
			}
		}
	})
}
