package handover

import (
	"context"
	"sync"
	"sync/atomic"
)

// A helper is a probe's program or a stop command. None may run while the children are held.
var helpers struct {
	running sync.RWMutex                    // is read-locked by each
	calm    atomic.Pointer[context.Context] // ends when the next hold begins; nil unless the host can hand over
}

// RunHelper calls run when no children are held. A hold waits for it to return, but if it is
// repeatable, ends its context and has it called again afterwards.
func RunHelper(ctx context.Context, repeatable bool, run func(context.Context) error) error {
	for {
		attempt, cutShort := context.WithCancel(ctx)
		err := func() error {
			helpers.running.RLock()
			defer helpers.running.RUnlock()
			if c := helpers.calm.Load(); c != nil && repeatable {
				defer context.AfterFunc(*c, cutShort)()
			}
			return run(attempt)
		}()
		again := err != nil && attempt.Err() != nil && ctx.Err() == nil
		cutShort()
		if !again {
			return err
		}
	}
}
