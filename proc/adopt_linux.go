package proc

import (
	"context"
	"os"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
	"github.com/swarm/swarm/internal/wire"
	"github.com/swarm/swarm/proc/internal/fdio"
	"github.com/swarm/swarm/proc/internal/notify"
	"github.com/swarm/swarm/proc/internal/posix"
)

func (h *handover) Revive(release step.ReleaseID, declared swarm.Runner) (swarm.Runner, bool) {
	if plain := h.inherited.Commands[release]; plain != nil {
		return plain.command(declared, &h.sockets)
	}
	return nil, false
}

func (h *handover) Adopt(child *wire.Child, declared swarm.Runner) swarm.Runner {
	state, wasReady := h.inherited.Children[child.ID], child.ReadyAt != step.Never
	plain := state.Prepared
	if plain == nil {
		plain = h.inherited.Commands[child.ReleaseID]
	}
	r := new(running)
	r.Command, _ = plain.command(declared, &h.sockets)
	return swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		r.Child = c
		defer r.cleanUp()
		defer r.finish()
		r.adopt(state, wasReady)
		r.attend(ctx)
		r.supervise(ctx)
		return r.result
	})
}

// adopt is start for a child that runs already.
func (r *running) adopt(s *childState, wasReady bool) {
	r.health.begin(r.Child)
	if r.User = s.User; s.Prepared != nil {
		r.prepared = &Start{Command: r.Command}
	}
	if r.address = s.Address; r.address != nil {
		r.fillIn(r.address)
	}
	r.tree = posix.AdoptTree(s.Tree, r.Child, r.Child.MaxMemory() > 0)
	var err error
	if r.account, err = r.findAccount(); err != nil { // no helper may run as the host in that user's place
		r.Child.Died(err)
		r.Ready, r.Heartbeat, r.Stop = nil, nil, nil
	}
	if s.Stdin != 0 {
		pipe := os.NewFile(uintptr(s.Stdin), "stdin")
		r.Stop = closeStdin{pipe}
		r.Cleanup(func() { pipe.Close() })
	}
	if wasReady {
		r.health.reportReady()
	}
	if s.Watchdog != nil {
		r.health.setTimeout(*s.Watchdog)
	}
	if s.Extended > 0 {
		r.health.extend(s.Extended)
	}
	if s.Notify != nil {
		r.notify = notify.Adopt(s.Notify)
	}
	for _, stream := range s.Streams {
		r.adoptStream(&stream)
	}
	if r.outputs != nil {
		r.outputs.tail.Add([]byte(s.Tail))
	}
}

func (r *running) adoptStream(s *streamState) {
	to := &sink{run: r, name: s.Name, writer: r.writer(s.Name)}
	to.awaited, _ = r.Ready.(lineReadiness)
	to.scanned.Restore(s.Scanned)
	stream := r.addStream(fdio.NewSource(s.FD), to)
	if _, merged := to.writer.(*LineWriter); merged {
		to.lines.Restore(s.Lines)
	} else {
		stream.Prepend(s.Lines.Pending)
	}
}
