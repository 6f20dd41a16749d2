package proc

import (
	"io"
	"reflect"
	"sync"
)

// gate lets one write at a time through to a writer that children share, across
// pools and swarms. It is a channel, so that a wait for it can be given up.
type gate struct {
	key   any
	turn  chan struct{}
	users int // guarded by gates
}

var gates struct {
	sync.Mutex
	byKey map[any]*gate
}

// writerKey identifies w. Writers that cannot be compared might be the same
// one, so all of a type share a key.
func writerKey(w io.Writer) any {
	if reflect.ValueOf(w).Comparable() {
		return w
	}
	return reflect.TypeOf(w)
}

func sameWriter(a, b io.Writer) bool { return reflect.ValueOf(a).Comparable() && a == b }

func acquireGate(w io.Writer) *gate {
	key := writerKey(w)
	gates.Lock()
	defer gates.Unlock()
	g := gates.byKey[key]
	if g == nil {
		if gates.byKey == nil {
			gates.byKey = map[any]*gate{}
		}
		g = &gate{key: key, turn: make(chan struct{}, 1)}
		gates.byKey[key] = g
	}
	g.users++
	return g
}

func (g *gate) release() {
	gates.Lock()
	defer gates.Unlock()
	if g.users--; g.users == 0 {
		delete(gates.byKey, g.key)
	}
}

// pass calls write when it is this caller's turn, unless abandon closes first.
func (g *gate) pass(abandon <-chan struct{}, write func() error) error {
	if isClosed(abandon) {
		return nil
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
		return guard(write)
	case <-abandon:
		return nil
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func writeAll(w io.Writer, p []byte) error {
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		return io.ErrShortWrite
	}
	return err
}
