package scenario

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

// shutDown returns the swarm's error once it has shut down.
func (r *rig) shutDown() error {
	r.t.Helper()
	r.Shutdown()
	r.Rest()
	require.False(r.t, r.Tick())
	return r.Err()
}

func TestShutdownStopsAllChildrenAtOnce(t *testing.T) {
	onRig(t, one(web("", 100, slowStop)), func(t *testing.T, r *rig) {
		require.NoError(t, r.shutDown())
		assert.Equal(t, 2*time.Second, r.elapsed())
		assert.Len(t, r.events(swarm.KindStopped), 100)
	})
}

func TestShutdownWhileStartingOrInBackoffStartsNothingMore(t *testing.T) {
	script := swarmtest.NewScript().Slot(0, hanging).Slot(1, broken).Slot(2, swarmtest.Behavior{StopAfter: 9 * time.Second})
	onRig(t, one(web("", 3, script)), func(t *testing.T, r *rig) {
		r.mark()
		require.NoError(t, r.shutDown())
		assert.Equal(t, []string{
			"0s shutting_down", "0s stopping web/0", "0s stopping web/2", "0s stopped web/0", "9s stopped web/2", "9s shut_down",
		}, r.story())
		assert.Equal(t, "done done done", r.slots("web"))
	})
}

func TestShutdownEndsEveryOp(t *testing.T) {
	old, next := swarmtest.NewScript(), swarmtest.NewScript(hanging)
	onRig(t, one(web("v1", 2, old)), func(t *testing.T, r *rig) {
		ops := []*swarm.Op{r.Restart("web"), r.Update(web("v2", 0, next)), r.Scale("web", 4)}
		r.Advance(time.Second)
		require.NoError(t, r.shutDown())
		for _, op := range ops {
			assert.ErrorIs(t, op.Err(), swarm.ErrShutdown)
		}
		assert.Empty(t, append(old.Live(), next.Live()...))
	})
}

func TestChildThatIgnoresTheStopIsKilled(t *testing.T) {
	onRig(t, one(web("", 1, stubborn)), func(t *testing.T, r *rig) {
		err := r.shutDown()
		assert.ErrorIs(t, err, swarm.ErrKilled)
		assert.EqualError(t, err, `swarm: pool "web": slot 0: killed: it had not stopped within StopTimeout, 30s`)
		assert.Equal(t, []string{"30s killed web/0", "30s stopped web/0"}, r.story(swarm.KindKilled, swarm.KindStopped))
		assert.Equal(t, "StopTimeout passed", r.events(swarm.KindKilled)[0].Reason)
	})
}

func TestKillCutsShortAShutdownAndItsOrder(t *testing.T) {
	onRig(t, []swarm.Pool{needing("db", stubborn), needing("app", stubborn, "db")}, func(t *testing.T, r *rig) {
		r.Shutdown()
		r.Shutdown()
		r.Advance(time.Second)
		r.Kill()
		r.Advance(0)
		assert.False(t, r.Tick())
		assert.Equal(t, []string{"1s killed app/0"}, r.story(swarm.KindKilled)[:1])
		assert.Len(t, r.events(swarm.KindKilled), 2)
		assert.NoError(t, r.Err(), "the host asked for those kills")
	})
}

func TestGoroutineThatIgnoresItsContextIsAbandonedAndNamed(t *testing.T) {
	onRig(t, nil, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		defer close(release)
		require.NoError(t, r.Wait(r.Update(web("v1", 1, swarm.Func(func(context.Context) error { <-release; return nil })))))
		r.mark()
		require.NoError(t, r.Wait(r.Update(web("v2", 1, healthy))))
		assert.Equal(t, []string{"31s killed web/0 v1", "36s abandoned web/0 v1"}, r.story(swarm.KindKilled, swarm.KindAbandoned))

		require.NoError(t, r.Wait(r.Restart("web")))
		assert.Equal(t, 2, r.pool("web").Slots[0].Index, "the abandoned child still has index 0")

		err := r.shutDown()
		assert.ErrorIs(t, err, swarm.ErrAbandoned)
		assert.ErrorContains(t, err, `pool "web": slot 0`)
	})
}

func TestKillOutsideAShutdownIsNotRunsError(t *testing.T) {
	onRig(t, one(web("v1", 1, stubborn)), func(t *testing.T, r *rig) {
		require.NoError(t, r.Wait(r.Update(web("v2", 1, healthy))))
		require.Len(t, r.events(swarm.KindKilled), 1)
		assert.NoError(t, r.shutDown())
	})
}

func TestRunsErrorNamesAHundredChildrenAndCountsTheRest(t *testing.T) {
	fails := swarm.Func(func(ctx context.Context) error { <-ctx.Done(); return errBoom })
	onRigWith(t, swarm.Options{Logger: quiet}, []swarm.Pool{web("", 150, fails), {Name: "slow", Runner: stubborn}}, func(t *testing.T, r *rig) {
		err := r.shutDown()
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, err, swarm.ErrKilled)
		assert.Equal(t, 100, strings.Count(err.Error(), "boom"))
		assert.ErrorContains(t, err, "50 more failed as they stopped")
	})
}

func TestErrorFromStopping(t *testing.T) {
	const clean, warning, failure = 0, 1, 2
	for err, want := range map[error]int{
		context.Canceled:     clean,
		http.ErrServerClosed: clean,
		fmt.Errorf("serve: %w", http.ErrServerClosed):                    clean,
		&os.PathError{Op: "read", Err: os.ErrClosed}:                     clean,
		&net.OpError{Op: "accept", Err: net.ErrClosed}:                   clean,
		fmt.Errorf("stop: %w", errors.Join(context.Canceled, nil)):       clean,
		errors.New("rpc error: code = Canceled desc = context canceled"): clean,
		&swarm.ExitError{Code: 143}:                                      clean,
		&swarm.ExitError{Code: -1, Signal: "SIGTERM"}:                    clean,

		&swarm.ExitError{Code: 3}:                     warning,
		&swarm.ExitError{Code: -1, Signal: "SIGSEGV"}: warning,
		&exec.ExitError{}:                             warning,

		errors.New("flush failed"):                            failure,
		errors.New("flush failed: connection closed"):         failure,
		errors.New("journal: not closed"):                     failure,
		errors.Join(context.Canceled, errBoom):                failure,
		context.DeadlineExceeded:                              failure,
		errors.New("payment cancelled"):                       failure,
		fmt.Errorf("flush failed: %w", os.ErrClosed):          failure,
		fmt.Errorf("flush failed: %w", swarm.ErrDoNotRestart): failure,
	} {
		runner := swarm.Func(func(ctx context.Context) error { <-ctx.Done(); return err })
		onRig(t, one(web("", 2, runner)), func(t *testing.T, r *rig) {
			require.NoError(t, r.Wait(r.Scale("web", 1)))
			assert.Len(t, r.events(swarm.KindWarning), min(want, 1), "for %q", err)
			if result := r.shutDown(); want == failure {
				assert.ErrorIs(t, result, err)
				assert.EqualError(t, result, `swarm: pool "web": slot 0: `+err.Error())
			} else {
				assert.NoError(t, result)
			}
		})
	}
}

func TestWrappedClosedErrorStaysInItsEvent(t *testing.T) {
	runner := swarm.Func(func(ctx context.Context) error { <-ctx.Done(); return fmt.Errorf("send: %w", net.ErrClosed) })
	onRig(t, one(web("", 1, runner)), func(t *testing.T, r *rig) {
		require.NoError(t, r.shutDown())
		assert.Equal(t, "send: use of closed network connection", r.events(swarm.KindStopped)[0].Error)
	})
}

func TestProcessWhoseStatusIsUnknownIsOnlyAWarning(t *testing.T) {
	onRig(t, one(web("", 1, swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		c.SetPID(7)
		<-ctx.Done()
		return errors.New("unknown status")
	}))), func(t *testing.T, r *rig) {
		assert.NoError(t, r.shutDown())
		assert.Len(t, r.events(swarm.KindWarning), 1)
	})
}

func TestErrorFromDrainingInAShutdownIsRunsError(t *testing.T) {
	p := web("", 1, healthy)
	p.Serve = func(ctx context.Context, _ *swarm.Child) error { <-ctx.Done(); return errBoom }
	onRig(t, one(p), func(t *testing.T, r *rig) {
		assert.EqualError(t, r.shutDown(), `swarm: pool "web": slot 0: Serve: boom`)
	})
}

func TestCrashThatAShutdownOvertakesIsNotRunsError(t *testing.T) {
	script := swarmtest.NewScript()
	onRig(t, one(web("", 1, script)), func(t *testing.T, r *rig) {
		r.Shutdown()
		script.Exit(0, errBoom)
		assert.NoError(t, r.shutDown())
	})
}

func TestRunnerCanRefuseARestart(t *testing.T) {
	final := swarmtest.Behavior{Err: fmt.Errorf("bad flag: %w", swarm.ErrDoNotRestart)}
	onRig(t, []swarm.Pool{web("v1", 1, healthy), {Name: "other", Runner: final}}, func(t *testing.T, r *rig) {
		assert.Equal(t, "failed", r.slots("other"))
		assert.ErrorContains(t, r.Wait(r.Update(web("v2", 0, final))), "failed on attempt 1: bad flag: do not restart; rolled back")
	})
}
