package watcher

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/swarm/swarm/proc/internal/fdio"
)

// State is what the host's next program needs to take a watcher over.
type State struct {
	TagPrefix string
	Entries   map[Entry]string
	Serial    int
	// The shell stays on watch through the exec. PID is 0 if none runs.
	PID, Pipe int
}

// Hold keeps the watcher as the state says, until Release. The state of nil is nil.
func (w *Watcher) Hold() *State {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	s := &State{TagPrefix: w.tagPrefix, Entries: maps.Clone(w.entries), Serial: w.serial, PID: w.pid}
	if w.pid != 0 {
		s.Pipe, _ = fdio.Descriptor(w.pipe) // it is open while a shell runs
	}
	return s
}

// Release undoes Hold.
func (w *Watcher) Release() {
	if w != nil {
		w.mu.Unlock()
	}
}

// Adopt starts this program's own shell, and only then ends the old one.
func Adopt(s *State) (*Watcher, error) {
	w, err := start(s.TagPrefix, s.Entries, s.Serial)
	if err == nil && s.PID != 0 {
		_ = unix.Kill(s.PID, unix.SIGKILL) // it may have died, but nothing has reaped it
		reap(s.PID)
		unix.Close(s.Pipe)
	}
	return w, err
}
