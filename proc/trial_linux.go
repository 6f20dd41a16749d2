package proc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/swarm/swarm"
	driver "github.com/swarm/swarm/internal/handover"
	"github.com/swarm/swarm/proc/internal/succession"
)

const defaultTrialTimeout = 30 * time.Second

// try runs the successor as a child, with the state as it is now but no descriptor of it. Exiting
// with status 0 is not enough, since any program can do that.
func (h *handover) try(ctx context.Context, s *driver.Swarm[*swarm.Child, swarm.Runner], next *Successor) (err error) {
	var data []byte
	sockets := h.sockets.describe()
	s.View(func(snapshot *driver.Snapshot[*swarm.Child, swarm.Runner]) {
		data, err = json.Marshal(newState(snapshot, sockets))
	})
	if err != nil {
		return err
	}
	state, err := succession.NewFile(data)
	if err != nil {
		return err
	}
	defer state.Close()
	answer, err := succession.NewFile(nil)
	if err != nil {
		return err
	}
	defer answer.Close()

	timeout := cmp.Or(next.TrialTimeout, defaultTrialTimeout)
	switch err := runOnce(ctx, timeout, Command{
		Path: next.Path, Args: next.Args, Env: append(next.Env[:len(next.Env):len(next.Env)], succession.TrialEntry()),
		Stdout: io.Discard, Stderr: io.Discard, OutputInErrors: true,
		Without: Watcher | Cgroups, // which the host may have ruled out
		Prepare: func(_ context.Context, s *Start) error {
			s.ExtraFiles = []*os.File{state, answer}
			return nil
		},
	}); {
	case errors.Is(err, swarm.ErrReadyTimeout):
		return fmt.Errorf("it had not exited after %v", timeout)
	case err != nil:
		return err
	}
	if said, err := succession.ReadAll(answer); err != nil || string(said) == succession.Consent {
		return err
	}
	return errors.New("it exited without having declared valid pools to a swarm that has the Handover from proc.Inherit")
}

// runOnce returns when nothing of the command is left.
func runOnce(ctx context.Context, timeout time.Duration, c Command) error {
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.DiscardHandler)}, swarm.Pool{
		Name: "trial", Runner: c, Policy: swarm.Never, Critical: true, ReadyTimeout: timeout, StopTimeout: time.Second,
	})
	if err != nil {
		return err
	}
	go func() {
		_ = s.WaitReady(ctx) // Run has the cause
		s.Shutdown()
	}()
	if failure, ok := errors.AsType[*swarm.CriticalError](s.Run(ctx)); ok {
		return failure.Err
	}
	return context.Cause(ctx)
}
