package proc

import (
	"io"
	"reflect"
	"sync"
	"unsafe"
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

// writerKey identifies w. Where that is impossible, any two writers of its type
// might be one, so they share a key that is not exact.
func writerKey(w io.Writer) (key any, exact bool) {
	switch v := reflect.ValueOf(w); {
	case v.Comparable():
		return w, true
	case v.Kind() == reflect.Func:
		// The closure's address. Package reflect gives only that of its code.
		closure := (*[2]unsafe.Pointer)(unsafe.Pointer(&w))[1]
		return [2]any{v.Type(), closure}, true
	default:
		return v.Type(), false
	}
}

func sameWriter(a, b io.Writer) bool {
	keyA, exact := writerKey(a)
	keyB, _ := writerKey(b)
	return exact && keyA == keyB
}

func acquireGate(w io.Writer) *gate {
	key, _ := writerKey(w)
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
