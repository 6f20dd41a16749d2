package swarmproxy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
)

const plainGet = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"

func serves(body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }
}

// stalled asks, and reads only the header of the answer.
func (s *site) stalled() (*wire, io.Reader) {
	client := s.dial(plainGet)
	require.NoError(s.t, client.Conn.(*net.TCPConn).SetReadBuffer(256<<10))
	response, err := http.ReadResponse(client.in, nil) //nolint:bodyclose // closing it would read it
	require.NoError(s.t, err)
	return client, response.Body
}

func assertYields(t *testing.T, want []byte, r io.Reader) {
	t.Helper()
	got, err := io.ReadAll(r)
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(want, got), "got %d bytes of %d", len(got), len(want))
}

func TestSlowReaderHoldsNoChild(t *testing.T) {
	for _, o := range []swarmproxy.Options{defaults, overHTTP2} {
		body := noise(20 << 20)
		s := open(t, o, swarm.Pool{Runner: server(serves(body)), Settle: time.Millisecond, DrainTimeout: time.Hour})
		_, rest := s.stalled()
		require.NoError(t, s.Restart("web").Wait(t.Context()))
		assertYields(t, body, rest)
	}
}

func TestRunWaitsForAStoredAnswer(t *testing.T) {
	body := noise(20 << 20)
	s := open(t, defaults, swarm.Pool{Runner: server(serves(body)), DrainTimeout: time.Hour})
	_, rest := s.stalled()
	s.Shutdown()
	s.await(func(p swarm.PoolStatus) bool { return p.Slots[0].State == swarm.Done })
	assert.True(t, s.Tick(), "the swarm has not shut down yet")
	assertYields(t, body, rest)
}

func TestChildWaitsForAReaderWhoseAnswerFindsNoRoom(t *testing.T) {
	body := noise(80 << 20)
	s := open(t, defaults, swarm.Pool{Runner: server(serves(body))})
	_, rest := s.stalled()
	require.Eventually(t, func() bool { return strings.Contains(s.logged(), "a slow client holds a child") }, time.Minute, time.Millisecond)
	assert.Equal(t, 1, s.Status().Pools[0].Leases)
	memory, disk := s.store.Used()
	assert.EqualValues(t, []int64{192 << 10, 48 << 20}, []int64{memory, disk}, "a quarter is left for uploads")
	assertYields(t, body, rest)
}

func TestSlowReaderThatLeavesFreesAll(t *testing.T) {
	left := make(chan struct{})
	s := open(t, defaults, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(noise(20 << 20))
		<-r.Context().Done()
		close(left)
	})})
	client, _ := s.stalled()
	s.awaitStore(func(used int64) bool { return used > 1<<20 })
	client.Close()
	<-left
	s.await(func(p swarm.PoolStatus) bool { return p.Leases == 0 })
	assert.Empty(t, s.logged())
}

func TestEachPartPassesAsItComes(t *testing.T) {
	for _, length := range []string{"", "20971530"} {
		next := make(chan []byte)
		s := open(t, defaults, swarm.Pool{Runner: server(func(w http.ResponseWriter, _ *http.Request) {
			if length != "" {
				w.Header().Set("Content-Length", length)
			}
			_ = http.NewResponseController(w).Flush()
			for part := range next {
				_, _ = w.Write(part)
				_ = http.NewResponseController(w).Flush()
			}
		})})
		_, body := s.stalled()
		for _, part := range [][]byte{[]byte("first"), noise(20 << 20), []byte("later")} { // the last follows a backlog
			next <- part
			if len(part) > 100 {
				s.awaitStore(func(used int64) bool { return used > 0 })
			}
			assertYields(t, part, io.LimitReader(body, int64(len(part))))
		}
		close(next)
		assertYields(t, nil, body)
	}
}

func TestBrokenAnswerDoesNotLookWhole(t *testing.T) {
	for _, size := range []int{10, 20 << 20} {
		s := open(t, defaults, swarm.Pool{Runner: rawServer(func(w *wire) {
			w.request()
			w.say("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", size, noise(size))
		})})
		_, body := s.stalled()
		s.await(func(p swarm.PoolStatus) bool { return p.Leases == 0 })
		n, err := io.Copy(io.Discard, body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.EqualValues(t, size, n)
	}
}

func TestMiddlewaresHeadersOutlastAnInterimAnswer(t *testing.T) {
	secure := func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Frame-Options", "DENY")
			h.ServeHTTP(w, r)
		})
	}
	for _, o := range []swarmproxy.Options{defaults, overHTTP2} {
		s := openBehind(t, secure, o, swarm.Pool{Runner: server(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusContinue)
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
		})})
		client := s.dial(plainGet)
		for _, want := range []string{"103 [</a.css>] []", "200 [] [DENY]"} {
			response, err := http.ReadResponse(client.in, nil)
			require.NoError(t, err)
			assert.Equal(t, want, fmt.Sprint(response.StatusCode, response.Header["Link"], response.Header["X-Frame-Options"]))
			require.NoError(t, response.Body.Close())
		}
	}
}

func TestHostCanWriteTheErrors(t *testing.T) {
	s := open(t, swarmproxy.Options{ErrorHandler: func(w http.ResponseWriter, r *http.Request, status int, cause error) {
		w.WriteHeader(status)
		fmt.Fprint(w, r.URL.Path, " ", errors.Is(cause, swarm.ErrGaveUp), " ", w.Header().Get("Retry-After"))
	}}, swarm.Pool{GiveUpAfter: 1, Runner: swarm.RunnerFunc(func(context.Context, *swarm.Child) error { return io.EOF })})
	assert.Equal(t, "503 /a true 1", s.get("/a"))
}

type blockedWriter chan struct{}

func (b blockedWriter) Write(p []byte) (int, error) { <-b; return len(p), nil }

func TestBlockedLogHoldsUpNoRequest(t *testing.T) {
	blocked := make(blockedWriter)
	defer close(blocked)
	s := open(t, swarmproxy.Options{Logger: slog.New(slog.NewTextHandler(blocked, nil))}, swarm.Pool{Runner: rawServer(func(w *wire) {
		w.say("%s\r\n\r\n", w.request().URL.Path) // which makes a new cause each time
	})})
	var clients sync.WaitGroup
	for i := range 100 {
		clients.Go(func() { assert.Equal(t, "502 Bad Gateway", s.get("/"+strings.Repeat("x", i))) })
	}
	clients.Wait()
	assert.Zero(t, s.Status().Pools[0].Leases)
}

func TestChildThatFailsFastGetsNoMoreThanItsShare(t *testing.T) {
	slow := server(func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Millisecond) })
	s := open(t, defaults, bySlot(slow, slow, slow, server(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })))
	require.NoError(t, s.WaitReady(t.Context()))
	var (
		clients sync.WaitGroup
		failed  atomic.Int32
	)
	for range 16 {
		clients.Go(func() {
			for range 25 {
				if s.get("/") != "200" {
					failed.Add(1)
				}
			}
		})
	}
	clients.Wait()
	assert.LessOrEqual(t, failed.Load(), int32(16*25/4))
}
