//go:build unix

package journal

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// A note is about the size of a swarm's event.
type note struct {
	Sent time.Duration // since the benchmark began
	Text string
}

var filler = strings.Repeat("x", 200)

func benchBoth(b *testing.B, bench func(*testing.B, swarm.Store[note])) {
	run := func(name string, create func(testing.TB) database) {
		b.Run(name, func(b *testing.B) {
			bench(b, open[note](b, create(b)))
			b.ReportMetric(0, "ns/op") // a round's length says nothing
		})
	}
	run("SQLite", newSQLite)
	run("Postgres", newPostgres)
}

// flood has the writers append count notes, one a call, and returns how long that took.
func flood(b *testing.B, appendTo func(context.Context, ...note) (uint64, error), writers int, count int64) time.Duration {
	began := time.Now()
	var claimed atomic.Int64
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			for claimed.Add(1) <= count {
				if _, err := appendTo(b.Context(), note{Text: filler}); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	return time.Since(began)
}

// The two cases take turns, so that both meet the same load on the machine.
func BenchmarkWriters(b *testing.B) {
	benchBoth(b, func(b *testing.B, store swarm.Store[note]) {
		const aloneCount, togetherCount = 200, 6400
		flood(b, store.Append, 1, 10)
		var alone, together time.Duration
		for b.Loop() {
			alone += flood(b, store.Append, 1, aloneCount)
			together += flood(b, store.Append, 64, togetherCount)
		}
		aloneRate, togetherRate := float64(b.N)*aloneCount/alone.Seconds(), float64(b.N)*togetherCount/together.Seconds()
		b.ReportMetric(aloneRate, "appends/s-of-1")
		b.ReportMetric(togetherRate, "appends/s-of-64")
		b.ReportMetric(togetherRate/aloneRate, "64/1")
	})
}

// follow gives each note from the start of the log to receive, until stop is called.
func follow(b *testing.B, handoff *swarm.Handoff[note], receive func(swarm.Entry[note])) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var tail sync.WaitGroup
	tail.Go(func() {
		for entry, err := range handoff.Tail(ctx, 0) {
			if ctx.Err() == nil && assert.NoError(b, err) {
				receive(entry)
			}
		}
	})
	return func() {
		cancel()
		tail.Wait()
	}
}

func BenchmarkServedFromMemory(b *testing.B) {
	benchBoth(b, func(b *testing.B, store swarm.Store[note]) {
		const tails, round = 8, 10_000
		handoff := newHandoff(b, store)
		caughtUp := make(chan struct{}, tails)
		var stops []func()
		for range tails {
			stops = append(stops, follow(b, handoff, func(e swarm.Entry[note]) {
				if e.Seq%round == 0 {
					caughtUp <- struct{}{}
				}
			}))
		}
		for b.Loop() {
			flood(b, handoff.Append, 64, round)
			require.False(b, b.Failed())
			for range tails {
				<-caughtUp
			}
		}
		for _, stop := range stops {
			stop()
		}
		// What a gap or a probe fetched came from the store, though through the ring.
		stats := handoff.Stats()
		delivered := float64(stats.FromMemory + stats.FromStore)
		b.ReportMetric(100*(float64(stats.FromMemory)-tails*float64(stats.Fetched))/delivered, "%-from-memory")
		b.ReportMetric(delivered, "deliveries")
	})
}

// Both readers follow the same appends, and each delay counts from the call of
// Append, so it includes the commit.
func BenchmarkDelayToReader(b *testing.B) {
	benchBoth(b, func(b *testing.B, store swarm.Store[note]) {
		const pollInterval, appendInterval = 10 * time.Millisecond, 3 * time.Millisecond
		began, handoff := time.Now(), newHandoff(b, store)
		var committed, tailed, polled []time.Duration
		var tailedTo atomic.Uint64
		stop := follow(b, handoff, func(e swarm.Entry[note]) {
			tailed = append(tailed, time.Since(began)-e.Value.Sent)
			tailedTo.Store(e.Seq)
		})
		var poller sync.WaitGroup
		var over atomic.Bool
		poller.Go(func() {
			for tick, last := time.Tick(pollInterval), false; !last; {
				last = over.Load()
				<-tick
				entries, err := store.Read(b.Context(), uint64(len(polled)), 1000)
				assert.NoError(b, err)
				for _, e := range entries {
					polled = append(polled, time.Since(began)-e.Value.Sent)
				}
			}
		})
		for b.Loop() {
			sent := time.Since(began)
			_, err := handoff.Append(b.Context(), note{Sent: sent, Text: filler})
			assert.NoError(b, err)
			committed = append(committed, time.Since(began)-sent)
			time.Sleep(appendInterval)
		}
		over.Store(true)
		poller.Wait()
		assert.Eventually(b, func() bool { return tailedTo.Load() == uint64(b.N) }, patience, time.Millisecond)
		stop()

		percentile := func(delays []time.Duration, p int) float64 {
			slices.Sort(delays)
			return float64(delays[len(delays)*p/100].Microseconds())
		}
		b.ReportMetric(percentile(committed, 50), "commit-p50-µs")
		b.ReportMetric(percentile(tailed, 50), "tail-p50-µs")
		b.ReportMetric(percentile(tailed, 99), "tail-p99-µs")
		b.ReportMetric(percentile(polled, 50), "poll10ms-p50-µs")
		b.ReportMetric(percentile(polled, 99), "poll10ms-p99-µs")
		b.ReportMetric(percentile(polled, 50)/percentile(tailed, 50), "poll/tail")
	})
}
