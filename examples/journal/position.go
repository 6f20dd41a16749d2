package main

import (
	"context"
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
	// Last is the event in that entry. It tells this journal from another that
	// has grown as long.
	Last swarm.EventID `json:"last,omitzero"`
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
	// Without Last, a person chose the position, and Seen may hide what they want.
	if p.Seen == nil || p.Last == (swarm.EventID{}) {
		p.Seen = map[uint64]uint64{}
	}
	return p, nil
}

// check fails if the journal has another event at the position, so that going on
// from there would skip events, or take them for repeats.
func (p *position) check(ctx context.Context, journal swarm.Store[swarm.Event]) error {
	if p.Last == (swarm.EventID{}) {
		return nil
	}
	if p.After > 0 {
		page, err := journal.Read(ctx, p.After-1, 1)
		// The tail deals with a position that is trimmed or past the head.
		if err != nil || len(page) == 0 || page[0].Seq != p.After || page[0].Value.ID == p.Last {
			return err
		}
	}
	return fmt.Errorf(`%s belongs to another journal, or was edited: entry %d is not event %s; `+
		`delete the file to read from the start, or leave only "after" in it`, p.path, p.After, p.Last)
}

// advance moves past an entry, and reports whether its event is new.
func (p *position) advance(entry swarm.Entry[swarm.Event]) bool {
	id := entry.Value.ID
	fresh := id.N > p.Seen[id.Swarm]
	p.After, p.Last, p.Seen[id.Swarm] = entry.Seq, id, max(id.N, p.Seen[id.Swarm])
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
