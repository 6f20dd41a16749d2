package swarmproxy_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
	"github.com/swarm/swarm/swarmproxy/internal/spool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func bothProtocols() *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(true)
	p.SetUnencryptedHTTP2(true)
	return p
}

// server is a runner for an HTTP server with no graceful shutdown.
func server(h http.HandlerFunc) swarm.RunnerFunc { return serverOn("tcp", "127.0.0.1:0", h) }

func serverOn(network, address string, h http.HandlerFunc) swarm.RunnerFunc {
	return func(ctx context.Context, c *swarm.Child) error {
		l, err := net.Listen(network, address)
		if err != nil {
			return err
		}
		s := &http.Server{Handler: h, Protocols: bothProtocols(), BaseContext: func(net.Listener) context.Context { return ctx }}
		defer context.AfterFunc(ctx, func() { s.Close() })()
		c.SetAddress(network, l.Addr().String())
		c.Ready()
		return s.Serve(l)
	}
}

// at is a child that is ready, and leaves its listener to the test.
func at(l net.Listener) swarm.RunnerFunc {
	return func(ctx context.Context, c *swarm.Child) error {
		c.SetAddress(l.Addr().Network(), l.Addr().String())
		c.Ready()
		<-ctx.Done()
		return nil
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// rawServer is a runner that calls serve for each connection, and then closes it.
func rawServer(serve func(*wire)) swarm.RunnerFunc {
	return func(ctx context.Context, c *swarm.Child) error {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { l.Close() })
		c.SetAddress("tcp", l.Addr().String())
		c.Ready()
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { conn.Close() })
			go func() {
				defer conn.Close()
				serve(newWire(conn))
			}()
		}
	}
}

// bySlot gives each slot a runner of its own.
func bySlot(runners ...swarm.RunnerFunc) swarm.Pool {
	return swarm.Pool{Slots: len(runners), Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		return runners[c.Slot()](ctx, c)
	})}
}

// wire is a connection that a test speaks on by itself.
type wire struct {
	net.Conn
	in *bufio.Reader
}

func newWire(conn net.Conn) *wire { return &wire{conn, bufio.NewReader(conn)} }

func (w *wire) say(format string, args ...any) { fmt.Fprintf(w, format, args...) }

// request returns nil if none comes.
func (w *wire) request() *http.Request {
	r, _ := http.ReadRequest(w.in)
	return r
}

func (w *wire) answer() string { return summary(http.ReadResponse(w.in, nil)) }

const noContent = "HTTP/1.1 204 No Content\r\n\r\n"

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// site is a swarm with one pool, "web", behind a proxy.
type site struct {
	*swarm.Swarm
	*httptest.Server
	t     *testing.T
	store *spool.Store

	mu  sync.Mutex
	log strings.Builder
}

func (s *site) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *site) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func open(t *testing.T, o swarmproxy.Options, p swarm.Pool) *site {
	return openBehind(t, noMiddleware, o, p)
}

func noMiddleware(h http.Handler) http.Handler { return h }

// openBehind puts the host's middleware in front of the proxy. The proxy's store has 256 KiB of
// memory, and 64 MiB of files.
func openBehind(t *testing.T, middleware func(http.Handler) http.Handler, o swarmproxy.Options, p swarm.Pool) *site {
	return openOn(t, nil, middleware, o, p)
}

// openOn gives the swarm a clock. The proxy keeps real time.
func openOn(t *testing.T, clock swarm.Clock, middleware func(http.Handler) http.Handler, o swarmproxy.Options, p swarm.Pool) *site {
	s := &site{t: t, store: spool.NewStore(256<<10, 64<<20)}
	p.Name, o.Logger = "web", cmp.Or(o.Logger, slog.New(slog.NewTextHandler(s, nil)))
	var err error
	s.Swarm, err = swarm.New(swarm.Options{Clock: clock, Logger: slog.New(slog.DiscardHandler)}, p)
	require.NoError(t, err)
	handler, err := swarmproxy.New(s.Swarm, "web", o)
	require.NoError(t, err)
	swarmproxy.SetStore(handler, s.store)
	s.Server = httptest.NewUnstartedServer(middleware(handler))
	s.Config.Protocols, s.Config.ErrorLog = bothProtocols(), slog.NewLogLogger(slog.NewTextHandler(s, nil), slog.LevelError)
	s.Server.Start()
	result := make(chan error)
	go func() { result <- s.Run(context.Background()) }()
	t.Cleanup(func() {
		s.Shutdown()
		assert.NoError(t, <-result)
		s.Close()
		assert.NotContains(t, s.logged(), "panic serving")
		s.awaitStore(func(used int64) bool { return used == 0 })
	})
	return s
}

func (s *site) request(method, path string, body io.Reader) *http.Request {
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, body)
	require.NoError(s.t, err)
	return r
}

// answer is the status and the body, or the client's error.
func (s *site) answer(r *http.Request) string { return summary(s.Client().Do(r)) }

func summary(response *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(response.Status[:4] + string(body))
}

func (s *site) get(path string) string { return s.answer(s.request(http.MethodGet, path, nil)) }

// await returns once the pool's status is as wanted. Leases and callers make no event.
func (s *site) await(is func(swarm.PoolStatus) bool) {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return is(s.Status().Pools[0]) }, time.Minute, time.Millisecond)
}

func (s *site) awaitStore(is func(used int64) bool) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		memory, disk := s.store.Used()
		return is(memory + disk)
	}, time.Minute, time.Millisecond)
}

func (s *site) post(path string, body io.Reader) string {
	return s.answer(s.request(http.MethodPost, path, body))
}

// dial sends the text on a new connection.
func (s *site) dial(format string, args ...any) *wire {
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	w := newWire(conn)
	w.say(format, args...)
	return w
}

// h2c is a client that speaks HTTP/2 unencrypted.
func (s *site) h2c() *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	s.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// unknownLength hides the length of a body.
func unknownLength(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }
