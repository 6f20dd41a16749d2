// Package output carries what children print to the host's writers.
package output

import (
	"io"
	"sync"
)

// Gate lets one write at a time through to a writer that children share, across
// pools and swarms. It is a channel, so that a wait for it can be given up.
type Gate struct {
	key    any
	writer io.Writer // keeps the addresses in key from being used again
	turn   chan struct{}
	users  int // guarded by gates
}

var gates struct {
	sync.Mutex
	byKey map[any]*Gate
}

// AcquireGate returns the gate of w, which the caller must Release.
func AcquireGate(w io.Writer) *Gate {
	key := identify(w)
	gates.Lock()
	defer gates.Unlock()
	g := gates.byKey[key]
	if g == nil {
		if gates.byKey == nil {
			gates.byKey = map[any]*Gate{}
		}
		g = &Gate{key: key, writer: w, turn: make(chan struct{}, 1)}
		gates.byKey[key] = g
	}
	g.users++
	return g
}

// Release undoes AcquireGate.
func (g *Gate) Release() {
	gates.Lock()
	defer gates.Unlock()
	if g.users--; g.users == 0 {
		delete(gates.byKey, g.key)
	}
}

// Pass calls write when it is this caller's turn, unless abandon closes first.
func (g *Gate) Pass(abandon <-chan struct{}, write func()) {
	select {
	case <-abandon:
		return
	default:
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
		write()
	case <-abandon:
	}
}
