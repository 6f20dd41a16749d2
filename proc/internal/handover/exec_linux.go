package handover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"github.com/swarm/swarm"
)

// Successor is proc.Successor.
type Successor struct {
	Path          string
	Args, Env     []string
	TrialTimeout  time.Duration
	Ignore, Stops []os.Signal
	BeforeExec    func() error
}

// Exec never returns nil.
func (h *Host[C]) Exec(ctx context.Context, p Proc[C], next *Successor) (err error) {
	h.mu.Lock()
	s := h.swarm
	h.mu.Unlock()
	switch {
	case s == nil:
		return errors.New("no swarm has it in Options.Handover")
	case s.Running.Err() != nil:
		return swarm.ErrShutdown
	case s.Undeclared():
		return errors.New("the pools that this program inherited have not been declared")
	case h.busy.Swap(true):
		return errors.New("another one is in progress")
	}
	defer h.busy.Store(false)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.Running, func() { cancel(swarm.ErrShutdown) })()

	stops := make(chan os.Signal, 1)
	if len(next.Stops) > 0 {
		signal.Notify(stops, next.Stops...)
		defer signal.Stop(stops)
	}
	tried, err := h.admit(ctx, p, s, next)
	if err != nil {
		s.Refuse(err)
		return err
	}
	defer func() { s.Abort(err) }()
	return h.atRest(ctx, p, s, func(state *State[C]) error {
		data, err := json.Marshal(state)
		if err != nil {
			return err
		}
		if now, err := os.Stat(next.Path); err != nil || !os.SameFile(tried, now) || !tried.ModTime().Equal(now.ModTime()) {
			return fmt.Errorf("%s has changed since its trial", next.Path)
		}
		if next.BeforeExec != nil {
			if err := next.BeforeExec(); err != nil {
				return err
			}
		}
		defer Ignore.Set(next.Ignore)()
		defer Default.Set(next.Stops)()
		// Stop returns once each signal that a handler has taken is in its channel.
		if signal.Stop(stops); len(stops) > 0 || s.Running.Err() != nil {
			return swarm.ErrShutdown
		}
		return replace(next.Path, next.Args, p.Environ(next.Env), data, state.Descriptors)
	})
}

// admit finds the next program, and tries it.
func (h *Host[C]) admit(ctx context.Context, p Proc[C], s *hostSwarm, next *Successor) (tried os.FileInfo, err error) {
	if next.Args == nil {
		next.Args = os.Args[1:]
	}
	if next.Path, err = exec.LookPath(cmp.Or(next.Path, h.path)); err != nil {
		return nil, err
	}
	if tried, err = os.Stat(next.Path); err != nil {
		return nil, err
	}
	if err := h.try(ctx, p, s, next); err != nil {
		return nil, fmt.Errorf("%s failed its trial: %w", next.Path, err)
	}
	return tried, nil
}
