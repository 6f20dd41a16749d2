package proc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
	driver "github.com/swarm/swarm/internal/handover"
	"github.com/swarm/swarm/proc/internal/posix"
	"github.com/swarm/swarm/proc/internal/succession"
)

// exec never returns nil.
func (h *handover) exec(ctx context.Context, next *Successor) (err error) {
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
	tried, err := h.admit(ctx, s, next)
	if err != nil {
		s.Refuse(err)
		return err
	}
	defer func() { s.Abort(err) }()
	return h.atRest(ctx, s, func(state *handoverState) error {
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
		defer succession.Ignore.Set(next.Ignore)()
		defer succession.Default.Set(next.Stops)()
		// Stop returns once each signal that a handler has taken is in its channel.
		if signal.Stop(stops); len(stops) > 0 || s.Running.Err() != nil {
			return swarm.ErrShutdown
		}
		return succession.Exec(next.Path, next.Args, effective(slices.Concat(os.Environ(), next.Env)), data, state.Descriptors)
	})
}

// admit finds the next program, and tries it.
func (h *handover) admit(ctx context.Context, s *driver.Swarm[*swarm.Child, swarm.Runner], next *Successor) (tried os.FileInfo, err error) {
	if next.Args == nil {
		next.Args = os.Args[1:]
	}
	if next.Path, err = exec.LookPath(cmp.Or(next.Path, h.path)); err != nil {
		return nil, err
	}
	if tried, err = os.Stat(next.Path); err != nil {
		return nil, err
	}
	if err := h.try(ctx, s, next); err != nil {
		return nil, fmt.Errorf("%s failed its trial: %w", next.Path, err)
	}
	return tried, nil
}

// holdTimeout is how long children may take to come to a standstill, while the host serves
// nobody.
const holdTimeout = 10 * time.Second

// unsettled is a reason to try again: something has happened since the swarm came to rest.
type unsettled struct{ error }

// atRest calls use while nothing moves.
func (h *handover) atRest(ctx context.Context, s *driver.Swarm[*swarm.Child, swarm.Runner], use func(*handoverState) error) error {
	left := holdTimeout
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		if err := s.Rest(ctx); err != nil {
			return err
		}
		began := time.Now()
		err := h.holdStill(ctx, left, s, use)
		if _, again := errors.AsType[unsettled](err); !again {
			return err
		}
		time.Sleep(pause)
		if left -= time.Since(began); left <= 0 || ctx.Err() != nil {
			return err
		}
	}
}

// holdStill holds the children before it halts the swarm, so that its last tick has all their reports.
func (h *handover) holdStill(ctx context.Context, timeout time.Duration, s *driver.Swarm[*swarm.Child, swarm.Runner], use func(*handoverState) error) error {
	holding, giveUp := context.WithTimeout(ctx, timeout)
	defer giveUp()
	var held holds
	defer held.release()
	if !held.await(holding, h.helpers.close) {
		return fmt.Errorf("a probe or a stop command has not ended: %w", context.Cause(holding))
	}
	children, err := h.holdChildren(holding, &held)
	if err != nil {
		return err
	}
	forest, release, err := posix.HoldForest(len(children))
	if err != nil {
		return unsettled{err}
	}
	held.add(release)

	held.add(s.Resume)
	snapshot, err := s.Halt(ctx)
	if err != nil {
		return err
	}
	if snapshot == nil {
		return unsettled{errors.New("children keep stopping")}
	}
	sockets, err := h.sockets.hold(&held)
	if err != nil {
		return err
	}
	state := newState(snapshot, sockets)
	state.Forest, state.Children = forest, make(map[step.ChildID]*childState, len(children))
	for id, c := range snapshot.Children {
		if state.Children[id] = children[c]; children[c] == nil {
			return unsettled{fmt.Errorf("pool %q has a child that is starting or ending", c.Pool())}
		}
	}
	if len(state.Children) < len(children) {
		return errors.New("the host has processes that were abandoned, or that belong to another swarm")
	}
	state.listDescriptors()
	return use(state)
}

func newState(snapshot *driver.Snapshot[*swarm.Child, swarm.Runner], sockets []succession.Socket) *handoverState {
	state := &handoverState{Format: stateFormat, Swarm: &snapshot.State, Sockets: sockets, Commands: map[step.ReleaseID]*plainCommand{}}
	for id, runner := range snapshot.Runners {
		if c, ok := runner.(Command); ok {
			state.Commands[id] = plainOf(&c)
		}
	}
	return state
}

func (s *handoverState) listDescriptors() {
	for _, socket := range s.Sockets {
		s.Descriptors = append(s.Descriptors, socket.FD)
	}
	if f := s.Forest; f != nil && f.Watcher != nil && f.Watcher.PID != 0 {
		s.Descriptors = append(s.Descriptors, f.Watcher.Pipe)
	}
	for _, child := range s.Children {
		for _, fd := range child.Tree.Lifeline {
			s.Descriptors = append(s.Descriptors, int(fd))
		}
		for _, stream := range child.Streams {
			s.Descriptors = append(s.Descriptors, stream.FD)
		}
		if child.Stdin != 0 {
			s.Descriptors = append(s.Descriptors, child.Stdin)
		}
		if child.Notify != nil {
			s.Descriptors = append(s.Descriptors, child.Notify.FD)
		}
	}
}
