package swarmproxy_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
)

var overHTTP2 = swarmproxy.Options{Protocol: swarmproxy.HTTP2}

func TestClientOfHTTP2ReachesAChildOfHTTP1(t *testing.T) {
	child := httptest.NewServer(http.HandlerFunc(echoRequest))
	defer child.Close()
	for _, first := range []io.Reader{nil, unknownLength("body")} {
		s := open(t, defaults, swarm.Pool{Runner: at(child.Listener)})
		client := s.h2c()
		assert.Contains(t, summary(client.Do(s.request(http.MethodPut, "/", first))), "200 PUT / HTTP/1.1")
		assert.Contains(t, summary(client.Do(s.request(http.MethodPut, "/", unknownLength("body")))), "Content-Length: 4")

		call := s.request(http.MethodPost, "/", nil)
		call.Header = http.Header{"Content-Type": {"application/grpc"}, "Script_name": {"/pub"}}
		assert.Equal(t, "502 Bad Gateway", summary(client.Do(call)), "gRPC has no way to an HTTP/1 child")
		assert.Contains(t, s.logged(), "does not speak HTTP/2")
	}
}

func TestTargetAndHeadersPassOverHTTP2(t *testing.T) {
	s := open(t, overHTTP2, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(http.TrailerPrefix+"Sum", "1")
		w.Header().Set("Seen", fmt.Sprint(r.Proto, " ", r.RequestURI, " ", r.Header["User-Agent"]))
	})})
	for _, target := range []string{"/a%2Fb|c?x=%zz", "//a/b", "/?"} {
		response, err := http.ReadResponse(s.dial("GET %s HTTP/1.1\r\nHost: x\r\n\r\n", target).in, nil)
		require.NoError(t, err)
		assert.Equal(t, "HTTP/2.0 "+target+" []", response.Header.Get("Seen"))
		require.NoError(t, response.Body.Close())
	}
	response, err := s.h2c().Get(s.URL)
	require.Equal(t, "200", summary(response, err))
	assert.Equal(t, "1", response.Trailer.Get("Sum"), "of an empty answer")
}

func TestCallsShareAConnection(t *testing.T) {
	const calls = 50
	var (
		arrived, clients sync.WaitGroup
		from             sync.Map
	)
	arrived.Add(calls)
	s := open(t, overHTTP2, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		_, known := from.LoadOrStore(r.RemoteAddr, true)
		arrived.Done()
		arrived.Wait()
		fmt.Fprint(w, known)
	})})
	var connections atomic.Int32
	for range calls {
		clients.Go(func() {
			if s.get("/") != "200 true" {
				connections.Add(1)
			}
		})
	}
	clients.Wait()
	assert.EqualValues(t, 1, connections.Load())
}

const (
	dataFrame, headersFrame, resetFrame, settingsFrame, goAwayFrame = 0, 1, 3, 4, 7
	endStream, endHeaders                                           = 1, 4
	protocolError, refusedStream                                    = 1, 7
)

func (w *wire) frame(kind, flags byte, stream uint32, payload ...byte) {
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream), payload...))
}

// scriptedHTTP2 reads each request to its end, and leaves the answer to reply. Its bodies go to the channel.
func scriptedHTTP2(bodies chan<- string, reply func(w *wire, stream uint32)) swarm.RunnerFunc {
	return rawServer(func(w *wire) {
		_, _ = w.in.Discard(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
		w.frame(settingsFrame, 0, 0)
		var body []byte
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(w.in, head); err != nil {
				return
			}
			payload := make([]byte, binary.BigEndian.Uint32(head)>>8)
			if _, _ = io.ReadFull(w.in, payload); head[3] == dataFrame {
				body = append(body, payload...)
			}
			if head[3] <= headersFrame && head[4]&endStream != 0 {
				bodies <- string(body)
				body = nil
				reply(w, binary.BigEndian.Uint32(head[5:]))
			}
		}
	})
}

func TestCallIsSentAgainOnlyIfTheChildSaysThatItDidNotTakeIt(t *testing.T) {
	reset := func(code byte) func(*wire, uint32) {
		return func(w *wire, stream uint32) { w.frame(resetFrame, 0, stream, 0, 0, 0, code) }
	}
	goAway := func(last byte) func(*wire, uint32) {
		return func(w *wire, _ uint32) {
			w.frame(goAwayFrame, 0, 0, 0, 0, 0, last, 0, 0, 0, 0)
			w.Close()
		}
	}
	for name, c := range map[string]struct {
		turnDown     func(*wire, uint32)
		times, tries int
		want         string
	}{
		"refused":             {reset(refusedStream), 2, 3, "204"},
		"refused for ever":    {reset(refusedStream), 100, 8, "503 Service Unavailable"},
		"past a GOAWAY":       {goAway(0), 2, 3, "204"},
		"within a GOAWAY":     {goAway(1), 1, 1, "502 Bad Gateway"},
		"reset as malformed":  {reset(protocolError), 1, 1, "502 Bad Gateway"},
		"the connection ends": {func(w *wire, _ uint32) { w.Close() }, 1, 1, "502 Bad Gateway"},
	} {
		for _, body := range []io.Reader{strings.NewReader("body"), unknownLength("body")} {
			var tries atomic.Int32
			bodies := make(chan string, 100)
			s := open(t, overHTTP2, swarm.Pool{Runner: scriptedHTTP2(bodies, func(w *wire, stream uint32) {
				if int(tries.Add(1)) <= c.times {
					c.turnDown(w, stream)
				} else {
					const status204 = 0x89
					w.frame(headersFrame, endStream|endHeaders, stream, status204)
				}
			})})
			assert.Equal(t, c.want, s.post("/", body), name)
			require.Len(t, bodies, c.tries, name)
			for range c.tries {
				assert.Equal(t, "body", <-bodies, name)
			}
		}
	}
}

func TestCallEndsThoughItsClientsSideIsOpen(t *testing.T) {
	for want, end := range map[string]func(http.ResponseWriter){
		"5":  func(w http.ResponseWriter) { w.Header().Set(http.TrailerPrefix+"Grpc-Status", "5") },
		"14": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
	} {
		s := open(t, defaults, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Trace_id"))
			_ = http.NewResponseController(w).Flush()
			end(w)
		})})
		body, unfinished := io.Pipe()
		call := s.request(http.MethodPost, "/", body)
		call.Header = http.Header{"Content-Type": {"application/grpc"}, "Trace_id": {"kept"}}
		response, err := s.h2c().Do(call)
		require.NoError(t, err)
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, []string{"kept", want}, []string{string(text), response.Trailer.Get("Grpc-Status")})
		unfinished.Close()
		require.NoError(t, response.Body.Close())
	}
}

func TestCallThatCrossesAGoAwayIsSentAgain(t *testing.T) {
	var runs atomic.Int32
	s := open(t, overHTTP2, swarm.Pool{Runner: server(func(w http.ResponseWriter, _ *http.Request) {
		if runs.Add(1)%20 == 0 {
			w.Header().Set("Connection", "close") // which the server turns into a GOAWAY
		}
	})})
	const clients, each = 8, 250
	var calling sync.WaitGroup
	for range clients {
		calling.Go(func() {
			for range each {
				assert.Equal(t, "200", s.post("/", strings.NewReader("body")))
			}
		})
	}
	calling.Wait()
	assert.EqualValues(t, clients*each, runs.Load())
}

// The race detector shows it if the server still reads a hint's header when the proxy has gone on.
func TestClientOfHTTP2LeavesWhileItIsSentHints(t *testing.T) {
	s := open(t, swarmproxy.Options{Protocol: swarmproxy.HTTP1}, swarm.Pool{Runner: rawServer(func(w *wire) {
		w.request()
		w.say("%s", strings.Repeat("HTTP/1.1 103 Early Hints\r\n"+strings.Repeat("Link: </a>\r\n", 30)+"\r\n", 20))
		w.request()
	})})
	client := s.h2c()
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for range 100 {
				ctx, leave := context.WithCancel(t.Context())
				ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error { leave(); return nil }})
				assert.Contains(t, summary(client.Do(s.request(http.MethodGet, "/", nil).WithContext(ctx))), "canceled")
				leave()
			}
		})
	}
	clients.Wait()
}
