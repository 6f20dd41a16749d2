//go:build unix

package main

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/examples/internal/program"
)

func TestMain(m *testing.M) { program.Main(m) }

var step = regexp.MustCompile(`swarm: (starting|stopping|stopped|crashed|done|gave up) pool=(\w+)|swarm: (ready) pool=(app|proxy)`)

// steps lists what the log says of the parts, in order.
func steps(p *program.Process) (all []string) {
	for _, m := range step.FindAllStringSubmatch(p.Output(), -1) {
		all = append(all, m[2]+m[4]+" "+m[1]+m[3])
	}
	return all
}

var startUp = []string{"migrate starting", "migrate done", "app starting", "app ready", "proxy starting", "proxy ready"}

func requireServing(t *testing.T, url string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: program.Patience}
	response, err := client.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "hello from the app, on schema 1\n", string(body))
}

func TestItStartsInOrderAndStopsInReverse(t *testing.T) {
	t.Parallel()
	p := program.Start(t)
	url := p.Await(`url=(\S+)\n`)[1]
	p.Await(`ready pool=proxy`)
	requireServing(t, url)
	p.Signal(syscall.SIGTERM)
	assert.Zero(t, p.Wait())
	assert.Equal(t, slices.Concat(startUp, []string{"proxy stopping", "proxy stopped", "app stopping", "app stopped"}), steps(p))
}

func TestAnAppThatKeepsDyingIsRestartedAndThenEndsTheStack(t *testing.T) {
	t.Parallel()
	p := program.Start(t)
	url := p.Await(`url=(\S+)\n`)[1]
	for range 3 {
		pid, err := strconv.Atoi(p.Await(`ready pool=app .*pid=(\d+)\n`)[1])
		require.NoError(t, err)
		require.Eventually(t, func() bool { return slices.Contains(steps(p), "proxy ready") }, program.Patience, time.Millisecond)
		requireServing(t, url)
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	p.Await(`stack: .*critical pool "app".*SIGKILL`)
	assert.Equal(t, 1, p.Wait())
	assert.Equal(t, slices.Concat(startUp,
		slices.Repeat([]string{"app crashed", "app starting", "app ready"}, 2),
		[]string{"app crashed", "app gave up", "proxy stopping", "proxy stopped"}), steps(p))
}

func TestAPartThatCannotStartGivesItsExitStatus(t *testing.T) {
	t.Parallel()
	thrice := func(name string) []string {
		return append(slices.Repeat([]string{name + " starting", name + " crashed"}, 3), name+" gave up")
	}
	for name, want := range map[string][]string{
		"migrate": {"migrate starting", "migrate crashed", "migrate gave up"},
		"app":     slices.Concat(startUp[:2], thrice("app")),
		"proxy":   slices.Concat(startUp[:4], thrice("proxy"), []string{"app stopping", "app stopped"}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := program.Start(t, "-fail", name)
			p.Await(`stack: .*critical pool "` + name + `".*exit code 3`)
			assert.Equal(t, failureStatus, p.Wait())
			assert.Equal(t, want, steps(p))
		})
	}
}

func TestAnUnknownPartIsRefused(t *testing.T) {
	p := program.Start(t, "-fail", "database")
	p.Await(`-fail must be migrate, app or proxy, not "database"`)
	assert.Equal(t, 1, p.Wait())
}
