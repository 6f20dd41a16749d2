// Package chore repeats work that only observes. It decides nothing, so it runs on real time.
package chore

import (
	"context"
	"time"
)

const (
	interval = time.Second
	// rest is the least pause after a round, as a multiple of its duration.
	// It holds a chore to 2% of a core, however many processes there are.
	rest = 50
)

// Chore is a goroutine that does something about once a second.
type Chore struct {
	stop context.CancelFunc
	done chan struct{}
}

// Start calls round after each pause, until End.
func Start(round func(context.Context)) *Chore {
	ctx, stop := context.WithCancel(context.Background())
	c := &Chore{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		for pause := interval; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			began := time.Now()
			round(ctx)
			// A host that was suspended during the round must not rest for hours.
			pause = min(max(interval, rest*time.Since(began)), 10*interval)
		}
	}()
	return c
}

// End waits for a round that is under way. It does nothing on nil.
func (c *Chore) End() {
	if c != nil {
		c.stop()
		<-c.done
	}
}
