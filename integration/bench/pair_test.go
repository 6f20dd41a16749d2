// Package bench measures swarm beside its peers. See docs/performance.md.
package bench

import (
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// leastBackoff restarts a child as soon as the loop can.
var leastBackoff = swarm.BackoffOptions{Base: 1, Cap: 1}

func quietSwarm(b *testing.B, pools ...swarm.Pool) *swarm.Swarm {
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.DiscardHandler)}, pools...)
	require.NoError(b, err)
	return s
}

// side is one of two things that are compared.
type side struct {
	name string
	run  func() time.Duration
}

// compare runs the two in turn, so that both meet the same machine, and reports
// their medians and the ratio of the first to the second.
func compare(b *testing.B, rounds int, sides ...side) {
	times := make([][]time.Duration, len(sides))
	for b.Loop() {
		for range rounds {
			for i, s := range sides {
				runtime.GC()
				times[i] = append(times[i], s.run())
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, s := range sides {
		b.ReportMetric(float64(median(times[i])), s.name+"-ns")
	}
	b.ReportMetric(float64(median(times[0]))/float64(median(times[1])), "ratio")
}

func median[T ~int | ~int64 | ~float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
