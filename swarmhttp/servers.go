package swarmhttp

import (
	"net/http"
	"sync"
)

// servers tells streams when their server shuts down. Shutdown waits for every
// handler and ends no request's context, so one open page would hold it for ever.
type servers struct {
	mu      sync.Mutex
	closing map[*http.Server]chan struct{}
}

// shutdown returns a channel that is closed when the request's server shuts down.
func (ss *servers) shutdown(r *http.Request) <-chan struct{} {
	if c, ok := r.Context().Value(connKey{}).(*conn); ok {
		return c.stop // a Server takes requests so late in a stop that a hook might miss Shutdown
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
