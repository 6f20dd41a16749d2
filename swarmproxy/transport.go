package swarmproxy

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// idleTimeout is less than any common server keeps an idle connection: gunicorn closes one
// after 2 s, and Node after 5 s. A request that met such a close could not be sent again.
const idleTimeout = time.Second

// clients keep the connections to a pool's children.
type clients struct{ http1, http2 *http.Transport }

func newClients() clients {
	transport := func() *http.Transport {
		return &http.Transport{
			DialContext: dial, DisableCompression: true,
			IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: 4096, ExpectContinueTimeout: time.Second,
		}
	}
	c := clients{transport(), transport()}
	c.http1.Proxy, c.http2.Proxy = preventReplay, limitReplay
	c.http2.Protocols = new(http.Protocols)
	c.http2.Protocols.SetUnencryptedHTTP2(true)
	return c
}

// send passes the request to the child of the exchange's lease.
func (x *exchange) send(out *http.Request) (*http.Response, error) {
	network, address := x.lease.Child().Address()
	switch network {
	case "tcp", "tcp4", "tcp6":
		out.URL.Host = address
	case "unix":
		out.URL.Host = hex.EncodeToString([]byte(address)) + unixSuffix
	case "":
		return nil, errors.New("the child has no address: give its proc.Command an Address, or have its runner call SetAddress")
	default:
		return nil, fmt.Errorf("the child listens on the network %q, and not on tcp or unix", network)
	}
	if x.needsHTTP2(out) {
		return x.proxy.clients.http2.RoundTrip(out)
	}
	return x.proxy.clients.http1.RoundTrip(out)
}

func (x *exchange) needsHTTP2(out *http.Request) bool {
	if p := x.proxy.options.Protocol; p != Auto {
		return p == HTTP2 && out.Header.Get("Upgrade") == ""
	}
	if x.in.ProtoMajor != 2 {
		return false
	}
	kind := out.Header.Get("Content-Type")
	return x.in.TLS == nil || strings.HasPrefix(kind, "application/grpc") && !strings.HasPrefix(kind, "application/grpc-web")
}

// unixSuffix follows the path of a socket, which stands in hex where a URL has its host.
const unixSuffix = ".unix:80"

// A connection gets maxDialTime in all.
const firstDialTime, maxDialTime = 20 * time.Millisecond, 5 * time.Second

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if encoded, ok := strings.CutSuffix(address, unixSuffix); ok {
		path, err := hex.DecodeString(encoded)
		if err != nil {
			return nil, err
		}
		network, address = "unix", string(path)
	}
	deadline := time.Now().Add(maxDialTime)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	// On loopback, only a full queue delays a connection, and Python's holds five. The kernel
	// would try again after whole seconds, for all of a burst at once. A dial fails as soon as
	// the deadline has passed, but on a busy host ctx says so much later.
	for patience := firstDialTime; ; patience = min(patience+patience/8, maxDialTime) {
		conn, err := (&net.Dialer{Timeout: patience + rand.N(patience)}).DialContext(ctx, network, address)
		if failed, ok := errors.AsType[net.Error](err); !ok || !failed.Timeout() || ctx.Err() != nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}

// couldNotConnect is false for a request that is at fault itself, which no child would take.
func couldNotConnect(err error) bool { return errors.As(err, new(*net.OpError)) }

// preventReplay is called before each try of a request. After a connection has broken, a
// Transport sends a GET again by itself, though the child may have acted on it.
func preventReplay(out *http.Request) (*url.URL, error) {
	if out.Context().Value(exchangeKey{}).(*exchange).sent.Load() {
		return nil, errors.New("the child closed the connection without an answer")
	}
	return nil, nil
}

// limitReplay is the same for HTTP/2, where a Transport sends a request with no body again
// if the child says that it did not take it, by GOAWAY or as malformed. It would do so for ever.
func limitReplay(out *http.Request) (*url.URL, error) {
	if out.Context().Value(exchangeKey{}).(*exchange).written.Load() >= mostWrites {
		return nil, errors.New("the child keeps rejecting the request")
	}
	return nil, nil
}

const mostWrites = 3

type exchangeKey struct{}
