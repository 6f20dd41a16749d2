package bench

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/swarm/swarm"
)

// BenchmarkWaitReadyForEachPool has a caller wait for each pool, while the pools
// become ready one at a time. It reports the time for one pool.
func BenchmarkWaitReadyForEachPool(b *testing.B) {
	with := func(n int) side {
		return side{strconv.Itoa(n) + "-pools", func() time.Duration {
			pools, turns := make([]swarm.Pool, n), make([]chan struct{}, n+1)
			for i := range turns {
				turns[i] = make(chan struct{})
			}
			for i := range pools {
				pools[i] = swarm.Pool{Name: strconv.Itoa(i), Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
					<-turns[i]
					c.Ready()
					<-ctx.Done()
					return nil
				})}
			}
			s := quietSwarm(b, pools...)
			var wg sync.WaitGroup
			defer wg.Wait()
			defer s.Shutdown()
			wg.Go(func() { assert.NoError(b, s.Run(b.Context())) })
			for i, p := range pools {
				wg.Go(func() {
					assert.NoError(b, s.WaitReady(b.Context(), p.Name))
					close(turns[i+1])
				})
			}
			start := time.Now()
			close(turns[0])
			<-turns[n]
			return time.Since(start) / time.Duration(n)
		}}
	}
	compare(b, 11, with(2000), with(200))
}
