package bench

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// Each of these does ten times the work on one side, so the ratio should be about 10.

func byPools(b *testing.B, work func(n int) time.Duration) {
	compare(b, 7,
		side{"10000-pools", func() time.Duration { return work(10_000) }},
		side{"1000-pools", func() time.Duration { return work(1000) }})
}

var idle = swarm.Func(func(ctx context.Context) error { <-ctx.Done(); return nil })

// link is the nth pool of a chain, which needs the one before it.
func link(n int) swarm.Pool {
	p := swarm.Pool{Name: strconv.Itoa(n), Runner: idle, Settle: 1}
	if n > 0 {
		p.Needs = []string{strconv.Itoa(n - 1)}
	}
	return p
}

// running returns a swarm that runs until stop, which waits for it.
func running(b *testing.B, pools ...swarm.Pool) (s *swarm.Swarm, stop func()) {
	s = quietSwarm(b, pools...)
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(b, s.Run(b.Context())) })
	return s, func() { s.Shutdown(); wg.Wait() }
}

func BenchmarkChainBuiltByUpdate(b *testing.B) {
	byPools(b, func(n int) time.Duration {
		start := time.Now()
		s, stop := running(b)
		for i := range n {
			require.NoError(b, s.Update(link(i)).Wait(b.Context()))
		}
		stop()
		return time.Since(start)
	})
}

// The pools are there first, and are then linked from both ends toward the middle.
func BenchmarkChainLinkedInPlace(b *testing.B) {
	byPools(b, func(n int) time.Duration {
		pools := make([]swarm.Pool, n)
		for i := range pools {
			pools[i] = link(i)
			pools[i].Version, pools[i].Needs = "v1", nil
		}
		s, stop := running(b, pools...)
		defer stop()
		start := time.Now()
		for _, first := range []int{1, 2} {
			for i := first; i < n; i += 2 {
				p := link(i)
				p.Version = "v1"
				require.NoError(b, s.Update(p).Wait(b.Context()))
			}
		}
		return time.Since(start)
	})
}

func BenchmarkChainWhoseRootGivesUp(b *testing.B) {
	byPools(b, func(n int) time.Duration {
		pools := make([]swarm.Pool, n)
		for i := range pools {
			pools[i] = link(i)
		}
		pools[0].GiveUpAfter, pools[0].Runner = 1, swarm.RunnerFunc(func(context.Context, *swarm.Child) error { return errCrash })
		start := time.Now()
		s, stop := running(b, pools...)
		for _, p := range pools {
			require.ErrorIs(b, s.WaitReady(b.Context(), p.Name), swarm.ErrGaveUp)
		}
		s.Status()
		stop()
		return time.Since(start)
	})
}

// All pools need one, and end one after another.
func BenchmarkManyPoolsThatNeedOne(b *testing.B) {
	byPools(b, func(n int) time.Duration {
		pools, turns := []swarm.Pool{link(0)}, make([]chan struct{}, n+1)
		for i := range turns {
			turns[i] = make(chan struct{})
		}
		for i := range n {
			pools = append(pools, swarm.Pool{Name: "d" + strconv.Itoa(i), Needs: []string{"0"}, Runner: swarm.Func(func(ctx context.Context) error {
				<-ctx.Done()
				<-turns[i]
				return nil
			})})
		}
		start := time.Now()
		s := quietSwarm(b, pools...)
		for s.Tick() && !s.Summary().Ready {
			<-s.Wake()
		}
		s.Shutdown()
		s.Tick()
		for i := range n {
			close(turns[i])
			<-s.Wake()
			s.Tick()
		}
		require.NoError(b, s.Run(b.Context()))
		return time.Since(start)
	})
}

// Half of the callers wait for one pool that lags, and half for all.
func BenchmarkWaitReadyBesideAddAndRemove(b *testing.B) {
	byPools(b, func(n int) time.Duration {
		release := make(chan struct{})
		s, stop := running(b, swarm.Pool{Name: "slow", ReadyTimeout: time.Hour, Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
			<-release
			return idle.Run(ctx, c)
		})})
		defer stop()
		start := time.Now()
		var callers sync.WaitGroup
		for i := range n {
			callers.Go(func() { assert.NoError(b, s.WaitReady(b.Context(), []string{"slow"}[:i%2]...)) })
		}
		for range n {
			require.NoError(b, s.Update(link(0)).Wait(b.Context()))
			require.NoError(b, s.Remove("0").Wait(b.Context()))
		}
		close(release)
		callers.Wait()
		return time.Since(start)
	})
}

// All pools of one Limit are wanted at once, and take their turns.
func BenchmarkLimitThatAllPoolsWant(b *testing.B) {
	work := func(n int) time.Duration {
		pools := make([]swarm.Pool, n)
		for i := range pools {
			pools[i] = swarm.Pool{Name: strconv.Itoa(i), Runner: idle, IdleTimeout: time.Hour, Limit: swarm.Limit{Name: "gpu", Pools: 4}}
		}
		s, stop := running(b, pools...)
		defer stop()
		start := time.Now()
		var callers sync.WaitGroup
		for _, p := range pools {
			callers.Go(func() {
				if lease, err := s.Acquire(b.Context(), p.Name); assert.NoError(b, err) {
					lease.Release()
				}
			})
		}
		callers.Wait()
		return time.Since(start)
	}
	compare(b, 11,
		side{"2000-pools", func() time.Duration { return work(2000) }},
		side{"200-pools", func() time.Duration { return work(200) }})
}
