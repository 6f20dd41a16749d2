package bench

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

const (
	greeting        = "hello"
	event           = "data: {\"id\":12345,\"delta\":\"a few words of an answer\"}\n\n"
	eventsInAStream = 50
)

var large = make([]byte, 10_000_000)

// traffic is one kind of request.
type traffic struct {
	serve func(*testing.B) backend
	dial  func(b *testing.B, address string) caller
}

// caller makes requests on one connection. A warm request is a small one, which
// has the proxy connect to its back end.
type caller struct{ warm, call func() error }

func overHTTP(call func(*connection) error) traffic {
	return traffic{serveHTTP, func(b *testing.B, address string) caller {
		c := connect(b, address)
		return caller{c.get, func() error { return call(c) }}
	}}
}

// receipts has a channel for each connection, by its name, on which it confirms each event.
var receipts sync.Map

func serveHTTP(b *testing.B) backend {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			_, _ = io.WriteString(w, greeting)
		}
	})
	mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(large)))
		_, _ = w.Write(large)
	})
	// Each event waits until the one before has arrived. Otherwise a proxy that fell
	// behind would pass many at once, and seem the cheaper for it.
	mux.HandleFunc("/events/{to}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("X-Accel-Buffering", "no")
		arrived, _ := receipts.Load(r.PathValue("to"))
		for range eventsInAStream {
			_, _ = io.WriteString(w, event)
			w.(http.Flusher).Flush()
			select {
			case <-arrived.(chan struct{}):
			case <-r.Context().Done():
				return
			}
		}
	})
	server := httptest.NewServer(mux)
	b.Cleanup(server.Close)
	return backend{address: server.Listener.Addr().String()}
}

// connection is an HTTP/1.1 client that takes little of the processors from the proxy.
type connection struct {
	net.Conn
	answers *bufio.Reader
	buffer  []byte
	host    string
}

func connect(b *testing.B, address string) *connection {
	conn, err := net.Dial("tcp", address)
	require.NoError(b, err)
	b.Cleanup(func() { conn.Close() })
	require.NoError(b, conn.SetDeadline(time.Now().Add(10*time.Minute)))
	return &connection{conn, bufio.NewReader(conn), make([]byte, 64<<10), address}
}

// head is the start of a request, up to a body of that length.
func (c *connection) head(path string, length int) []byte {
	const common = " HTTP/1.1\r\nAccept: */*\r\nUser-Agent: bench\r\nHost: "
	if length == 0 {
		return []byte("GET " + path + common + c.host + "\r\n\r\n")
	}
	return []byte("POST " + path + common + c.host + "\r\nContent-Length: " + strconv.Itoa(length) + "\r\n\r\n")
}

// exchange sends the parts, and reads an answer of that length. If each is not nil,
// it gets the number of bytes of each read.
func (c *connection) exchange(parts net.Buffers, length int, each func(int)) error {
	if _, err := parts.WriteTo(c.Conn); err != nil {
		return err
	}
	answer, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	got := 0
	for err == nil {
		var n int
		n, err = answer.Body.Read(c.buffer)
		got += n
		if each != nil && answer.StatusCode == http.StatusOK {
			each(n)
		}
	}
	if answer.StatusCode != http.StatusOK || got != length {
		return fmt.Errorf("%s, with %d bytes of %d: %w", answer.Status, got, length, err)
	}
	return nil
}

func (c *connection) get() error { return c.post(0) }

func (c *connection) post(length int) error {
	return c.exchange(net.Buffers{c.head("/", length), large[:length]}, len(greeting), nil)
}

func (c *connection) download() error {
	return c.exchange(net.Buffers{c.head("/large", 0)}, len(large), nil)
}

func (c *connection) stream() error {
	name, arrived := strings.ReplaceAll(c.LocalAddr().String()+c.host, ":", "-"), make(chan struct{}, eventsInAStream)
	receipts.Store(name, arrived)
	defer receipts.Delete(name)
	unconfirmed := 0
	return c.exchange(net.Buffers{c.head("/events/"+name, 0)}, eventsInAStream*len(event), func(n int) {
		for unconfirmed += n; unconfirmed >= len(event); unconfirmed -= len(event) {
			arrived <- struct{}{}
		}
	})
}

// unaryGRPC calls the health service that comes with grpc-go.
var unaryGRPC = traffic{
	serve: func(b *testing.B) backend {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		server := grpc.NewServer()
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
		go func() { _ = server.Serve(l) }() // the calls fail if it does
		b.Cleanup(server.Stop)
		return backend{address: l.Addr().String(), grpc: true}
	},
	dial: func(b *testing.B, address string) caller {
		conn, err := grpc.NewClient("passthrough:"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		require.NoError(b, err)
		b.Cleanup(func() { conn.Close() })
		client := grpc_health_v1.NewHealthClient(conn)
		call := func() error {
			_, err := client.Check(b.Context(), &grpc_health_v1.HealthCheckRequest{})
			return err
		}
		return caller{call, call}
	},
}
