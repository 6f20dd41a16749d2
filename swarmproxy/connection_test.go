package swarmproxy_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func TestIdleConnectionIsClosedByTheProxy(t *testing.T) {
	closed := make(chan struct{})
	s := open(t, defaults, swarm.Pool{Runner: rawServer(func(w *wire) {
		w.request()
		w.say(noContent)
		_, _ = io.Copy(io.Discard, w)
		close(closed)
	})})
	assert.Equal(t, "204", s.get("/"))
	<-closed
}

func TestConnectionEndsWithItsChild(t *testing.T) {
	// The listener and its connections outlast each child, as if it had left a process behind.
	l, crash := listen(t), make(chan struct{})
	s := open(t, defaults, swarm.Pool{Backoff: swarm.BackoffOptions{Base: 1}, Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		c.SetAddress("tcp", l.Addr().String())
		c.Ready()
		select {
		case <-crash:
		case <-ctx.Done():
		}
		return ctx.Err()
	})})
	accept := func() (client, child *wire) {
		client = s.dial("POST / HTTP/1.1\r\nHost: x\r\n\r\n")
		conn, err := l.Accept()
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		child = newWire(conn)
		require.NotNil(t, child.request())
		return client, child
	}
	waiting, busy := accept()
	served, idle := accept()
	idle.say(noContent)
	require.Equal(t, "204", served.answer())

	crash <- struct{}{}
	assert.Equal(t, "502 Bad Gateway", waiting.answer())
	assert.Nil(t, busy.request())
	assert.Nil(t, idle.request())
	client, successor := accept()
	successor.say(noContent)
	assert.Equal(t, "204", client.answer())
}

// dropsSecond answers the first request of each connection, and closes it on reading the second.
func dropsSecond(seen *atomic.Int32) swarm.RunnerFunc {
	return rawServer(func(w *wire) {
		for first := true; ; first = false {
			r := w.request()
			if r == nil {
				return
			}
			if r.URL.Path != "/warm" {
				seen.Add(1)
			}
			if _, _ = io.Copy(io.Discard, r.Body); !first || r.URL.Path == "/crash" {
				return
			}
			w.say(noContent)
		}
	})
}

func TestOnlyASafeRequestOnAReusedConnectionIsSentOnceMore(t *testing.T) {
	for _, c := range []struct {
		method, path, want string
		warm               bool
		seen               int32
	}{
		{"GET", "/", "204", true, 2},
		{"HEAD", "/", "204", true, 2},
		{"OPTIONS", "/", "204", true, 2},
		{"GET", "/crash", "502 Bad Gateway", true, 2},
		{"GET", "/crash", "502 Bad Gateway", false, 1},
		{"POST", "/", "502 Bad Gateway", true, 1},
		{"PUT", "/", "502 Bad Gateway", true, 1},
		{"DELETE", "/", "502 Bad Gateway", true, 1},
	} {
		var seen [2]atomic.Int32
		s := open(t, defaults, bySlot(dropsSecond(&seen[0]), dropsSecond(&seen[1])))
		require.NoError(t, s.WaitReady(t.Context()))
		if c.warm {
			require.Equal(t, []string{"204", "204"}, []string{s.get("/warm"), s.get("/warm")})
		}
		assert.Equal(t, c.want, s.answer(s.request(c.method, c.path, strings.NewReader("body"))), c)
		assert.ElementsMatch(t, []int32{c.seen, 0}, []int32{seen[0].Load(), seen[1].Load()}, c)
	}
}

func TestRequestThatCrashesAChildGoesToNoOther(t *testing.T) {
	var seen atomic.Int32
	s := open(t, defaults, swarm.Pool{Slots: 2, Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		ctx, crash := context.WithCancel(ctx)
		defer crash()
		return server(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/crash" {
				seen.Add(1)
				crash()
				<-c.Exited()
				panic(http.ErrAbortHandler)
			}
		})(ctx, c)
	})})
	require.NoError(t, s.WaitReady(t.Context()))
	require.Equal(t, []string{"200", "200"}, []string{s.get("/"), s.get("/")})
	assert.Equal(t, "502 Bad Gateway", s.get("/crash"))
	assert.EqualValues(t, 1, seen.Load())
}

func TestIdleConnectionThatTheChildHasSpoiledIsNotUsed(t *testing.T) {
	for name, spoil := range map[string]func(*wire){
		"closed":          func(w *wire) { w.Close() },
		"a second answer": func(w *wire) { w.say("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret") },
	} {
		conns := make(chan *wire, 2)
		s := open(t, defaults, swarm.Pool{Runner: rawServer(func(w *wire) {
			conns <- w
			for w.request() != nil {
				w.say(noContent)
			}
		})})
		require.Equal(t, "204", s.post("/", nil))
		spoil(<-conns)
		time.Sleep(20 * time.Millisecond) // only Linux delivers on loopback within the call
		assert.Equal(t, "204", s.post("/", nil), name)
	}
}

func TestMalformedAnswerIsABadGateway(t *testing.T) {
	for cause, answer := range map[string]string{
		"status 099":       "HTTP/1.1 099 Odd\r\n\r\n",
		"malformed":        "hello\r\n\r\n",
		"is over":          "HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", 2<<20) + "\r\n\r\n",
		"is over 1048576":  strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 100_000),
		"was not on offer": "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
	} {
		s := open(t, defaults, swarm.Pool{Runner: rawServer(func(w *wire) {
			w.request()
			w.say("%s", answer)
		})})
		assert.Equal(t, "502 Bad Gateway", s.get("/"))
		assert.Contains(t, s.logged(), cause)
	}
}
