// Package httpstop tells handlers that have no end of their own when their server stops. It
// waits for every handler and ends no request's context, so one of those would hold it for ever.
package httpstop

import (
	"context"
	"net/http"
	"sync"
)

type key struct{}

// With is for a server that takes requests so late in its stop that a hook might miss Shutdown.
// It returns the context for its connections, given a channel that it closes as it begins to stop.
func With(ctx context.Context, stop <-chan struct{}) context.Context {
	return context.WithValue(ctx, key{}, stop)
}

// Servers are those that a handler has been called by. The zero value is ready to use.
type Servers struct {
	mu      sync.Mutex
	closing map[*http.Server]chan struct{}
}

// Stopping returns a channel that is closed when the request's server stops.
func (ss *Servers) Stopping(r *http.Request) <-chan struct{} {
	if stop, ok := r.Context().Value(key{}).(<-chan struct{}); ok {
		return stop
	}
	server, ok := r.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok {
		return nil
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.closing == nil {
		ss.closing = map[*http.Server]chan struct{}{}
	}
	closing := ss.closing[server]
	if closing == nil { // a server never forgets a hook, so it gets only one
		closing = make(chan struct{})
		ss.closing[server] = closing
		server.RegisterOnShutdown(sync.OnceFunc(func() { close(closing) }))
	}
	return closing
}
