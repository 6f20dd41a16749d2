package proc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc/internal/address"
	"github.com/swarm/swarm/proc/internal/notify"
	"github.com/swarm/swarm/proc/internal/output"
	"github.com/swarm/swarm/proc/internal/posix"
	"github.com/swarm/swarm/proc/internal/succession"
)

// childState is what the host's next program needs to adopt a child.
type childState struct {
	Tree    *posix.TreeState
	Address *address.Address `json:",omitempty"`
	Notify  *notify.State    `json:",omitempty"`
	Streams []streamState    `json:",omitempty"`
	Tail    string           `json:",omitempty"`
	Stdin   int              `json:",omitempty"` // the host's end, for CloseStdin

	// Prepared and User are what Prepare has made of the pool's command.
	Prepared *plainCommand `json:",omitempty"`
	User     *User         `json:",omitempty"`

	Watchdog *time.Duration `json:",omitempty"` // the timeout that the child chose
	Extended time.Duration  `json:",omitempty"` // how much longer it has asked to be waited for
}

// streamState is a pipe, and the unfinished lines that were read from it.
type streamState struct {
	Name           string
	FD             int
	Lines, Scanned output.SplitterState `json:",omitzero"`
}

// enroll follows a child's start, and withdraw its end.
func (r *running) enroll() {
	if h := thisHost.Load(); h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.children[r.Child] = r
	}
}

func (r *running) withdraw() {
	if h := thisHost.Load(); h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.children, r.Child)
	}
}

// Carries is false for a runner that only wraps a Command, since its own code would end.
func (*handover) Carries(runner swarm.Runner) bool {
	_, ok := runner.(Command)
	return ok
}

func (h *handover) Ties(c *swarm.Child) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.children[c]
	return r != nil && r.tied()
}

// tied reports whether Prepare has given the child something that lives in this program. The next
// one does not call its own Prepare for a child that runs, since that may clear the way for a start.
func (r *running) tied() bool {
	p := r.prepared
	if p == nil {
		return false
	}
	return p.cleanups != nil || p.Stdin != nil || p.ExtraFiles != nil || r.Child.Value() != nil || plainOf(&p.Command).hasFuncs() ||
		p.given != nil && slices.ContainsFunc(r.streams(), func(s *output.Stream) bool {
			to, before := s.Sink().(*sink), Command{Stdout: p.given[0], Stderr: p.given[1]}
			return !output.Same(to.writer, before.writer(to.name))
		})
}

// holds are locks on what would otherwise go on changing.
type holds struct{ releases []func() }

func (h *holds) add(release func()) { h.releases = append(h.releases, release) }

func (h *holds) release() {
	for _, release := range slices.Backward(h.releases) {
		release()
	}
}

// await takes a hold that may be long in coming. It reports false if ctx ends first.
func (h *holds) await(ctx context.Context, hold func() (release func())) bool {
	got := make(chan func())
	go func() {
		release := hold()
		select {
		case got <- release:
		case <-ctx.Done():
			release()
		}
	}()
	select {
	case release := <-got:
		h.add(release)
		return true
	case <-ctx.Done():
		return false
	}
}

// holdChildren leaves out those whose leader has ended. The loop of one that is held has nothing
// to do, unless the swarm stops it, so its fields stay as they are.
func (h *handover) holdChildren(ctx context.Context, held *holds) (map[*swarm.Child]*childState, error) {
	h.mu.Lock()
	children := maps.Clone(h.children)
	h.mu.Unlock()
	// Only a stream can take long, so no exit and no message waits for that.
	for c, r := range children {
		for _, stream := range r.streams() {
			if !held.await(ctx, stream.Hold) {
				return nil, fmt.Errorf("pool %q: the writer in %s is still busy: %w", c.Pool(), stream.Sink().(*sink).name, context.Cause(ctx))
			}
		}
	}
	states := make(map[*swarm.Child]*childState, len(children))
	for c, r := range children {
		if r.tied() {
			return nil, unsettled{fmt.Errorf("pool %q has a child that is tied to this program", c.Pool())}
		}
		if tree, release := posix.HoldTree(r.tree); tree != nil {
			held.add(release)
			states[c] = r.hold(held, tree)
		}
	}
	return states, nil
}

func (r *running) streams() []*output.Stream {
	if r.outputs == nil {
		return nil
	}
	return r.outputs.streams
}

func (r *running) hold(held *holds, tree *posix.TreeState) *childState {
	s := &childState{Tree: tree, Address: r.address, User: r.User}
	if r.prepared != nil {
		s.Prepared = plainOf(&r.prepared.Command)
	}
	if stop, ok := r.Stop.(closeStdin); ok {
		s.Stdin, _ = succession.Descriptor(stop.pipe)
	}
	if r.notify != nil {
		s.Notify = r.notify.Hold()
		held.add(r.notify.Release)
	}
	s.Watchdog, s.Extended = r.health.asked()
	for _, stream := range r.streams() {
		to := stream.Sink().(*sink)
		s.Streams = append(s.Streams, streamState{to.name, stream.FD(), to.lines.State(), to.scanned.State()})
	}
	if r.outputs != nil {
		s.Tail = r.outputs.tail.String()
	}
	return s
}

// asked returns what the child has asked for by sd_notify.
func (h *health) asked() (watchdog *time.Duration, extended time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.watchdog, max(0, h.extended.Sub(h.now()))
}
