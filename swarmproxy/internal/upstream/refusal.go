package upstream

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/swarm/swarm/internal/chans"
)

const (
	// longestRefusal is how long a child that has been reached may refuse connections.
	longestRefusal = 5 * time.Second
	// recheckPeriod is the unit in which that is measured. Counting tries, and not reading the clock,
	// leaves out the time for which the host was stalled or suspended.
	recheckPeriod = 250 * time.Millisecond
	// fullQueueRefuses is true where a full listen queue can give the same error as no listener.
	fullQueueRefuses = runtime.GOOS != "linux"
)

// stoppedListening is the error of a dial that a child has refused, though it took an earlier one.
type stoppedListening struct{ error }

func (e stoppedListening) Unwrap() []error { return []error{ErrStoppedListening, e.error} }

// refusal is for a dial that has failed through no fault of the host's.
func (c *Child) refusal(cause error) error {
	err := fmt.Errorf("%w: %w", ErrRefused, cause)
	if c.accepted.Load() > 0 && isNoListener(cause) {
		return stoppedListening{err}
	}
	return err
}

// Recheck follows ErrStoppedListening. It tries the child by itself, so that the result does not depend
// on how many requests come. It returns an error if the child goes on refusing for 5 s, and nil once it
// takes a connection or stop is closed.
func (c *Child) Recheck(stop <-chan struct{}) error {
	accepted := c.accepted.Load()
	excused := func() bool { return c.accepted.Load() != accepted || c.life.Load() != serving || chans.Closed(stop) }
	for refused := time.Duration(0); ; {
		select {
		case <-time.After(recheckPeriod):
		case <-stop:
		}
		if excused() {
			return nil
		}
		s, err := connect(context.Background(), c.network, c.address)
		switch {
		case err == nil:
			s.Close()
			return nil
		case isShortage(err): // it shows nothing about the child
			continue
		case excused():
			return nil
		case !isNoListener(err): // its queue is full, or the host has stalled in the middle of the dial
			refused = 0
			continue
		case fullQueueRefuses && c.hasConns(): // they may be what fills its queue
			continue
		}
		refused += recheckPeriod
		if refused >= longestRefusal {
			return fmt.Errorf("it has refused connections for %v, though it took them before: %w", longestRefusal, err)
		}
	}
}

func (c *Child) hasConns() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.conns) > 0
}
