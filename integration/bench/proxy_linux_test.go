package bench

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// together has all the callers do something at once, and waits for them.
func together(b *testing.B, callers []caller, do func(caller) error) {
	errs := make(chan error, len(callers))
	for _, c := range callers {
		go func() { errs <- do(c) }()
	}
	for range callers {
		require.NoError(b, <-errs)
	}
}

// load is the work of one round: each connection makes its requests back to back.
type load struct{ connections, each, rounds int }

// through returns a side that measures the proxy's processor time for a request.
func (l load) through(b *testing.B, p proxy, kind traffic, to backend) side {
	process := p.start(b, to)
	callers := make([]caller, l.connections)
	for i := range callers {
		callers[i] = kind.dial(b, process.address)
	}
	require.NoError(b, callers[0].warm())
	return side{p.name, func() time.Duration {
		// The proxy may have closed its idle connections during the other side's turn.
		together(b, callers, func(c caller) error { return c.warm() })
		pids := tree(b, process.pid)
		before := processorTime(b, pids)
		together(b, callers, func(c caller) (err error) {
			for i := 0; i < l.each && err == nil; i++ {
				err = c.call()
			}
			return err
		})
		return (processorTime(b, pids) - before) / time.Duration(l.connections*l.each)
	}}
}

// BenchmarkProxy compares the processor time that proxies take for a request, each as a
// process of its own. The ratio is swarmproxy's over the peer's. The names have the
// form GET/32/nginx, with the number of connections in the middle.
func BenchmarkProxy(b *testing.B) {
	own, bare := goProxies(b)
	for _, c := range []struct {
		name  string
		kind  traffic
		loads []load
	}{
		{"GET", overHTTP((*connection).get), []load{{32, 100, 11}, {1000, 8, 5}}},
		{"POST", overHTTP(func(c *connection) error { return c.post(1024) }), []load{{32, 100, 11}, {1000, 8, 5}}},
		{"download", overHTTP((*connection).download), []load{{32, 1, 5}, {1000, 1, 1}}},
		{"upload", overHTTP(func(c *connection) error { return c.post(len(large)) }), []load{{32, 1, 5}}},
		{"stream", overHTTP((*connection).stream), []load{{32, 3, 11}, {1000, 1, 3}}},
		{"gRPC", unaryGRPC, []load{{32, 50, 11}, {1000, 4, 5}}},
	} {
		for _, l := range c.loads {
			for _, peer := range []proxy{bare, nginx, caddy} {
				b.Run(fmt.Sprintf("%s/%d/%s", c.name, l.connections, peer.name), func(b *testing.B) {
					to := c.kind.serve(b)
					compare(b, l.rounds, l.through(b, own, c.kind, to), l.through(b, peer, c.kind, to))
				})
			}
		}
	}
}

// BenchmarkSlowUploads compares the host's peak resident memory under 1,000 and under 100
// uploads of 1 MB, which all come in at once, a piece at a time.
func BenchmarkSlowUploads(b *testing.B) {
	const length, piece = 1_000_000, 10_000
	own, _ := goProxies(b)
	to := serveHTTP(b)
	peakMB := func(uploads int) float64 {
		host := own.start(b, to)
		defer host.stop()
		send := func(c *connection, data []byte) {
			_, err := c.Write(data)
			require.NoError(b, err)
		}
		clients := make([]*connection, uploads)
		for i := range clients {
			clients[i] = connect(b, host.address)
			defer clients[i].Close()
			send(clients[i], clients[i].head("/", length))
		}
		for range length/piece - 1 {
			for _, c := range clients {
				send(c, large[:piece])
			}
		}
		require.Eventually(b, func() bool { return field(b, host.pid, "io", "rchar:") >= uploads*(length-piece) },
			time.Minute, 10*time.Millisecond, "the host reads what was sent")
		for _, c := range clients {
			require.NoError(b, c.exchange(net.Buffers{large[:piece]}, len(greeting), nil))
		}
		return float64(field(b, host.pid, "status", "VmHWM:")) / 1024
	}
	var many, few []float64
	for b.Loop() {
		for range 3 {
			many, few = append(many, peakMB(1000)), append(few, peakMB(100))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(many), "1000-MB")
	b.ReportMetric(median(few), "100-MB")
	b.ReportMetric(median(many)/median(few), "ratio")
}
