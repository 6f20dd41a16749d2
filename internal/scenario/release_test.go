package scenario

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

// command is a runner that offers a copy and a fingerprint. Its one argument says how it behaves.
type command struct{ args []string }

func (c command) Clone() swarm.Runner { return command{slices.Clone(c.args)} }

func (c command) Fingerprint() string { return "secret " + c.args[0] }

func (c command) Run(ctx context.Context, child *swarm.Child) error {
	return map[string]swarmtest.Behavior{
		"healthy": healthy, "broken": broken, "dies later": diesLater,
	}[c.args[0]].Run(ctx, child)
}

func running(arg string) command { return command{[]string{arg}} }

func TestSwarmKeepsACopyOfTheRunner(t *testing.T) {
	for _, asPointer := range []bool{false, true} {
		c := running("healthy")
		p := web("v1", 1, c)
		if p.StopFirst = true; asPointer {
			p.Runner = &c
		}
		onRig(t, one(p), func(t *testing.T, r *rig) {
			c.args[0], p.Version = "broken", "v2"
			assert.ErrorContains(t, r.Wait(r.Update(p)), "rolled back")
			assert.Equal(t, "ready:v1", r.slots("web"))
		})
	}
}

// wrapper gets Clone and Fingerprint from what it embeds.
type wrapper struct {
	command
	runs *int
}

func (w wrapper) Run(ctx context.Context, c *swarm.Child) error {
	*w.runs++
	return w.command.Run(ctx, c)
}

func TestRunnerThatEmbedsAnotherIsNotReplacedByItsCopy(t *testing.T) {
	runs := 0
	onRig(t, one(web("v1", 1, wrapper{running("healthy"), &runs})), func(t *testing.T, _ *rig) {
		assert.Equal(t, 1, runs)
	})
}

func TestSameVersionWithAnotherFingerprintChangesNothing(t *testing.T) {
	onRig(t, one(web("v1", 1, running("healthy"))), func(t *testing.T, r *rig) {
		r.mark()
		for _, runner := range []swarm.Runner{running("broken"), healthy} {
			assert.EqualError(t, r.Wait(r.Update(web("v1", 3, runner))),
				`swarm: pool "web": version "v1" is in use, and this Update has another Runner; give it a Version of its own`)
		}
		assert.NoError(t, r.Wait(r.Update(web("v1", 1, running("healthy")))))
		assert.Equal(t, []string{"0s refused web"}, r.story())
	})
}

func TestSameVersionWithAnotherFuncHoldsFromTheNextStart(t *testing.T) {
	onRig(t, one(web("v1", 1, swarm.Func(untilStopped))), func(t *testing.T, r *rig) {
		script := swarmtest.NewScript(swarmtest.Behavior{Heartbeat: time.Second})
		p := web("v1", 1, script)
		p.HeartbeatTimeout = 5 * time.Second
		require.NoError(t, r.Wait(r.Update(p)))
		r.Advance(time.Minute)
		assert.Empty(t, script.Live(), "the Func runs on, and is asked for no heartbeat")
		require.NoError(t, r.Wait(r.Restart("web")))
		assert.Len(t, script.Live(), 1)
	})
}

func TestReleaseWithNoVersionIsRefusedByItsFingerprint(t *testing.T) {
	onRig(t, one(web("", 1, running("healthy"))), func(t *testing.T, r *rig) {
		bad := web("", 1, running("dies later"))
		for range 2 {
			require.NoError(t, r.Wait(r.Update(bad)))
			var failure *swarm.RolloutError
			require.ErrorAs(t, r.Wait(r.Verdict("web")), &failure)
			assert.Equal(t, swarm.RolloutError{Pool: "web", Attempts: 3, Err: failure.Err, Probation: true, RolledBack: true}, *failure)
		}
		err := r.Wait(r.Update(bad))
		assert.ErrorContains(t, err, "this runner has failed 2 times, and is refused for")

		shown, jsonErr := json.Marshal([]any{r.Status(), r.events(), err.Error()})
		require.NoError(t, jsonErr)
		assert.NotContains(t, string(shown), "secret")

		r.mark()
		require.NoError(t, r.Wait(r.Update(web("", 1, running("healthy")))))
		assert.Len(t, r.events(swarm.KindStarting), 1, "with no Version, an Update always rolls")
	})
}

// flaky has one fingerprint however it behaves, as a program that is replaced in place does.
type flaky struct{ *swarmtest.Script }

func (flaky) Fingerprint() string { return "same" }

func TestFingerprintThatTheGoodReleaseHasTooIsNotRefused(t *testing.T) {
	onRig(t, one(web("", 1, flaky{swarmtest.NewScript()})), func(t *testing.T, r *rig) {
		for range 3 {
			require.ErrorIs(t, r.Wait(r.Update(web("", 1, flaky{swarmtest.NewScript(broken)}))), errBoom)
		}
		assert.NoError(t, r.Wait(r.Update(web("", 1, flaky{swarmtest.NewScript()}))))
	})
}

func TestStatusKeepsTheOutcomeOfARollout(t *testing.T) {
	old := swarmtest.NewScript(healthy, broken)
	onRig(t, one(web("v1", 2, old)), func(t *testing.T, r *rig) {
		assert.Nil(t, r.pool("web").LastRollout)
		require.Error(t, r.Wait(r.Update(web("v2", 0, swarmtest.NewScript().Slot(1, broken)))))
		failedAt := r.Clock.Now()
		r.Advance(time.Hour)
		p := r.pool("web")
		assert.Equal(t, &swarm.RolloutOutcome{
			Result: swarm.KindRollbackFailed, Time: failedAt, Generation: 2, Version: "v2",
			Error: "slot 1 failed on attempt 3: boom; the rollback failed too: slot 0 failed on attempt 3: boom",
		}, p.LastRollout)
		assert.Equal(t, 1, p.Outdated)

		p.Slots = nil
		assert.Equal(t, []swarm.PoolStatus{p}, r.Summary().Pools)

		require.NoError(t, r.Wait(r.Update(web("v3", 0, healthy))))
		p = r.pool("web")
		assert.Equal(t, &swarm.RolloutOutcome{Result: swarm.KindRolloutDone, Time: r.Clock.Now(), Generation: 3, Version: "v3"}, p.LastRollout)
		assert.Equal(t, &swarm.ProbationStatus{}, p.Probation)
		assert.Zero(t, p.Outdated)
	})
}

func TestReasonLeavesOutAnExitThatTheSlotHasGotOver(t *testing.T) {
	p := web("v1", 1, swarmtest.NewScript(broken, healthy, slowStart))
	p.StopFirst = true
	onRig(t, one(p), func(t *testing.T, r *rig) {
		assert.Contains(t, r.pool("web").Reason, "last exit: boom")
		r.Rest()
		r.Restart("web")
		r.Advance(time.Second)
		assert.Equal(t, "0 of 1 slots ready; slot 0 is starting", r.pool("web").Reason)
	})
}

func TestAbandonedChildKeepsItsIndexAndItsSlotAcrossARemoval(t *testing.T) {
	for _, stopFirst := range []bool{false, true} {
		onRig(t, nil, func(t *testing.T, r *rig) {
			release := make(chan struct{})
			p := web("v1", 1, swarm.Func(func(context.Context) error { <-release; return nil }))
			p.StopFirst = stopFirst
			require.NoError(t, r.Wait(r.Update(p)))
			require.NoError(t, r.Wait(r.Remove("web")))

			op := r.Update(web("v2", 1, healthy))
			r.Advance(time.Minute)
			if stopFirst {
				assert.Contains(t, r.pool("web").Reason, "slot 0 is waiting for abandoned child 1 to end")
			} else {
				assert.Equal(t, 1, r.pool("web").Slots[0].Index)
			}
			close(release)
			require.NoError(t, r.Wait(op))
			require.NoError(t, r.Wait(r.Scale("web", 2)))
			slots := r.pool("web").Slots
			assert.ElementsMatch(t, []int{0, 1}, []int{slots[0].Index, slots[1].Index})
		})
	}
}

func TestChildReadsTheStopTimeoutThatHolds(t *testing.T) {
	script := swarmtest.NewScript(stubborn)
	p := web("v1", 1, script)
	onRig(t, one(p), func(t *testing.T, r *rig) {
		c := script.Live()[0]
		assert.Equal(t, []time.Duration{30 * time.Second, 30 * time.Second}, []time.Duration{c.ReadyTimeout(), c.StopTimeout()})
		p.StopTimeout = time.Second
		r.Update(p)
		r.Remove("web")
		r.Advance(0)
		assert.Equal(t, time.Second, c.StopTimeout())
	})
}
