// Metrics exports a swarm to Prometheus. It runs a steady pool and one that
// keeps crashing, and serves /metrics beside the swarm's page. To do the same in
// another host, copy collector.go.
//
//	go run ./examples/metrics -http 127.0.0.1:2112
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
)

func main() {
	address := flag.String("http", "127.0.0.1:2112", "the `address` to listen on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *address, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, address string, out io.Writer) error {
	s, err := swarm.New(swarm.Options{},
		swarm.Pool{Name: "steady", Slots: 3, Runner: swarm.Func(steady)},
		swarm.Pool{Name: "flaky", Runner: swarm.Func(flaky)})
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s})
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/", swarmhttp.Handler(s))

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "http://%s/metrics\n", listener.Addr())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		s.Shutdown()
	}()

	err = s.Run(ctx)
	closing, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err = errors.Join(err, server.Shutdown(closing))
	if failure := <-served; !errors.Is(failure, http.ErrServerClosed) {
		err = errors.Join(err, failure)
	}
	return err
}

func steady(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func flaky(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(500 * time.Millisecond):
		return errors.New("lost its connection")
	}
}
