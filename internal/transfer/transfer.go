// Package transfer is the seam of a handover. Package swarm brings its children to rest and
// has their state. Package proc has the processes, and replaces the host's program.
// It holds only types. C is swarm's *Child, and R its Runner.
package transfer

import (
	"context"

	"github.com/swarm/swarm/internal/core/step"
	"github.com/swarm/swarm/internal/wire"
)

// Snapshot is a swarm between two ticks.
type Snapshot[C, R any] struct {
	wire.State
	Children map[step.ChildID]C // that have not been abandoned
	Runners  map[step.ReleaseID]R
}

// Swarm is what a handover does to the swarm of the old program.
type Swarm[C, R any] interface {
	// View calls look, which must not block or keep the snapshot.
	View(look func(*Snapshot[C, R]))
	// Rest begins a handover unless that has begun, and returns once all that runs is in
	// service, with no work of the host's on it.
	Rest(ctx context.Context) error
	// Halt ticks for the last time until Resume, and waits for the events to be flushed.
	// It returns no snapshot if the swarm is not at rest any more.
	Halt(ctx context.Context) (*Snapshot[C, R], error)
	// Running ends when a shutdown is asked for, or begins.
	Running() context.Context
	// Undeclared reports whether the pools that the swarm has inherited have yet to be declared.
	Undeclared() bool
	// Resume undoes Halt, and Abort that and Rest.
	Resume()
	Abort(why error)
	// Refuse tells of a handover that has failed before Rest.
	Refuse(why error)
}

// Host is what a swarm asks of the handover.
type Host[C, R any] interface {
	// Inherited is the state that this program was given, if any, until a swarm has joined.
	Inherited() *wire.State
	// Join gives the host its one swarm.
	Join(Swarm[C, R]) error
	// Trial reports whether this program is only being tried, and must start nothing.
	Trial() bool
	// Carries reports whether a runner's children can outlive the program, and Ties whether one
	// of those depends on it after all.
	Carries(R) bool
	Ties(C) bool

	// Revive returns a runner for a release of the old program, with the writers of the one that
	// is declared for its pool now, if any. It reports false if that cannot be done.
	Revive(release step.ReleaseID, declared R) (R, bool)
	// Adopt returns the runner that takes over an inherited child.
	Adopt(child *wire.Child, declared R) R
	// Declared tells that the pools are declared, and valid. Outside a trial, the swarm has ticked since.
	Declared()
}
