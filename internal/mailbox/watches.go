package mailbox

import "github.com/swarm/swarm/internal/core/step"

// Watches holds the callers of WaitReady by the pools that they wait for, so that
// news of one pool wakes only those whom it concerns. The empty name stands for all
// pools. The caller locks it.
type Watches struct {
	byPool map[string]map[*Watch]struct{}
}

// Watch is one caller.
type Watch struct {
	// Woken receives when the caller has to look again.
	Woken chan struct{}
	// Lagging is the one pool whose readiness wakes it.
	Lagging string

	pools []string
}

// Add begins a watch of the pools, or of all.
func (ws *Watches) Add(pools []string) *Watch {
	if len(pools) == 0 {
		pools = []string{""}
	}
	if ws.byPool == nil {
		ws.byPool = map[string]map[*Watch]struct{}{}
	}
	w := &Watch{Woken: make(chan struct{}, 1), pools: pools}
	for _, name := range pools {
		if ws.byPool[name] == nil {
			ws.byPool[name] = map[*Watch]struct{}{}
		}
		ws.byPool[name][w] = struct{}{}
	}
	return w
}

// Remove ends a watch.
func (ws *Watches) Remove(w *Watch) {
	for _, name := range w.pools {
		if delete(ws.byPool[name], w); len(ws.byPool[name]) == 0 {
			delete(ws.byPool, name)
		}
	}
	if len(ws.byPool) == 0 {
		ws.byPool = nil // a map never gives its buckets back
	}
}

// Tell passes on the news of a step.
func (ws *Watches) Tell(news []step.News) {
	if ws.byPool == nil {
		return
	}
	toldAll := false
	for _, n := range news {
		switch {
		case n.Pool != "":
			wake(ws.byPool[n.Pool], n)
		case n.Final:
			for _, watches := range ws.byPool {
				wake(watches, n)
			}
		case !toldAll:
			toldAll = true
			wake(ws.byPool[""], n)
		}
	}
}

func wake(watches map[*Watch]struct{}, n step.News) {
	for w := range watches {
		if n.Final || w.Lagging == n.Pool {
			select {
			case w.Woken <- struct{}{}:
			default:
			}
		}
	}
}
