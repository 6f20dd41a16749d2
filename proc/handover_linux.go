package proc

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
	driver "github.com/swarm/swarm/internal/handover"
	"github.com/swarm/swarm/internal/transfer"
	"github.com/swarm/swarm/internal/wire"
	"github.com/swarm/swarm/proc/internal/address"
	"github.com/swarm/swarm/proc/internal/posix"
	"github.com/swarm/swarm/proc/internal/succession"
)

// A handover has two sides. The old program tries the new one (trial_linux.go), and holds its
// children still and execs (exec_linux.go, hold_linux.go). The new one inherits, here, and
// adopts each child (adopt_linux.go).

// stateFormat is the version of handoverState, with all that it leads to. Every later release
// must read it: testdata/handover has a sample.
const stateFormat = 1

// handoverState is what a program is given, as JSON. In a trial it has no Children, no Forest and
// no descriptors.
type handoverState struct {
	Format   int
	Swarm    *wire.State
	Commands map[step.ReleaseID]*plainCommand
	Children map[step.ChildID]*childState
	Forest   *posix.ForestState
	Sockets  []succession.Socket
	// Descriptors are all that the rest refers to.
	Descriptors []int
}

func readState(data []byte) (*handoverState, error) {
	s := new(handoverState)
	switch err := json.Unmarshal(data, s); {
	case s.Format > stateFormat:
		return nil, fmt.Errorf("the state has format %d, and this program reads formats up to %d", s.Format, stateFormat)
	case err != nil:
		return nil, fmt.Errorf("read the state: %w", err)
	case s.Format < 1 || s.Swarm == nil:
		return nil, errors.New("read the state: it holds no swarm")
	}
	return s, nil
}

// handover is a [transfer.Host].
type handover struct {
	path    string   // that the program was started by
	answer  *os.File // is set in a trial
	sockets hostSockets
	helpers helperGate
	busy    atomic.Bool // exec runs

	mu        sync.Mutex
	inherited *handoverState // nil at a first start, and once the pools are declared
	swarm     *driver.Swarm[*swarm.Child, swarm.Runner]
	children  map[*swarm.Child]*running // that have a tree
}

// thisHost is nil until Inherit is called.
var thisHost atomic.Pointer[handover]

func mayHandOver() bool { return thisHost.Load() != nil }

func onTrial() bool { return mayHandOver() && thisHost.Load().Trial() }

func (h *handover) inherit() error {
	if mayHandOver() {
		return errors.New("it has been called before")
	}
	if err := posix.PrepareToExec(); err != nil {
		return fmt.Errorf("it must come first in main: %w", err)
	}
	h.path, h.children = ownPath(), map[*swarm.Child]*running{}
	legacy, err := succession.Receive()
	if err == nil && legacy != nil {
		err = h.takeOver(legacy)
	}
	if err == nil {
		thisHost.Store(h)
	}
	return err
}

func (h *handover) takeOver(legacy *succession.Legacy) error {
	s, err := readState(legacy.State)
	if err != nil {
		return err
	}
	succession.Seal(s.Descriptors)
	h.inherited, h.answer = s, legacy.Answer
	h.sockets.unclaimed, h.sockets.trial = s.Sockets, h.Trial()
	for _, child := range s.Children {
		address.Adopt(child.Address)
	}
	if s.Forest == nil {
		return nil
	}
	return posix.AdoptForest(s.Forest, len(s.Children))
}

// ownPath keeps symbolic links, which os.Executable resolves.
func ownPath() string {
	path, _ := exec.LookPath(os.Args[0]) // else the next check fails
	named, err1 := os.Stat(path)
	running, err2 := os.Stat("/proc/self/exe")
	if err1 != nil || err2 == nil && !os.SameFile(named, running) {
		path, _ = os.Executable() // without one, Exec asks for a Path
	}
	if absolute, err := filepath.Abs(path); err == nil && path != "" {
		return absolute
	}
	return path
}

func (h *handover) link() transfer.Host[*swarm.Child, swarm.Runner] { return h }

func (h *handover) Trial() bool { return h.answer != nil }

func (h *handover) Inherited() *wire.State {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.inherited == nil || h.swarm != nil {
		return nil
	}
	return h.inherited.Swarm
}

func (h *handover) Join(s *driver.Swarm[*swarm.Child, swarm.Runner]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.swarm != nil {
		return errors.New("another swarm has it, and a host can hand over only one")
	}
	h.swarm = s
	return nil
}

func (h *handover) Declared() {
	if h.Trial() {
		_, _ = h.answer.WriteAt([]byte(succession.Consent), 0) // or else the trial fails
		return
	}
	h.sockets.closeUnclaimed()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inherited = nil
}
