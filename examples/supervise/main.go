// Supervise keeps copies of any command running, and replaces them on SIGHUP
// without dropping a connection.
//
//	go build ./examples/supervise
//	./supervise -n 2 -listen 127.0.0.1:8000 -notify -- gunicorn app:app
//
// If the new copies fail, it logs why, and the old ones go on serving. SIGINT or
// SIGTERM shuts down, and a second one kills. With -http ADDR it serves a status
// page. supervise.service runs it under systemd.
//
// gunicorn says that it is ready before it has loaded the application. Give it
// --preload, or make -settle longer than the application takes to load.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmhttp"
)

var (
	copies = flag.Int("n", 1, "how many `copies` to run")
	listen = flag.String("listen", "", "listen on this TCP `address`, and pass the socket to each copy by LISTEN_FDS")
	notify = flag.Bool("notify", false, "a copy is ready when it sends READY=1 by sd_notify, and not as soon as it starts")
	settle = flag.Duration("settle", time.Second, "how long a new copy must stay ready before an old one is stopped")
	status = flag.String("http", "", "serve the status page on this `address`, to anyone who can reach it")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: supervise [flags] -- command [argument ...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() == 0 {
		misuse("no command to run")
	}
	if *copies < 1 || *copies > swarm.MaxSlots {
		misuse(fmt.Sprintf("-n must be from 1 to %d, not %d", swarm.MaxSlots, *copies))
	}
	if err := run(flag.Arg(0), flag.Args()[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "supervise:", err)
		os.Exit(1)
	}
}

func misuse(problem string) {
	fmt.Fprintln(os.Stderr, "supervise:", problem)
	flag.Usage()
	os.Exit(2)
}

func run(program string, args []string) error {
	// Two channels, so that a burst of reloads cannot crowd out a stop.
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)

	// The swarm would retry a missing program for ever, but here it is a typo.
	if _, err := exec.LookPath(program); err != nil {
		return err
	}
	command := proc.Command{Path: program, Args: args}
	if *notify {
		command.Ready = proc.Notify()
	}
	if *listen != "" {
		l, err := net.Listen("tcp", *listen)
		if err != nil {
			return fmt.Errorf("-listen: %w", err)
		}
		defer l.Close()
		command.Listeners = []net.Listener{l}
		slog.Info("listening", "address", l.Addr())
	}
	pool := filepath.Base(program)
	s, err := swarm.New(swarm.Options{}, swarm.Pool{Name: pool, Slots: *copies, Runner: command, Settle: *settle})
	if err != nil {
		return err
	}
	if *status != "" {
		l, err := net.Listen("tcp", *status)
		if err != nil {
			return fmt.Errorf("-http: %w", err)
		}
		server := &http.Server{Handler: swarmhttp.Handler(s), ReadHeaderTimeout: 10 * time.Second}
		defer server.Close()
		slog.Info("status page", "url", "http://"+l.Addr().String())
		go serveStatus(server, l)
	}
	go announce(s)

	stopping, killed := false, error(nil)
	for s.Tick() {
		select {
		case <-s.Wake():
		case <-reloads:
			s.Restart(pool) // the swarm logs the outcome, and the cause of a failure
		case <-stops:
			if stopping {
				killed = errors.New("killed the command on a second signal")
				s.Kill()
			}
			stopping = true
			s.Shutdown()
		}
	}
	return errors.Join(killed, s.Err())
}

func serveStatus(server *http.Server, l net.Listener) {
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		slog.Error("the status page is down", "error", err)
	}
}

// announce tells the log, and systemd if that started this program, when every
// copy is ready.
func announce(s *swarm.Swarm) {
	if s.WaitReady(context.Background()) != nil {
		return // a shutdown came first
	}
	slog.Info("ready", "copies", *copies)
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		slog.Warn("cannot notify systemd", "error", err)
	}
}
