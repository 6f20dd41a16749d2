package main

import (
	"log/slog"
	"net"
	"net/http"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmhttp"
)

// server returns a pool that serves HTTP on a listener which outlasts upgrades. The handler
// must be set before the swarm runs.
func server(handover *proc.Handover, name, address string, handler *http.Handler) (swarm.Pool, error) {
	l, err := handover.Listen(net.Listen, "tcp", address)
	if err != nil {
		return swarm.Pool{}, err
	}
	slog.Info(name, "url", "http://"+l.Addr().String())
	// No program has a slash in its name. The Version never changes, since an upgrade restarts the server anyway.
	return swarm.Pool{Name: "supervise/" + name, Version: "1", Runner: swarmhttp.Server{
		Listener: l,
		Handler:  http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*handler).ServeHTTP(w, r) }),
		Configure: func(server *http.Server) {
			server.Protocols = new(http.Protocols)
			server.Protocols.SetHTTP1(true)
			server.Protocols.SetUnencryptedHTTP2(true) // for gRPC
		},
	}}, nil
}
