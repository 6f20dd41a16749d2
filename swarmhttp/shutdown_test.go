package swarmhttp_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
)

func (p pipes) refuses() bool {
	synctest.Wait()
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

func front(l net.Listener) swarm.Pool {
	return swarm.Pool{Name: "front", Slots: 2, Runner: swarmhttp.Server{Listener: l, Handler: hello}}
}

// worker stops only once finish is called.
func worker(t *testing.T, needs ...string) (p swarm.Pool, finish func()) {
	job, finish := context.WithCancel(t.Context())
	return swarm.Pool{Name: "worker", Needs: needs, Runner: swarm.Func(func(context.Context) error { <-job.Done(); return nil })}, finish
}

func TestShutdownRefusesClientsWhileOtherPoolsStop(t *testing.T) {
	for name, change := range map[string]func(*swarm.Pool){
		"serving":     func(*swarm.Pool) {},
		"no slots":    func(p *swarm.Pool) { p.Slots = swarm.NoSlots },
		"not started": func(p *swarm.Pool) { p.Needs = []string{"late"} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newPipes()
				pool := front(l)
				change(&pool)
				busy, _ := worker(t)
				late := swarm.RunnerFunc(func(ctx context.Context, _ *swarm.Child) error { return steady(ctx) })
				s := run(t, nil, pool, busy, swarm.Pool{Name: "late", Runner: late})
				require.False(t, l.refuses())
				s.Shutdown()
				assert.True(t, l.refuses())
			})
		})
	}
}

func TestShutdownRefusesClientsWhileTheServerDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, nil, swarmhttp.Server{Handler: echo(t)})
		s.connect().send(http.MethodGet, "/")
		s.stop()
		assert.True(t, s.listener.refuses())
		assert.False(t, s.stopped())
	})
}

func TestServerThatOthersNeedStaysToTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newPipes()
		busy, finish := worker(t, "front")
		s := stage{t: t, listener: l, swarm: run(t, nil, front(l), busy)}
		s.stop()
		require.False(t, l.refuses())
		assert.False(t, s.connect().post("/"))
		finish()
		assert.True(t, l.refuses())
	})
}

func TestListenerStaysOpenUntilAShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newPipes()
		s := run(t, nil, front(l))
		require.NoError(t, s.Restart("front").Wait(t.Context()))
		require.NoError(t, s.Scale("front", 0).Wait(t.Context()))
		require.NoError(t, s.Remove("front").Wait(t.Context()))
		assert.False(t, l.refuses())
	})
}

func TestListenerOfANestedSwarmClosesOnlyWithTheOuterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newPipes()
		s := run(t, nil, swarm.Pool{Name: "inner", StopFirst: true, Runner: swarm.Nest(func(*swarm.Child) (*swarm.Swarm, error) {
			return swarm.New(swarm.Options{Logger: slog.New(slog.DiscardHandler)}, front(l))
		})})
		require.NoError(t, s.Restart("inner").Wait(t.Context()))
		require.False(t, l.refuses())
		s.Shutdown()
		assert.True(t, l.refuses())
	})
}
