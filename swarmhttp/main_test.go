package swarmhttp_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var steady = swarm.Func(func(ctx context.Context) error { <-ctx.Done(); return nil })

// run returns a swarm that has done all it can. It needs a synctest bubble.
func run(t *testing.T, journal swarm.Store[swarm.Event], pools ...swarm.Pool) *swarm.Swarm {
	s, err := swarm.New(swarm.Options{Journal: journal, Node: "alpha", Logger: slog.New(slog.DiscardHandler)}, pools...)
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, s.Run(t.Context())) })
	t.Cleanup(running.Wait)
	synctest.Wait()
	return s
}

// ask is for answers that end.
func ask(h http.Handler, method, target string, header ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	h.ServeHTTP(w, r)
	return w
}

// pipes is a listener without sockets, so that a real server runs on synctest's clock.
type pipes struct {
	conns     chan net.Conn
	interrupt chan struct{}
	closed    <-chan struct{}
	close     func()
}

func newPipes() pipes {
	open, closeAll := context.WithCancel(context.Background())
	return pipes{make(chan net.Conn), make(chan struct{}), open.Done(), closeAll}
}

func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (p pipes) Close() error   { p.close(); return nil }

// SetDeadline takes any deadline for one that has passed, and ends an Accept that is waiting.
func (p pipes) SetDeadline(deadline time.Time) error {
	if !deadline.IsZero() {
		select {
		case p.interrupt <- struct{}{}:
		default:
		}
	}
	return nil
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.interrupt:
		return nil, os.ErrDeadlineExceeded
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	p.conns <- server
	return client, nil
}

// site is a running server and its client.
type site struct {
	t      *testing.T
	server *http.Server
	client *http.Client
}

func serve(t *testing.T, s *swarm.Swarm) site {
	return serveWith(t, &http.Server{Handler: swarmhttp.Handler(s)})
}

func serveWith(t *testing.T, server *http.Server) site {
	listener := newPipes()
	go func() { assert.ErrorIs(t, server.Serve(listener), http.ErrServerClosed) }()
	t.Cleanup(func() { server.Close() })
	transport := &http.Transport{
		DialContext: listener.dial, Protocols: server.Protocols,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 16}, // so that a client soon stalls
	}
	return site{t, server, &http.Client{Transport: transport}}
}

// open returns the body of a stream of events.
func (s site) open(query string, header ...string) io.ReadCloser {
	s.t.Helper()
	request, err := http.NewRequest(http.MethodGet, "http://swarm.test/events"+query, nil)
	require.NoError(s.t, err)
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	response, err := s.client.Do(request)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { response.Body.Close() })
	require.Equal(s.t, http.StatusOK, response.StatusCode)
	require.Equal(s.t, "text/event-stream", response.Header.Get("Content-Type"))
	return response.Body
}
