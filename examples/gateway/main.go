// Gateway puts named back ends behind one address. Each starts at its first request, and
// only one runs at a time, as models that share a GPU must.
//
//	go build ./examples/gateway
//	./gateway 'small=llama-server -m small.gguf --port $PORT' 'files=python3 -m http.server -b 127.0.0.1 $PORT'
//	curl 127.0.0.1:8000/files/
//
// A back end is a shell command that listens on $PORT. If it fails to start, the request
// gets status 503, and the log has the end of its output.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmhttp"
	"github.com/swarm/swarm/swarmproxy"
)

var (
	listen = flag.String("listen", "127.0.0.1:8000", "serve on this `address`")
	health = flag.String("health", "", "a back end is ready when a GET of this `path` succeeds, and not as soon as it listens")
	drain  = flag.Duration("drain", 10*time.Minute, "how long a back end's open requests may hold up the next back end")
	idle   = flag.Duration("idle", 5*time.Minute, "stop a back end after this long without a request")
)

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(backends []string) error {
	if len(backends) == 0 {
		return errors.New("usage: gateway [flags] name=command [name=command ...]")
	}
	var pools []swarm.Pool
	for _, backend := range backends {
		parts := regexp.MustCompile(`(?s)^(\w[\w.-]*)=(.+)$`).FindStringSubmatch(backend)
		if parts == nil {
			return fmt.Errorf("%q is not name=command, with a name of letters, digits, dots and dashes", backend)
		}
		command := proc.Command{Path: "sh", Args: []string{"-c", parts[2]}, Address: proc.FreePort, StopGroup: true, OutputInErrors: true}
		if *health != "" {
			command.Ready = proc.HTTP(*health)
		}
		pools = append(pools, swarm.Pool{
			Name: parts[1], Runner: command, IdleTimeout: *idle, DrainTimeout: *drain, Limit: swarm.Limit{Name: "all"},
		})
	}
	l, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	log.Printf("serving http://%s", l.Addr())
	mux := http.NewServeMux()
	front := swarm.Pool{Name: "gateway/front", Runner: swarmhttp.Server{Listener: l, Handler: mux}, StopTimeout: *drain}
	s, err := swarm.New(swarm.Options{}, append(pools, front)...)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		// A request may have to wait for each other back end to drain, and for its own to start.
		proxy, err := swarmproxy.New(s, pool.Name, swarmproxy.Options{HoldTimeout: time.Duration(len(pools)) * (*drain + time.Minute)})
		if err != nil {
			return err
		}
		mux.Handle("/"+pool.Name+"/", http.StripPrefix("/"+pool.Name, proxy))
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // outlive whatever reads the log
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return s.Run(ctx)
}
