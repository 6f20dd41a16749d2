// Package judge tests how releases and children are judged, with real processes behind the proxy.
package judge

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmproxy"
)

// patience bounds each case. Only one that fails uses it up.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	if name := os.Getenv(mannerVar); name != "" {
		serve(manner(name))
		return
	}
	goleak.VerifyTestMain(m)
}

// atOnce runs all the cases at the same time. They mostly wait, and t.Parallel would run only one for each
// processor.
func atOnce(t *testing.T, cases map[string]func(*testing.T)) {
	t.Parallel()
	var running sync.WaitGroup
	for name, f := range cases {
		running.Go(func() { t.Run(name, f) })
	}
	running.Wait()
}

// site is a pool of two servers, "web", behind a proxy.
type site struct {
	*swarm.Swarm
	t     *testing.T
	ctx   context.Context
	front *httptest.Server
}

// release has the default settings. Its servers fail while the file outage exists.
func release(t *testing.T, version string, m manner, outage string) swarm.Pool {
	program, err := os.Executable()
	require.NoError(t, err)
	return swarm.Pool{Name: "web", Version: version, Slots: 2, Runner: proc.Command{
		Path: program, Env: []string{mannerVar + "=" + string(m), outageVar + "=" + outage},
		Address: proc.FreePort, Ready: proc.HTTP("/up"),
	}}
}

func newOutage(t *testing.T) string { return filepath.Join(t.TempDir(), "outage") }

func open(t *testing.T, pool swarm.Pool) *site {
	quiet := slog.New(slog.DiscardHandler)
	s, err := swarm.New(swarm.Options{Logger: quiet}, pool)
	require.NoError(t, err)
	proxy, err := swarmproxy.New(s, "web", swarmproxy.Options{Logger: quiet})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	site := &site{s, t, ctx, httptest.NewServer(proxy)}
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, s.Run(t.Context())) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
		site.front.Close()
		if t.Failed() {
			for _, e := range site.events(func(swarm.Event) bool { return true }) {
				t.Log(e.Time.Format("04:05.000"), e.Kind, e.Slot, e.Version, e.PID, e.Reason, e.Error)
			}
		}
	})
	require.NoError(t, s.WaitReady(ctx))
	return site
}

// get returns the PID of the server that has answered.
func (s *site) get(path string) (int, error) {
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, s.front.URL+path, nil)
	if err != nil {
		return 0, err
	}
	response, err := s.front.Client().Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	if response.StatusCode != http.StatusOK {
		return 0, errors.New(response.Status)
	}
	return strconv.Atoi(string(body))
}

// order sends one to any server, and returns its PID.
func (s *site) order(path string) int {
	pid, err := s.get(path)
	require.NoError(s.t, err)
	return pid
}

// underLoad sends 50 requests a second while f runs, whether or not the earlier ones have been answered.
// No client gives up. It returns how many requests have failed.
func (s *site) underLoad(f func()) int64 {
	var (
		clients      sync.WaitGroup
		sent, failed atomic.Int64
	)
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	clients.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			sent.Add(1)
			clients.Go(func() {
				if _, err := s.get("/"); err != nil {
					failed.Add(1)
				}
			})
		}
	})
	// The old release shows that it works, and how long it takes.
	for range 20 {
		s.order("/")
	}
	began := time.Now()
	f()
	took := time.Since(began)
	stop()
	clients.Wait()
	s.t.Logf("%d of %d requests failed, in %v", failed.Load(), sent.Load(), took.Round(100*time.Millisecond))
	return failed.Load()
}

// await returns the first event of the kind.
func (s *site) await(kind swarm.Kind) swarm.Event {
	for entry, err := range s.Events(s.ctx, swarm.Oldest) {
		require.NoError(s.t, err, "waiting for %s", kind)
		if entry.Value.Kind == kind {
			return entry.Value
		}
	}
	require.FailNow(s.t, "the events have ended", "waiting for %s", kind)
	return swarm.Event{}
}

// events shuts the swarm down, and returns those of its whole life that match.
func (s *site) events(match func(swarm.Event) bool) (found []swarm.Event) {
	s.Shutdown()
	for entry, err := range s.Events(context.Background(), swarm.Oldest) {
		require.NoError(s.t, err)
		if match(entry.Value) {
			found = append(found, entry.Value)
		}
	}
	return found
}

func isCrash(e swarm.Event) bool { return e.Kind == swarm.KindCrashed }

// assertAllRun checks the version of each slot's child.
func (s *site) assertAllRun(version string) {
	for _, slot := range s.Status().Pools[0].Slots {
		assert.Equal(s.t, version, slot.Version)
	}
}
