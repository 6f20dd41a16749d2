package proc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/swarm/swarm"
)

// Command is a [swarm.Runner] that runs a program. It is used as a value, and
// only Path is required.
//
// Each child leads its own process group, reads from the null device, and finds
// SWARM_POOL, SWARM_SLOT, SWARM_INDEX and SWARM_GENERATION in its environment.
type Command struct {
	// Path names the program. A bare name is looked up in the host's PATH at
	// each start, and a relative path starts from Dir.
	Path string
	// Args are the arguments, without the program's name.
	Args []string
	// Env holds KEY=value entries that are added to the host's environment. The
	// last entry for a key wins.
	Env []string
	// Dir is the working directory. It defaults to the host's.
	Dir string
	// Stdout and Stderr receive the output; nil means the host's own. An
	// [*os.File] is handed to the child. Any other writer is fed through a pipe,
	// and writes to it never overlap, however many children share it. One writer
	// in both fields gets both streams in the order they were written. A
	// [*LineWriter] labels each line with its child.
	Stdout, Stderr io.Writer

	// Listeners and PacketConns are sockets that the host opened and still owns.
	// Every child inherits them by the LISTEN_FDS protocol, from descriptor 3
	// and listeners first, so that old and new children serve from one queue.
	// Passing them needs /bin/sh, except from Linux 5.9 on amd64 and arm64.
	Listeners   []net.Listener
	PacketConns []net.PacketConn
	// SocketNames, if set, has a name for each of those sockets, in the same
	// order. The child finds them in LISTEN_FDNAMES.
	SocketNames []string

	// Ready says how a child proves that it is ready: [Notify], [Line],
	// [LineMatching] or any [Probe]. By default it is ready once it has started.
	Ready Readiness
	// Heartbeat is tried three times in each HeartbeatTimeout of the pool, once
	// the child is ready, and each success is a heartbeat. Without it, a pool
	// with a HeartbeatTimeout expects WATCHDOG=1 by the sd_notify protocol.
	Heartbeat Probe
	// ProbeTimeout bounds one try of a probe. It defaults to 5s. A heartbeat's
	// try gets at most half of HeartbeatTimeout.
	ProbeTimeout time.Duration

	// StopSignal asks a child to stop. It defaults to SIGTERM.
	StopSignal os.Signal
	// StopGroup sends StopSignal to the whole process group at once. By default
	// the leader gets it first, so that a server can drain its own workers, and
	// the rest of the group gets it when the leader is gone.
	StopGroup bool
	// DrainOnHostDeath makes the group get StopSignal instead of SIGKILL when
	// the host dies (Linux). The signal may arrive more than once, and nobody is
	// left to kill a child that ignores it.
	DrainOnHostDeath bool

	// Prepare is called before each start, to fit the command to that child. It
	// runs on the child's own goroutine, so calls overlap. An error or a panic
	// is a crash of the child.
	Prepare func(ctx context.Context, s *Start) error
}

var _ swarm.Runner = Command{}

// Validate reports what is wrong with the command itself. It does not look at
// files: a program that is missing now may be there for the next retry.
func (c Command) Validate() error {
	err := c.check()
	if err == nil {
		err = c.checkProbesAvoid(c.Listeners)
	}
	if err != nil {
		return fmt.Errorf("proc: %w", err)
	}
	return nil
}

// Run starts one child and returns when its whole group has ended and its
// output is delivered. The swarm calls it. The result is nil for exit status 0,
// a [*swarm.ExitError] for another status or a signal, and any other error for
// a failed start or an unknown status.
func (c Command) Run(ctx context.Context, child *swarm.Child) error {
	return run(ctx, &Start{Command: c, Child: child})
}

// check names arguments and variables by position, because they hold secrets.
func (c *Command) check() error {
	if err := c.checkSystem(); err != nil {
		return err
	}
	if c.Path == "" && c.Prepare == nil {
		return errors.New("field Path is empty")
	}
	if err := checkProgram(c.Path, c.Args); err != nil {
		return err
	}
	for i, entry := range c.Env {
		if strings.IndexByte(entry, '=') < 1 || hasNUL(entry) {
			return fmt.Errorf("field Env[%d] is not KEY=value, or holds a NUL byte", i)
		}
	}
	switch {
	case hasNUL(c.Dir):
		return errors.New("field Dir holds a NUL byte")
	case isNilPointer(c.Stdout):
		return errors.New("field Stdout holds a nil pointer")
	case isNilPointer(c.Stderr):
		return errors.New("field Stderr holds a nil pointer")
	case c.ProbeTimeout < 0:
		return fmt.Errorf("field ProbeTimeout is negative: %v", c.ProbeTimeout)
	}
	if err := c.checkSockets(); err != nil {
		return err
	}
	if err := checkReadiness("Ready", c.Ready); err != nil {
		return err
	}
	return checkReadiness("Heartbeat", c.Heartbeat)
}

func checkProgram(path string, args []string) error {
	if hasNUL(path) {
		return errors.New("field Path holds a NUL byte")
	}
	for i, arg := range args {
		if hasNUL(arg) {
			return fmt.Errorf("field Args[%d] holds a NUL byte", i)
		}
	}
	return nil
}

func hasNUL(s string) bool { return strings.IndexByte(s, 0) >= 0 }

func isNilPointer[T any](value T) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}
