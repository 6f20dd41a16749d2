// Command proxyhost is a proxy for one back end. It listens on 127.0.0.1:$PORT until
// SIGTERM, for HTTP/1 and unencrypted HTTP/2.
//
// Usage: proxyhost [-bare [-h2c]] [-cpuprofile FILE] BACKEND
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"runtime/pprof"
	"sync"
	"syscall"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
)

var (
	bare    = flag.Bool("bare", false, "use a tuned httputil.ReverseProxy, and not swarmproxy")
	h2c     = flag.Bool("h2c", false, "have the bare proxy speak HTTP/2 to the back end")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

func main() {
	flag.Parse()
	if *profile != "" {
		file, err := os.Create(*profile)
		check(err)
		defer file.Close()
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	proxy := swarmProxy
	if *bare {
		proxy = bareProxy
	}
	server := http.Server{Addr: "127.0.0.1:" + os.Getenv("PORT"), Handler: proxy(flag.Arg(0)), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { check(server.ListenAndServe()) }()
	<-ctx.Done()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// swarmProxy has one child, which only stands for the back end.
func swarmProxy(backend string) http.Handler {
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.DiscardHandler)}, swarm.Pool{
		Name: "p",
		Runner: swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
			c.SetAddress("tcp", backend)
			c.Ready()
			<-ctx.Done()
			return nil
		}),
	})
	check(err)
	go func() { check(s.Run(context.Background())) }()
	proxy, err := swarmproxy.New(s, "p", swarmproxy.Options{})
	check(err)
	return proxy
}

func bareProxy(backend string) http.Handler {
	target := &url.URL{Scheme: "http", Host: backend}
	transport := &http.Transport{MaxIdleConnsPerHost: 4096, DisableCompression: true, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!*h2c)
	transport.Protocols.SetUnencryptedHTTP2(*h2c)
	return &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(target); r.SetXForwarded() },
		Transport:  transport,
		BufferPool: &bufferPool{sync.Pool{New: func() any { return new([32 << 10]byte) }}},
	}
}

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte { return p.pool.Get().(*[32 << 10]byte)[:] }

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[32 << 10]byte)(b)) }
