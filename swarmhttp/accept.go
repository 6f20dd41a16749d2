package swarmhttp

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

type deadliner interface {
	net.Listener
	SetDeadline(time.Time) error
}

// borrowed is a listener whose Close ends its own Accept, and leaves the socket open for
// others who have borrowed it.
type borrowed struct {
	deadliner
	closed    atomic.Bool
	accepting sync.Mutex
}

func borrow(l deadliner) net.Listener { return &borrowed{deadliner: l} }

func (b *borrowed) Accept() (net.Conn, error) {
	b.accepting.Lock()
	defer b.accepting.Unlock()
	for !b.closed.Load() {
		conn, err := b.deadliner.Accept()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
		if b.closed.Load() {
			break
		}
		// Calls of Accept queue up on a socket. The deadline is meant for another of them,
		// which needs a moment to see it.
		time.Sleep(time.Millisecond)
		_ = b.SetDeadline(time.Time{}) // if the socket is closed, the next Accept says so
	}
	return nil, net.ErrClosed
}

// Close tries again and again, since another borrower may clear the deadline first.
func (b *borrowed) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	for ; !b.accepting.TryLock(); time.Sleep(time.Millisecond) {
		_ = b.SetDeadline(time.Now()) // as above
	}
	defer b.accepting.Unlock()
	_ = b.SetDeadline(time.Time{})
	return nil
}
