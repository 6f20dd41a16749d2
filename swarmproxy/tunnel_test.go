package swarmproxy_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
	"github.com/swarm/swarm/swarmproxy"
)

const upgradeTo = "GET / HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: %s\r\n\r\n"

// echoSocket sends its first bytes with the header, echoes, and has the last word.
var echoSocket = swarm.Pool{Settle: time.Millisecond, DrainTimeout: time.Hour, Runner: rawServer(func(w *wire) {
	w.request()
	w.say("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\nhello ")
	_, _ = io.Copy(w, w.in)
	w.say("bye")
})}

// switched reads the answer to an upgrade that came with the first bytes, "early".
func switched(t *testing.T, w *wire) *wire {
	require.Equal(t, "101", w.answer())
	assertYields(t, []byte("hello early"), io.LimitReader(w.in, 11))
	return w
}

type halfCloser struct{ *net.TCPConn }

func (h halfCloser) Close() error { return h.CloseWrite() }

func TestWebSocketHoldsItsLease(t *testing.T) {
	s := open(t, overHTTP2, echoSocket)
	socket := switched(t, s.dial(upgradeTo+"early", "websocket"))
	converse(t, s, halfCloser{socket.Conn.(*net.TCPConn)}, socket.in)
	assertYields(t, []byte("bye"), socket.in)
}

func TestWebSocketHoldsUpAStopOnlyAsLongAsItMay(t *testing.T) {
	s := open(t, swarmproxy.Options{UpgradeDrainTimeout: time.Millisecond}, echoSocket)
	socket := switched(t, s.dial(upgradeTo+"early", "websocket"))
	require.NoError(t, s.Restart("web").Wait(t.Context()))
	assertYields(t, nil, socket.in)

	l := listen(t)
	front := swarm.Pool{Name: "front", Runner: swarmhttp.Server{Listener: l, Handler: s.Config.Handler}, StopTimeout: time.Hour}
	require.NoError(t, s.Update(front).Wait(t.Context()))
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	socket = newWire(conn)
	socket.say(upgradeTo+"early", "websocket")
	switched(t, socket)
	require.NoError(t, s.Remove("front").Wait(t.Context()))
	assertYields(t, nil, socket.in)
}

func TestUpgradeToHTTPIsAnOrdinaryRequest(t *testing.T) {
	s := open(t, defaults, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Connection")+r.Header.Get("Upgrade"))
	})})
	for offer, want := range map[string]string{"h2c": "200", "H2C": "200", "HTTP/2.0, TLS/1.2": "200", "h2c, websocket": "200 Upgradewebsocket"} {
		assert.Equal(t, want, s.dial(upgradeTo, offer).answer())
	}
}
