package swarm

import (
	"context"
	"errors"
	"os"
)

// Op is the outcome of a call. It ends when the call's result holds, with new
// children ready and old ones gone, or with an error that says why it will not.
// An Op need not be waited for.
type Op struct {
	done chan struct{}
	err  error
}

// Done is closed when the Op has ended.
func (o *Op) Done() <-chan struct{} { return o.done }

// Err is the Op's result, and nil until it has ended.
func (o *Op) Err() error {
	select {
	case <-o.done:
		return o.err
	default:
		return nil
	}
}

// Wait returns the Op's result, or the context's error if that ends first. The
// call's work goes on either way.
func (o *Op) Wait(ctx context.Context) error {
	select {
	case <-o.done:
	case <-ctx.Done():
	}
	select {
	case <-o.done:
		return o.err
	default:
		return ctx.Err()
	}
}

func newOp() *Op { return &Op{done: make(chan struct{})} }

func (o *Op) end(err error) *Op {
	o.err = err
	close(o.done)
	return o
}

// Restart replaces all the pool's children in a rollout, on the spec that is
// wanted now. It also revives slots that are done or have given up.
func (s *Swarm) Restart(pool string) *Op {
	return s.send(&call{verb: callRestart, pool: pool})
}

// RestartSlot is Restart for one slot. The pool's generation stays.
func (s *Swarm) RestartSlot(pool string, slot int) *Op {
	return s.send(&call{verb: callRestartSlot, pool: pool, number: slot})
}

// Update moves the pool of that name to a new spec in a rollout, or adds the
// pool if it is new. If the new children keep failing, the pool goes back to its
// last good spec and the Op ends with a *RolloutError. An invalid Pool changes
// nothing.
func (s *Swarm) Update(p Pool) *Op {
	spec, err := newSpec(p, s.clock)
	if err != nil {
		return newOp().end(err)
	}
	return s.send(&call{verb: callUpdate, pool: p.Name, spec: spec})
}

// Scale sets the pool's number of slots, which may be 0. The highest slots are
// the first to go. The Op waits for each remaining slot that has never been
// ready. If one fails Attempts times, the Op ends with a *RolloutError and the slot
// carries on; if one has given up already, the Op ends with ErrGaveUp.
func (s *Swarm) Scale(pool string, slots int) *Op {
	if err := checkSlots(slots); err != nil {
		return newOp().end(poolError(pool, err))
	}
	return s.send(&call{verb: callScale, pool: pool, number: slots})
}

// Remove stops the pool's children and forgets the pool. It fails if another
// pool needs this one.
func (s *Swarm) Remove(pool string) *Op {
	return s.send(&call{verb: callRemove, pool: pool})
}

// Pause lets the pool's children run on, but starts none until Resume. A call
// that needs to start one waits until then.
func (s *Swarm) Pause(pool string) *Op {
	return s.send(&call{verb: callPause, pool: pool})
}

// Resume undoes Pause.
func (s *Swarm) Resume(pool string) *Op {
	return s.send(&call{verb: callResume, pool: pool})
}

// Signal relays sig to the pool's children through [Child.Signals]. A child
// that is still starting may have no handler yet, so it gets sig once it is
// ready. The Op does not wait for children to act.
func (s *Swarm) Signal(pool string, sig os.Signal) *Op {
	if sig == nil {
		return newOp().end(poolError(pool, errors.New("the signal is nil")))
	}
	return s.send(&call{verb: callSignal, pool: pool, signal: relay{sig, clip(sig.String(), maxLabel)}})
}

func (s *Swarm) send(c *call) *Op {
	c.op = newOp()
	if !s.inbox.put(input{call: c}) {
		c.op.end(poolError(c.pool, ErrShutdown))
	}
	return c.op
}
