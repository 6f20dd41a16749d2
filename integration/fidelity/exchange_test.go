//go:build linux

package fidelity

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// An exchange is a script for a client and a child. A client that expects 100 Continue waits for it.
type exchange struct {
	name            string
	request, answer string // as on the wire
	hangUp          bool   // the child closes the connection after its answer
	early           bool   // the child answers before it reads the body
	streamed        bool   // both proxies are told not to read the body first
}

func (x exchange) requestHead() message {
	return readHead(bufio.NewReader(strings.NewReader(x.request)))
}

// A view is what the two ends of an exchange saw.
type view struct {
	request message   // at the child
	repeats int       // how many more requests the child got
	interim []message // at the client, as is the rest
	answer  message
	next    int // the status of the next answer on the connection; 0 if that was closed
}

func (v view) clone() view {
	v.request, v.answer = v.request.clone(), v.answer.clone()
	return v
}

func (v view) String() string {
	text := fmt.Sprintf("the child got, with %d repeats:\n%v", v.repeats, v.request)
	for _, m := range v.interim {
		text += "the client got first:\n" + m.String()
	}
	return text + fmt.Sprintf("the client got:\n%vand next: %d\n", v.answer, v.next)
}

// Each exchange is followed by this one, which shows whether its connections were left in order.
const (
	nextRequest = "GET /next HTTP/1.1\r\nHost: next\r\n\r\n"
	nextAnswer  = "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"
)

// A child plays its part in one exchange after another.
type child struct {
	mu      sync.Mutex
	script  exchange
	got     []message
	settled chan struct{} // closed when the client has its answer
}

func (c *child) serve(conn net.Conn) {
	defer conn.Close()
	for r := bufio.NewReader(conn); ; {
		m := readHead(r)
		if m.broken {
			return
		}
		if m.word(1) == "/next" {
			_, _ = io.WriteString(conn, nextAnswer)
			continue
		}
		c.mu.Lock()
		x, settled := c.script, c.settled
		c.mu.Unlock()
		if !x.early {
			m.readBody(r, false)
		}
		c.mu.Lock()
		c.got = append(c.got, m)
		c.mu.Unlock()
		_, _ = io.WriteString(conn, x.answer) // the client sees what is missing
		if x.early {
			<-settled
			m.readBody(r, false)
		}
		if strings.HasPrefix(x.answer, "HTTP/1.1 101") {
			_, _ = io.CopyN(conn, r, int64(len(tunnelled)))
		}
		if x.hangUp {
			return
		}
	}
}

// tunnelled is what the client sends, and the child sends back, once they have switched protocols.
const tunnelled = "\x81\x00\r\n\r\n\xff"

// play runs an exchange through the proxy at the address.
func (c *child) play(t *testing.T, address string, x exchange) (v view) {
	settled := make(chan struct{})
	settle := sync.OnceFunc(func() { close(settled) })
	defer settle()
	c.mu.Lock()
	c.script, c.got, c.settled = x, nil, settled
	c.mu.Unlock()

	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer conn.Close()
	deadline := time.Now().Add(patience)
	require.NoError(t, conn.SetDeadline(deadline))
	send := func(text string) { _, _ = io.WriteString(conn, text) } // a proxy may refuse, and close
	r, asked := bufio.NewReader(conn), x.requestHead()

	now, later := x.request, ""
	if asked.expects100() && !asked.old() {
		now, later, _ = strings.Cut(x.request, "\r\n\r\n")
		now += "\r\n\r\n"
	}
	send(now)
	for v.answer = readHead(r); v.answer.interim(); v.answer = readHead(r) {
		v.interim = append(v.interim, v.answer)
		send(later)
		later = ""
	}
	switch status := v.answer.status(); {
	case status == http.StatusSwitchingProtocols:
		send(tunnelled)
		v.answer.readBody(r, true)
	case asked.word(0) != http.MethodHead && status != http.StatusNoContent && status != http.StatusNotModified:
		v.answer.readBody(r, true)
	}
	settle()

	c.mu.Lock()
	if len(c.got) > 0 {
		v.request, v.repeats = c.got[0], len(c.got)-1
	}
	c.mu.Unlock()
	if unsent := later != "" || x.early && x.streamed; !unsent { // or it would be taken for the body
		send(nextRequest)
		v.next = readHead(r).status()
	}
	require.True(t, time.Now().Before(deadline), "%s hangs at %s\nrequest: %.1000q\nanswer:  %.1000q\n%v", x.name, address, x.request, x.answer, v)
	return v
}
