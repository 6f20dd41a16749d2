package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/swarm/swarm/internal/chans"
)

// greetingWait is how long a request waits for a new connection's settings before it tries
// another child. The greeting goes on without it.
const greetingWait = 100 * time.Millisecond

// dialect is what a child has shown of HTTP/2.
type dialect uint8

const (
	unknown dialect = iota
	onlyHTTP1
	alsoHTTP2
)

// OnlyHTTP1 reports whether the child has failed a greeting, and never passed one.
func (c *Child) OnlyHTTP1() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.speaks == onlyHTTP1
}

// greeting is the opening of a connection. One is under way at a time, since the connection may
// have room for all who wait.
type greeting struct {
	done chan struct{}
	err  error
}

// HTTP2 returns a link on a connection that has room for one more call, or on a new one.
func (c *Child) HTTP2(ctx context.Context, want Want) (Link, error) {
	link, g := c.reserve(want)
	if link != nil {
		return link, nil
	}
	select {
	case <-g.done:
	case <-time.After(greetingWait):
		return nil, errNotGreeted
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if g.err != nil {
		return nil, g.err
	}
	if link, _ = c.reserve(want); link == nil {
		return nil, errNoStream
	}
	return link, nil
}

// busy is ErrBusy with other words.
type busy string

func (b busy) Error() string { return string(b) }

func (busy) Unwrap() error { return ErrBusy }

const (
	errNotGreeted busy = "the child has not answered the greeting of HTTP/2"
	errNoStream   busy = "the child allows no more streams of HTTP/2"
)

// reserve returns a link, or else the greeting to wait for.
func (c *Child) reserve(want Want) (Link, *greeting) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.shared {
		if h.client.Reserve() == nil {
			call := &call{conn: h, reused: h.used}
			h.calls, h.used = h.calls+1, true
			return call, nil
		}
	}
	if c.greeting == nil {
		c.greeting = &greeting{done: make(chan struct{})}
		go c.greet(c.greeting, want)
	}
	return nil, c.greeting
}

func (c *Child) greet(g *greeting, want Want) {
	defer close(g.done)
	h, err := c.openHTTP2(want)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.greeting, g.err = nil, err
	switch {
	case err == nil:
		c.speaks, h.idleSince = alsoHTTP2, c.sweeps.Load()
		c.shared = append(c.shared, h)
	case !errors.Is(err, ErrOnlyHTTP1):
	case c.speaks == alsoHTTP2:
		g.err = fmt.Errorf("%w: it closed a new connection", ErrRefused)
	default:
		c.speaks = onlyHTTP1
	}
}

// http2Conn is a connection that calls share. It lies under an http.ClientConn, and notes which
// stream each call has, and which of those the child has refused.
type http2Conn struct {
	*conn
	client  *http.ClientConn
	in, out frames
	greeted chan struct{} // is closed once the child's settings apply
	broken  chan struct{} // is closed once nothing more can be read
	turn    chan struct{} // is held by the call that opens its stream

	calls int // these two are guarded by the child
	used  bool

	mu       sync.Mutex
	opener   *call
	awaiting map[uint32]*call // that have had no answer, by stream
	last     uint32           // the highest stream that the child may take, which a GOAWAY lowers
}

// openHTTP2 waits for the child's settings, which say how many streams it allows.
func (c *Child) openHTTP2(want Want) (*http2Conn, error) {
	conn, err := c.dial(context.Background(), want)
	if err != nil {
		return nil, err
	}
	conn.watch.Store(watchAlways)
	h := &http2Conn{
		conn: conn, out: frames{skip: prefaceLength}, awaiting: map[uint32]*call{}, last: maxStream,
		greeted: make(chan struct{}), broken: make(chan struct{}), turn: make(chan struct{}, 1),
	}
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return h, nil },
		Protocols:   new(http.Protocols), DisableCompression: true, MaxResponseHeaderBytes: maxHeader,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 512 << 10},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	if h.client, err = transport.NewClientConn(context.Background(), "http", "child:80"); err != nil {
		conn.Close()
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	select {
	case <-h.greeted:
		return h, nil
	case <-h.broken:
		err = ErrOnlyHTTP1
	case <-time.After(max(c.patience, dialTimeout)):
	}
	conn.Close()
	switch {
	case chans.Closed(h.greeted):
		return nil, fmt.Errorf("%w: it closed a new connection", ErrRefused)
	case err == nil || conn.cause.Load() != nil:
		return nil, fmt.Errorf("%w: %w", ErrRefused, errNotGreeted)
	}
	return nil, err
}

func (h *http2Conn) Read(p []byte) (int, error) {
	n, err := h.conn.Read(p)
	h.in.scan(p[:n], h.received)
	if err != nil {
		h.Close()
	}
	return n, err
}

// Close is also called by the client, when the child breaks the protocol.
func (h *http2Conn) Close() error {
	h.mu.Lock()
	if !chans.Closed(h.broken) {
		close(h.broken)
	}
	h.mu.Unlock()
	return h.conn.Close()
}

func (h *http2Conn) Write(p []byte) (int, error) {
	h.out.scan(p, h.sent)
	return h.conn.Write(p)
}

func (h *http2Conn) sent(f frame) {
	switch {
	case f.kind == frameSettings && f.flags&flagAck != 0 && !chans.Closed(h.greeted):
		close(h.greeted)
	case f.kind == frameHeaders:
		h.mu.Lock()
		defer h.mu.Unlock()
		if c := h.opener; c != nil {
			delete(h.awaiting, c.stream) // that was the late frame of a call which had been cancelled
			c.stream, h.awaiting[f.stream] = f.stream, c
			if f.stream > h.last {
				c.fate = refused
			}
		}
	}
}

func (h *http2Conn) received(f frame) {
	if f.kind != frameHeaders && f.kind != frameReset && f.kind != frameGoAway {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if f.kind == frameGoAway {
		h.last = min(h.last, f.word&maxStream)
		for stream, c := range h.awaiting {
			if stream > h.last {
				c.fate = refused
			}
		}
	} else if c := h.awaiting[f.stream]; c != nil {
		delete(h.awaiting, f.stream)
		if c.fate = answered; f.kind == frameReset && f.word == refusedStream {
			c.fate = refused
		}
	}
}
