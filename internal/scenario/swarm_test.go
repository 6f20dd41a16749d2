package scenario

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

var quiet = slog.New(slog.DiscardHandler)

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestRunInsideSynctestOnTheSystemClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts atomic.Int32
		s, err := swarm.New(swarm.Options{Logger: quiet}, web("", 1, swarm.Func(func(context.Context) error {
			starts.Add(1)
			return errBoom
		})))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, s.Run(ctx))
		assert.EqualValues(t, 6+(3600-31)/30, starts.Load(), "at 0, 1, 3, 7, 15 and 31 s, then every 30 s")
	})
}

func TestRunStartsNothingUnderAnEndedContext(t *testing.T) {
	script := swarmtest.NewScript()
	s, err := swarm.New(swarm.Options{Logger: quiet}, web("", 1, script))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, s.Run(ctx))
	assert.Empty(t, script.Starts(0))
}

// A tick empties the wake channel, so a cancellation must be more than a wake-up.
func TestRunSeesAContextThatEndsAsATickBegins(t *testing.T) {
	for range 2000 {
		ctx, cancel := context.WithCancel(t.Context())
		s, err := swarm.New(swarm.Options{Logger: quiet, Node: "n"}, web("", 1, swarm.Func(func(ctx context.Context) error {
			cancel()
			return untilStopped(ctx)
		})))
		require.NoError(t, err)
		require.NoError(t, s.Run(ctx))
	}
}

func TestHostTicksFromItsOwnTicker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := web("v1", 2, healthy)
		p.ReadyTimeout = time.Millisecond // passes before each tick, but the report came first
		s, err := swarm.New(swarm.Options{Logger: quiet}, p)
		require.NoError(t, err)
		go func() {
			defer s.Shutdown()
			assert.NoError(t, s.WaitReady(t.Context()))
			assert.NoError(t, s.Restart("web").Wait(t.Context()))
		}()
		for s.Tick() {
			time.Sleep(time.Second)
		}
		assert.NoError(t, s.Err())
		assert.Zero(t, s.Status().Pools[0].Restarts)
	})
}

func TestIdleSwarmSetsNoTimerAndDoesNotWake(t *testing.T) {
	onRigWith(t, swarm.Options{Logger: quiet}, one(web("", 10, healthy)), func(t *testing.T, r *rig) {
		r.Restart("web")
		require.NoError(t, r.Wait(r.Verdict("web")))
		_, set := r.Clock.Next()
		assert.False(t, set)
		assert.Zero(t, testing.AllocsPerRun(10, func() { r.Tick() }))
		synctest.Wait()
		assert.Empty(t, r.Wake())
	})
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	with := func(change func(*swarm.Pool)) []swarm.Pool {
		p := web("", 1, healthy)
		change(&p)
		return one(p)
	}
	for want, pools := range map[string][]swarm.Pool{
		`duplicate pool name "web"`:         {web("", 1, healthy), web("", 1, healthy)},
		"Name is empty":                     with(func(p *swarm.Pool) { p.Name = "" }),
		"pool's Name is empty":              with(func(p *swarm.Pool) { p.Name = " \r\n" }),
		"Name has 257 bytes":                with(func(p *swarm.Pool) { p.Name = strings.Repeat("x", 257) }),
		"Name must be UTF-8":                with(func(p *swarm.Pool) { p.Name = "a\x00b" }),
		"Version must be UTF-8":             with(func(p *swarm.Pool) { p.Version = "\xff" }),
		`pool "web": Runner is nil`:         with(func(p *swarm.Pool) { p.Runner = nil }),
		"Runner is nil":                     with(func(p *swarm.Pool) { p.Runner = swarm.Func(nil) }),
		": Runner is nil":                   with(func(p *swarm.Pool) { p.Runner = (*swarmtest.Script)(nil) }),
		"Runner: boom":                      with(func(p *swarm.Pool) { p.Runner = invalidRunner{} }),
		"Slots is 100001, and the limit is": with(func(p *swarm.Pool) { p.Slots = swarm.MaxSlots + 1 }),
		"Slots is -1":                       with(func(p *swarm.Pool) { p.Slots = -1 }),
		"Policy is 9":                       with(func(p *swarm.Pool) { p.Policy = 9 }),
		"Backoff.Base is -1ns":              with(func(p *swarm.Pool) { p.Backoff.Base = -1 }),
		"Backoff.Clock is not the swarm's":  with(func(p *swarm.Pool) { p.Backoff.Clock = swarmtest.NewClock() }),
		"GiveUpAfter is -1":                 with(func(p *swarm.Pool) { p.GiveUpAfter = -1 }),
		"ReadyTimeout is -1ns":              with(func(p *swarm.Pool) { p.ReadyTimeout = -1 }),
		"StopTimeout is -1ns":               with(func(p *swarm.Pool) { p.StopTimeout = -1 }),
		"HeartbeatTimeout is -1ns":          with(func(p *swarm.Pool) { p.HeartbeatTimeout = -1 }),
		"DrainTimeout is -1ns":              with(func(p *swarm.Pool) { p.DrainTimeout = -1 }),
		"Surge is -1":                       with(func(p *swarm.Pool) { p.Surge = -1 }),
		"Settle is -1ns":                    with(func(p *swarm.Pool) { p.Settle = -1 }),
		"Attempts is -1":                    with(func(p *swarm.Pool) { p.Attempts = -1 }),
		"MaxAge is -1ns":                    with(func(p *swarm.Pool) { p.MaxAge = -1 }),
		"MaxMemory is -1":                   with(func(p *swarm.Pool) { p.MaxMemory = -1 }),
		"Critical needs GiveUpAfter":        with(func(p *swarm.Pool) { p.Critical = true }),
		"GiveUpAfter counts retries":        with(func(p *swarm.Pool) { p.Policy, p.GiveUpAfter = swarm.Never, 2 }),
		"OneForAll and RestForOne follow":   with(func(p *swarm.Pool) { p.Policy, p.OneForAll = swarm.Never, true }),
		"this Policy makes a task":          with(func(p *swarm.Pool) { p.Policy, p.MaxAge = swarm.Never, 1 }),
		"reports that Func and Nest do not": with(func(p *swarm.Pool) { p.Runner, p.MaxMemory = swarm.Func(untilStopped), 1 }),
		"HeartbeatTimeout and MaxMemory need": with(func(p *swarm.Pool) {
			p.Runner, p.HeartbeatTimeout = swarm.Nest(func(*swarm.Child) (*swarm.Swarm, error) { return nil, errBoom }), 1
		}),
		"Probation and RollBackLate are for": with(func(p *swarm.Pool) { p.Policy, p.Probation = swarm.Never, 1 }),
		"RollBackLate is set, and Probation": with(func(p *swarm.Pool) { p.RollBackLate, p.Probation = true, -1 }),
		"IdleTimeout stops a service":        with(func(p *swarm.Pool) { p.Policy, p.IdleTimeout = swarm.Never, 1 }),
		"IdleTimeout is -1ns":                with(func(p *swarm.Pool) { p.IdleTimeout = -1 }),
		"Limit needs a Name":                 with(func(p *swarm.Pool) { p.IdleTimeout, p.Limit.Pools = 1, 2 }),
		"a pool that has an IdleTimeout":     with(func(p *swarm.Pool) { p.Limit.Name = "gpu" }),
	} {
		_, err := swarm.New(swarm.Options{}, pools...)
		assert.ErrorContains(t, err, want)
	}
	_, err := swarm.New(swarm.Options{Outbox: -1})
	assert.ErrorContains(t, err, "Options.Outbox is -1")
	_, err = swarm.New(swarm.Options{Journal: (*swarm.MemoryStore[swarm.Event])(nil)})
	assert.ErrorContains(t, err, "Options.Journal is nil")
	_, err = swarm.New(swarm.Options{Clock: (*swarmtest.Clock)(nil)})
	assert.ErrorContains(t, err, "Options.Clock is nil")
	_, err = swarm.New(swarm.Options{Node: "\xff"})
	assert.ErrorContains(t, err, "Options.Node")
}

type invalidRunner struct{ swarm.Func }

func (invalidRunner) Validate() error { return errBoom }

func TestPoolMayNameTheSwarmsOwnClock(t *testing.T) {
	clock, p := swarmtest.NewClock(), web("", 1, healthy)
	p.Backoff.Clock = clock
	_, err := swarm.New(swarm.Options{Clock: clock}, p)
	assert.NoError(t, err)
}

func everyCall(s *swarm.Swarm, pool string) []*swarm.Op {
	return []*swarm.Op{
		s.Restart(pool), s.RestartSlot(pool, 0), s.Scale(pool, 2), s.Pause(pool), s.Resume(pool),
		s.Signal(pool, syscall.SIGINT), s.Remove(pool),
	}
}

func TestUnknownPoolIsNamed(t *testing.T) {
	onRig(t, nil, func(t *testing.T, r *rig) {
		for _, op := range everyCall(r.Swarm, "nope") {
			assert.ErrorIs(t, r.Wait(op), swarm.ErrUnknownPool)
			assert.ErrorContains(t, op.Err(), `"nope"`)
		}
		assert.ErrorIs(t, r.WaitReady(t.Context(), "nope"), swarm.ErrUnknownPool)
	})
}

func TestCrashLoopSlowsToTheCapAndRecoversByItself(t *testing.T) {
	script := swarmtest.NewScript(diesLater)
	onRigWith(t, swarm.Options{Logger: quiet}, one(web("", 1, script)), func(t *testing.T, r *rig) {
		r.Advance(time.Hour)
		delays := delaysOf(r.events(swarm.KindCrashed))
		assert.Equal(t, []float64{1, 2, 4, 8, 16, 30, 30}, delays[:7])
		assert.EqualValues(t, 30, delays[len(delays)-1])
		assert.Equal(t, 32*time.Second, script.Starts(0)[7].Sub(script.Starts(0)[6]))

		script.Slot(0, healthy)
		r.Advance(2 * time.Minute)
		assert.Equal(t, "ready", r.slots("web"))
		r.mark()
		script.Exit(0, errBoom)
		r.Advance(0)
		assert.Equal(t, []float64{1}, delaysOf(r.events(swarm.KindCrashed)), "a good minute ends the streak")
	})
}

func TestTenThousandthFailureWaitsTheCap(t *testing.T) {
	onRigWith(t, swarm.Options{Logger: quiet}, one(web("", 1, broken)), func(t *testing.T, r *rig) {
		r.Advance(31*time.Second + (10_000-6)*30*time.Second)
		slot := r.pool("web").Slots[0]
		assert.Equal(t, 9_999, slot.Restarts)
		assert.Equal(t, 30*time.Second, slot.NextRetry.Sub(r.Clock.Now()))
	})
}

func TestChildThatHangsInItsStartNeverEndsItsStreak(t *testing.T) {
	p := web("", 1, hanging)
	p.ReadyTimeout = 2 * time.Minute
	onRig(t, one(p), func(t *testing.T, r *rig) {
		r.Advance(7 * time.Minute)
		crashes := r.events(swarm.KindCrashed)
		assert.Equal(t, []float64{1, 2, 4}, delaysOf(crashes))
		assert.Equal(t, "not ready in time (2m0s)", crashes[0].Error)
	})
}

func TestHugeTimeoutsMeanNone(t *testing.T) {
	p := web("", 1, swarmtest.NewScript(diesLater, hanging))
	p.ReadyTimeout, p.MaxAge, p.HeartbeatTimeout, p.Backoff.Cap = math.MaxInt64, math.MaxInt64, math.MaxInt64, math.MaxInt64
	onRig(t, one(p), func(t *testing.T, r *rig) {
		r.Advance(1000 * time.Hour)
		assert.Equal(t, []string{"0s starting web/0", "3s starting web/0"}, r.story(swarm.KindStarting, swarm.KindDying))
	})
}

func TestAskingDecidesWhatAnExitMeans(t *testing.T) {
	var starts atomic.Int32
	runner := swarm.Func(func(ctx context.Context) error {
		if starts.Add(1) == 1 {
			return nil
		}
		<-ctx.Done()
		return fmt.Errorf("wrapped: %w", &swarm.ExitError{Code: 143})
	})
	onRig(t, one(web("", 1, runner)), func(t *testing.T, r *rig) {
		r.Rest()
		require.NoError(t, r.Wait(r.Scale("web", 0)))
		kinds := []swarm.Kind{swarm.KindExited, swarm.KindStopped, swarm.KindCrashed}
		assert.Equal(t, []string{"0s exited web/0", "1s stopped web/0"}, r.story(kinds...))
		assert.Equal(t, 143, r.events(kinds...)[1].ExitCode)
	})
}

type nilError struct{ inner error }

func (e *nilError) Error() string { return e.inner.Error() }
func (e *nilError) Unwrap() error { return e.inner }

func TestGoroutineThatEndsBadlyIsACrash(t *testing.T) {
	for want, f := range map[string]swarm.Func{
		"panic: oops":    func(context.Context) error { panic("oops") },
		"runtime.Goexit": func(context.Context) error { runtime.Goexit(); return nil },
		"<nil>":          func(context.Context) error { return (*nilError)(nil) },
		"canceled":       func(context.Context) error { return context.Canceled },
	} {
		onRig(t, one(web("", 1, f)), func(t *testing.T, r *rig) {
			crashes := r.events(swarm.KindCrashed)
			require.Len(t, crashes, 1)
			assert.Contains(t, crashes[0].Error, want)
			assert.Equal(t, want == "panic: oops", strings.Contains(crashes[0].Stack, "swarm_test.go"))
			assert.Equal(t, "backoff", r.slots("web"))
		})
	}
}

func TestReadyBeforeThePIDCounts(t *testing.T) {
	onRig(t, one(web("", 1, swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		c.Ready()
		c.SetPID(7)
		return untilStopped(ctx)
	}))), func(t *testing.T, r *rig) {
		r.Rest()
		assert.Equal(t, "ready", r.slots("web"))
		assert.Equal(t, 7, r.pool("web").Slots[0].PID)
	})
}

func TestLateReportsOfAnEarlierChildAreIgnored(t *testing.T) {
	script := swarmtest.NewScript(hanging)
	onRig(t, one(web("", 1, script)), func(t *testing.T, r *rig) {
		earlier := script.Live()[0]
		script.Exit(0, errBoom)
		r.Advance(time.Second)
		r.mark()
		earlier.Ready()
		earlier.SetPID(7)
		earlier.Died(errBoom)
		earlier.Warn(errBoom)
		r.Advance(0)
		assert.Equal(t, "starting", r.slots("web"))
		assert.Empty(t, r.story())
	})
}

func TestDeathEndsReadinessAtOnceAndTheSlotWaitsForTheCleanUp(t *testing.T) {
	script := swarmtest.NewScript(stubborn, healthy)
	onRig(t, one(web("", 1, script)), func(t *testing.T, r *rig) {
		r.mark()
		script.Live()[0].Died(&swarm.ExitError{Code: 3})
		r.Advance(0)
		assert.False(t, r.Status().Ready)
		r.Rest()
		assert.Equal(t, []string{
			"0s dying web/0", "30s killed web/0", "30s crashed web/0", "31s starting web/0", "31s ready web/0",
		}, r.story())
		assert.Equal(t, 3, r.events(swarm.KindCrashed)[0].ExitCode)
	})
}

func TestExtendMovesTheDeadlinesOfStartAndStop(t *testing.T) {
	script := swarmtest.NewScript(swarmtest.Behavior{ReadyAfter: swarmtest.Never, StopAfter: swarmtest.Never})
	onRig(t, one(web("", 1, script)), func(t *testing.T, r *rig) {
		c := script.Live()[0]
		c.SetStatus("loading")
		c.Extend(time.Minute)
		c.Extend(time.Second) // never shortens
		r.Advance(time.Minute)
		c.Extend(time.Minute)
		r.Advance(time.Minute)
		assert.Equal(t, []string{"1m0s dying web/0", "2m0s killed web/0"}, r.story(swarm.KindDying, swarm.KindKilled))
		assert.Equal(t, "not ready in time (1m0s); its last status: loading", r.events(swarm.KindCrashed)[0].Error)
	})
}

func TestScale(t *testing.T) {
	onRig(t, one(web("", 2, swarmtest.Behavior{ReadyAfter: time.Second, StopAfter: time.Second})), func(t *testing.T, r *rig) {
		require.NoError(t, r.Wait(r.Scale("web", 3)))
		assert.Equal(t, "ready ready ready", r.slots("web"))

		down := r.Scale("web", 0)
		r.Advance(0)
		assert.Equal(t, "stopping stopping stopping", r.slots("web"))
		r.mark()
		require.NoError(t, r.Wait(r.Scale("web", 1)))
		assert.ErrorIs(t, down.Err(), swarm.ErrSuperseded)
		assert.Equal(t, []string{"1s starting web/0"}, r.story(swarm.KindStarting), "after the slot's last child")

		first := r.Scale("web", 5)
		require.NoError(t, r.Wait(r.Scale("web", 0)))
		assert.ErrorIs(t, first.Err(), swarm.ErrSuperseded)
		assert.Empty(t, r.slots("web"))
		assert.ErrorContains(t, r.Scale("web", swarm.MaxSlots+1).Err(), "the limit is 100000")
	})
}

func TestScaleFailsWhenANewSlotCannotStart(t *testing.T) {
	onRig(t, one(web("", 1, swarmtest.NewScript().Slot(1, broken))), func(t *testing.T, r *rig) {
		assert.EqualError(t, r.Wait(r.Scale("web", 2)), `swarm: pool "web": slot 1 failed on attempt 3: boom`)
		assert.Equal(t, "ready backoff", r.slots("web"))

		r.Scale("web", 1)
		r.mark()
		r.Scale("web", 2)
		r.Advance(0)
		assert.Equal(t, []float64{1}, delaysOf(r.events(swarm.KindCrashed)), "a retired slot's streak is forgotten")
	})
}

func TestScaleWaitsForTheSlotsThatHaveNeverBeenReady(t *testing.T) {
	for _, giveUpAfter := range []int{0, 3} {
		p := web("", 1, swarmtest.NewScript().Slot(1, broken))
		p.GiveUpAfter = giveUpAfter
		onRig(t, one(p), func(t *testing.T, r *rig) {
			require.ErrorIs(t, r.Wait(r.Scale("web", 3)), errBoom)
			for _, slots := range []int{3, 4, 2} {
				err := r.Wait(r.Scale("web", slots))
				assert.ErrorIs(t, err, errBoom, "to %d slots", slots)
				assert.ErrorContains(t, err, "slot 1 ")
				assert.Equal(t, giveUpAfter > 0, errors.Is(err, swarm.ErrGaveUp))
			}
			assert.NoError(t, r.Wait(r.Scale("web", 1)))
		})
	}

	mended := swarmtest.NewScript().Slot(1, broken, broken, broken, broken, healthy)
	onRig(t, one(web("", 2, mended)), func(t *testing.T, r *rig) {
		require.ErrorIs(t, r.Wait(r.Scale("web", 2)), errBoom)
		require.ErrorIs(t, r.Wait(r.Scale("web", 2)), errBoom)
		require.NoError(t, r.Wait(r.Scale("web", 2)))
		assert.Equal(t, "ready ready", r.slots("web"))
	})
}

func TestScaleDoesNotAnswerForOldSlots(t *testing.T) {
	for _, giveUpAfter := range []int{0, 5} {
		p := web("v1", 2, swarmtest.NewScript().Slot(0, diesLater, broken).Slot(1, diesLater, broken))
		p.GiveUpAfter = giveUpAfter
		onRig(t, one(p), func(t *testing.T, r *rig) {
			r.Advance(2 * time.Second)
			require.ErrorIs(t, r.Wait(r.Update(p)), errBoom, "a reconcile loop asks about them")
			r.Advance(time.Hour)
			assert.NoError(t, r.Wait(r.Scale("web", 4)))
			assert.NoError(t, r.Wait(r.Scale("web", 3)))
		})
	}
}

func TestScaleFailsWithATaskThatOutlastsResetAfter(t *testing.T) {
	p := web("", 1, swarmtest.NewScript(succeeds).Slot(1, swarmtest.Behavior{ExitAfter: 2 * time.Minute, Err: errBoom}))
	p.Policy = swarm.UntilSuccess
	onRig(t, one(p), func(t *testing.T, r *rig) {
		op := r.Scale("web", 2)
		r.Advance(7 * time.Minute)
		assert.EqualError(t, op.Err(), `swarm: pool "web": slot 1 failed on attempt 3: boom`)
	})
}

func TestManySlotsGetDenseIndexes(t *testing.T) {
	const slots = 4200 // past one word of full words
	onRigWith(t, swarm.Options{Logger: quiet}, one(web("", slots, swarm.Func(untilStopped))), func(t *testing.T, r *rig) {
		require.NoError(t, r.Wait(r.Scale("web", 70)))
		require.NoError(t, r.Wait(r.Scale("web", slots)))
		for n, s := range r.pool("web").Slots {
			require.Equal(t, n, s.Index)
		}
	})
}

func TestRemove(t *testing.T) {
	onRig(t, one(web("v1", 2, slowStop)), func(t *testing.T, r *rig) {
		restart, first, second := r.Restart("web"), r.Remove("web"), r.Remove("web")
		assert.ErrorIs(t, r.Wait(r.Scale("web", 1)), swarm.ErrUnknownPool)
		assert.ErrorIs(t, restart.Err(), swarm.ErrSuperseded)
		assert.True(t, r.pool("web").Removing)
		require.NoError(t, errors.Join(r.Wait(first), r.Wait(second)))
		assert.Equal(t, 2*time.Second, r.elapsed())
		assert.Empty(t, r.Status().Pools)
		assert.True(t, r.Status().Ready)
	})
}

func TestUpdateBringsBackAPoolThatIsBeingRemoved(t *testing.T) {
	onRig(t, one(web("v1", 2, slowStop)), func(t *testing.T, r *rig) {
		remove := r.Remove("web")
		require.NoError(t, r.Wait(r.Update(web("v1", 0, healthy))))
		assert.ErrorIs(t, remove.Err(), swarm.ErrSuperseded)
		assert.Equal(t, "ready:v1", r.slots("web"))
		assert.Equal(t, 3*time.Second, r.elapsed())
	})
}

func TestPausedPoolStartsNothing(t *testing.T) {
	script := swarmtest.NewScript()
	p := web("", 3, script)
	p.MaxAge, p.StopFirst = time.Minute, true
	onRig(t, one(p), func(t *testing.T, r *rig) {
		require.NoError(t, r.Wait(r.Pause("web")))
		r.mark()
		script.Exit(0, errBoom)
		r.Advance(time.Hour)
		restart := r.Restart("web")
		r.Advance(time.Hour)
		assert.Empty(t, r.story(swarm.KindStarting, swarm.KindStopping))
		assert.Equal(t, "waiting ready ready", r.slots("web"))
		assert.Contains(t, r.pool("web").Reason, "slot 0 is paused")

		r.Resume("web")
		require.NoError(t, r.Wait(restart))
		assert.Equal(t, "ready ready ready", r.slots("web"))
	})
}

func TestSignalReachesAStartingChildOnceItIsReady(t *testing.T) {
	script := swarmtest.NewScript().Slot(1, slowStart)
	onRig(t, one(web("", 2, script)), func(t *testing.T, r *rig) {
		ready, starting := script.Live()[0].Signals(), script.Live()[1].Signals()
		r.Signal("web", syscall.SIGINT)
		require.NoError(t, r.Wait(r.Signal("web", syscall.SIGINT)))
		assert.Len(t, ready, 2)
		assert.Empty(t, starting)
		r.Rest()
		assert.Equal(t, syscall.SIGINT, <-starting)
		assert.Empty(t, starting)

		for range 100 { // nobody reads, and nothing blocks
			require.NoError(t, r.Wait(r.Signal("web", syscall.SIGINT)))
		}
		assert.ErrorContains(t, r.Signal("web", nil).Err(), "signal is nil")
	})
}

func TestWaitReadySaysWhoIsNotAndWhy(t *testing.T) {
	pools := []swarm.Pool{
		{Name: "db", Slots: 2, Runner: swarmtest.NewScript().Slot(1, broken)},
		{Name: "app", Runner: healthy, Needs: []string{"db"}},
		{Name: "cache", Runner: healthy},
	}
	onRig(t, pools, func(t *testing.T, r *rig) {
		require.NoError(t, r.WaitReady(t.Context(), "cache"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := r.WaitReady(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, errBoom)
		assert.EqualError(t, err, "swarm: not ready: context deadline exceeded: "+
			`pool "db": 1 of 2 slots ready; slot 1 is in backoff; last exit: boom`+"\n"+
			`pool "app": 0 of 1 slots ready; slot 0 is waiting for pool "db"`)
	})
}

func TestWaitReadySeesTheCallsBeforeIt(t *testing.T) {
	onRig(t, nil, func(t *testing.T, r *rig) {
		result := make(chan error, 1)
		r.Update(web("", 1, slowStart))
		go func() { result <- r.WaitReady(t.Context(), "web") }()
		r.Advance(2*time.Second - 1)
		assert.Empty(t, result)
		r.Advance(1)
		assert.NoError(t, <-result)

		r.Scale("web", 2)
		go func() { result <- r.WaitReady(t.Context()) }()
		r.Advance(0)
		r.Shutdown()
		r.Advance(0)
		assert.ErrorIs(t, <-result, swarm.ErrShutdown)
	})
}

func TestWaitReadyFollowsEachOfItsPools(t *testing.T) {
	pools := []swarm.Pool{
		{Name: "slow", Runner: swarmtest.Behavior{ReadyAfter: 10 * time.Second}},
		{Name: "doomed", Runner: swarmtest.Behavior{ExitAfter: 20 * time.Second, Err: errBoom}, GiveUpAfter: 1},
		{Name: "spare", Runner: healthy},
		{Name: "quick", Runner: slowStart},
		{Name: "stuck", Runner: hanging, ReadyTimeout: time.Hour},
	}
	onRig(t, pools, func(t *testing.T, r *rig) {
		wait := func(names ...string) chan error {
			result := make(chan error, 1)
			go func() { result <- r.WaitReady(t.Context(), names...) }()
			return result
		}
		both, removed, failed := wait("slow", "quick"), wait("spare", "stuck"), wait("doomed", "stuck")
		r.Advance(10*time.Second - 1)
		assert.Empty(t, both)
		r.Advance(1)
		require.Len(t, both, 1)
		assert.NoError(t, <-both)

		assert.Empty(t, removed)
		r.Remove("spare")
		r.Advance(0)
		require.Len(t, removed, 1)
		assert.ErrorIs(t, <-removed, swarm.ErrUnknownPool)

		assert.Empty(t, failed)
		r.Advance(10 * time.Second)
		require.Len(t, failed, 1)
		assert.ErrorIs(t, <-failed, swarm.ErrGaveUp)
	})
}

// Real goroutines on the real clock, for the race detector.
func TestEveryMethodIsSafeFromAnywhereAtAnyTime(t *testing.T) {
	var s *swarm.Swarm
	var hosts sync.WaitGroup
	p := web("", 3, swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		c.Ready()
		c.Heartbeat()
		_ = s.Status().String()
		s.Tick()
		return untilStopped(ctx)
	}))
	p.Settle = time.Microsecond
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))}, p)
	require.NoError(t, err)
	use := func() {
		for _, op := range append(everyCall(s, "web"), s.Update(p)) {
			<-op.Done()
		}
		_ = s.WaitReady(t.Context())
	}
	for range 2 {
		hosts.Go(func() { assert.NoError(t, s.Run(t.Context())) })
		hosts.Go(func() {
			for _, err := range s.Events(t.Context(), swarm.Oldest) {
				assert.NoError(t, err)
			}
		})
		hosts.Go(func() {
			for range 20 {
				use()
			}
			s.Shutdown()
			s.Kill()
			use()
		})
	}
	hosts.Wait()

	use()
	assert.False(t, s.Tick())
	assert.NoError(t, s.Run(t.Context()))
	assert.ErrorIs(t, s.Restart("web").Err(), swarm.ErrShutdown)
}
