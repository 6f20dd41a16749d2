package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/swarm/swarm"
)

// A position is all that the reader remembers across its restarts.
type position struct {
	path string

	// After is the sequence of the last entry read.
	After uint64 `json:"after"`
	// Seen has the highest event number of each swarm. A swarm's events first
	// appear in order, so any number up to that one is a repeat.
	Seen map[uint64]uint64 `json:"seen,omitempty"`
}

func loadPosition(path string) (*position, error) {
	p := &position{path: path}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, p)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("loading the position from %s: %w", path, err)
	}
	if p.Seen == nil {
		p.Seen = map[uint64]uint64{}
	}
	return p, nil
}

// advance moves past an entry, and reports whether its event is new.
func (p *position) advance(entry swarm.Entry[swarm.Event]) bool {
	id := entry.Value.ID
	fresh := id.N > p.Seen[id.Swarm]
	p.After, p.Seen[id.Swarm] = entry.Seq, max(id.N, p.Seen[id.Swarm])
	return fresh
}

// save replaces the file in one step, so that a crash leaves the old position or
// the new one.
func (p *position) save() error {
	next, err := os.Create(p.path + ".next")
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(next).Encode(p), next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), p.path)
}
