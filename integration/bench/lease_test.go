package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func BenchmarkAcquireAndRelease(b *testing.B) {
	// Each slot has a lease open all along, so the balancer has work to do.
	at := func(slots int) side {
		s, stop := running(b, swarm.Pool{Name: "p", Slots: slots, Runner: idle, DrainTimeout: 1})
		b.Cleanup(stop)
		require.NoError(b, s.WaitReady(b.Context()))
		held, ctx := make([]swarm.Lease, slots), b.Context()
		return side{strconv.Itoa(slots) + "-slots", func() time.Duration {
			const times = 200_000
			start := time.Now()
			for i := range times {
				l, err := s.Acquire(ctx, "p")
				if err != nil {
					b.Fatal(err)
				}
				held[i*7%slots].Release()
				held[i*7%slots] = l
			}
			return time.Since(start) / times
		}}
	}
	compare(b, 11, at(1000), at(4))
}
