package swarmproxy

import (
	"net/http"

	"github.com/swarm/swarm/swarmproxy/internal/spool"
)

// SetStore gives a proxy a store of its own.
func SetStore(h http.Handler, store *spool.Store) { h.(*proxy).store = store }
