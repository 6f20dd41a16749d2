package swarmproxy_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/chans"
	"github.com/swarm/swarm/swarmproxy"
	"github.com/swarm/swarm/swarmtest"
)

// tryRelease updates a pool from old to next, and returns the result. The swarm's clock moves only between
// two calls of send, and only while the new child is ready.
func tryRelease(t *testing.T, o swarmproxy.Options, old, next http.HandlerFunc, send func(*site)) error {
	clock := swarmtest.NewClock()
	pool := swarm.Pool{Name: "web", Version: "v1", Runner: server(old), Attempts: 1}
	s := openOn(t, clock, noMiddleware, o, pool)
	require.NoError(t, s.WaitReady(t.Context()))
	pool.Version, pool.Runner = "v2", server(next)
	update := s.Update(pool)
	onTrial := func(p swarm.PoolStatus) bool { return p.Slots[0].Other != nil && p.Slots[0].Other.State == swarm.Ready }
	s.await(onTrial)
	for onTrial(s.Status().Pools[0]) && !chans.Closed(update.Done()) {
		send(s)
		s.await(func(p swarm.PoolStatus) bool { return p.Leases == 0 })
		clock.Advance(100 * time.Millisecond)
		require.NoError(t, s.Resume("web").Wait(t.Context())) // it changes nothing, and ends after a tick
	}
	return update.Wait(t.Context())
}

func TestRealTrafficRefusesARelease(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for name, c := range map[string]struct {
		old, next http.HandlerFunc
		refusal   string
	}{
		"it answers 500":   {status(200), status(500), "HTTP status 500"},
		"it hangs up":      {status(200), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "EOF"},
		"it breaks off":    {status(200), func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") }, "broken off"},
		"gRPC fails":       {status(200), func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", "13") }, "gRPC status 13"},
		"it answers 404":   {status(200), status(404), ""},
		"old and new fail": {status(503), status(503), ""},
	} {
		t.Run(name, func(t *testing.T) {
			o := defaults
			if strings.HasPrefix(name, "gRPC") {
				o.Protocol = swarmproxy.HTTP2
			}
			if err := tryRelease(t, o, c.old, c.next, func(s *site) { s.post("/", nil) }); c.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, swarm.ErrWorkFailed)
				assert.ErrorContains(t, err, c.refusal)
			}
		})
	}
}

func TestClientsThatLeaveRefuseOnlyAReleaseThatHangsAlone(t *testing.T) {
	var leave atomic.Pointer[context.CancelFunc]
	hangs := func(_ http.ResponseWriter, r *http.Request) {
		(*leave.Load())()
		<-r.Context().Done()
	}
	impatiently := func(s *site) {
		ctx, cancel := context.WithCancel(t.Context())
		leave.Store(&cancel)
		s.answer(s.request(http.MethodGet, "/", nil).WithContext(ctx))
		assert.Empty(t, s.logged())
	}
	assert.ErrorContains(t, tryRelease(t, defaults, says(""), hangs, impatiently), "the client left")
	assert.NoError(t, tryRelease(t, defaults, hangs, hangs, impatiently))
}

// Errors end at once and successes take 2 s, so a new child's first results are all errors.
func TestSlowSuccessesDoNotCountAgainstANewChild(t *testing.T) {
	for name, c := range map[string]struct {
		fails func(n int, version string) bool
		want  error
	}{
		"errors hit both":        {func(n int, _ string) bool { return n%3 == 0 }, nil},
		"errors hit the new one": {func(_ int, version string) bool { return version == "v2" }, swarm.ErrWorkFailed},
	} {
		t.Run(name, func(t *testing.T) {
			var leases []swarm.Lease
			err := tryRelease(t, defaults, says(""), says(""), func(s *site) {
				l, err := s.Acquire(t.Context(), "web")
				require.NoError(t, err)
				t.Cleanup(l.Release)
				leases = append(leases, l)
				if c.fails(len(leases), l.Child().Version()) {
					l.Fail(errors.New("quick"))
				}
				l.Answered()
				l.Detach()
				if due := len(leases) - 20; due >= 0 {
					leases[due].Release()
				}
			})
			assert.ErrorIs(t, err, c.want)
		})
	}
}
