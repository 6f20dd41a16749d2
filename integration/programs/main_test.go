//go:build linux

// Package programs tests packages proc and swarmproxy against real servers.
package programs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmproxy"
)

// patience bounds the wait for something that must happen.
const patience = 2 * time.Minute

// hostVar makes the test binary a host.
const hostVar = "PROGRAMS_TEST_HOST"

func TestMain(m *testing.M) {
	if os.Getenv(hostVar) != "" {
		postgresHost(os.Args[1], os.Args[2], os.Args[3])
	}
	if os.Getenv(agentVar) != "" {
		agentHost(os.Args[1], os.Args[2])
	}
	if os.Getenv(plainGoVar) != "" {
		plainGoServer()
	}
	if os.Getenv(grpcVar) != "" {
		grpcServer(os.Getenv(grpcVar))
	}
	goleak.VerifyTestMain(m)
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// folder returns a private folder whose path is short enough for a socket.
func folder(t *testing.T) string {
	dir, err := os.MkdirTemp("", "programs")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func listen(t *testing.T) net.Listener {
	l, err := proc.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// run returns a swarm whose pool is ready.
func run(t *testing.T, pool swarm.Pool) *swarm.Swarm {
	t.Helper()
	s := start(t, pool)
	require.NoError(t, s.WaitReady(patient(t)))
	return s
}

// start returns a swarm that is shut down when the test ends.
func start(t *testing.T, pool swarm.Pool) *swarm.Swarm {
	t.Helper()
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}, pool)
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- s.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-result) })
	return s
}

// proxyFor returns a server for the proxy of pool "web". It speaks HTTP/1 and unencrypted HTTP/2.
func proxyFor(t *testing.T, s *swarm.Swarm) *httptest.Server {
	proxy, err := swarmproxy.New(s, "web", swarmproxy.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	front := httptest.NewUnstartedServer(proxy)
	front.Config.Protocols = new(http.Protocols)
	front.Config.Protocols.SetHTTP1(true)
	front.Config.Protocols.SetUnencryptedHTTP2(true)
	front.Start()
	t.Cleanup(front.Close)
	return front
}

func pids(s *swarm.Swarm) (all []int) {
	for _, slot := range s.Status().Pools[0].Slots {
		all = append(all, slot.PID)
	}
	return all
}

// awaitEvent returns the swarm's first event of the kind.
func awaitEvent(t *testing.T, s *swarm.Swarm, kind swarm.Kind) swarm.Event {
	t.Helper()
	for entry, err := range s.Events(patient(t), 0) {
		require.NoError(t, err)
		if entry.Value.Kind == kind {
			return entry.Value
		}
	}
	t.Fatalf("the swarm shut down with no %s event", kind)
	return swarm.Event{}
}

// output copies programs' output to the test's, and lets the test wait for a line.
type output struct {
	*proc.LineWriter
	t        *testing.T
	position uint64
}

func newOutput(t *testing.T) *output {
	lines, err := proc.NewLineWriter(t.Output(), proc.LineWriterOptions{})
	require.NoError(t, err)
	return &output{LineWriter: lines, t: t}
}

// await returns the groups of the next line that matches.
func (o *output) await(pattern string) (match []string) {
	o.t.Helper()
	re := regexp.MustCompile(pattern)
	for entry, err := range o.Tail(patient(o.t), o.position) {
		require.NoError(o.t, err, "waiting for %q", pattern)
		o.position = entry.Seq
		if match = re.FindStringSubmatch(entry.Value.Text); match != nil {
			break
		}
	}
	return match
}

// Each request has a fresh connection, on which package http never retries.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}

func get(address string) (string, error) {
	response, err := client.Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %s", response.Status)
	}
	return string(body), err
}

func answer(t *testing.T, address string) string {
	t.Helper()
	body, err := get(address)
	require.NoError(t, err)
	return body
}

// underLoad sends requests while f runs, and fails the test if one fails. It
// returns how often each answer came. f begins once a request has ended, since
// gunicorn says that it is ready before it has a worker.
func underLoad(t *testing.T, address string, f func()) map[string]int {
	t.Helper()
	var (
		clients  sync.WaitGroup
		mu       sync.Mutex
		answers  = map[string]int{}
		failures []error
		requests int
	)
	flowing := make(chan struct{})
	ctx, stop := context.WithCancel(t.Context())
	for range 8 {
		clients.Go(func() {
			for ctx.Err() == nil {
				body, err := get(address)
				mu.Lock()
				if requests++; requests == 1 {
					close(flowing)
				}
				if err != nil {
					failures = append(failures, err)
				} else {
					answers[body]++
				}
				mu.Unlock()
			}
		})
	}
	func() {
		defer clients.Wait()
		defer stop()
		<-flowing
		f()
	}()
	t.Logf("%d requests, %d failed", requests, len(failures))
	require.Empty(t, failures)
	return answers
}
