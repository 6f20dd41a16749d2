//go:build windows

package winjob

import (
	"context"
	"errors"

	"github.com/swarm/swarm/proc/internal/memory"
)

var errHidden = errors.New("the host may not query the child's processes")

func readMemory(_ context.Context, trees []*tree) []memory.Reading {
	readings := make([]memory.Reading, len(trees))
	for i, t := range trees {
		readings[i] = t.memory()
	}
	return readings
}

// memory adds up the working sets. Each counts only up to the process's private bytes,
// so that shared libraries do not count many times; the largest alone is the least.
func (t *tree) memory() memory.Reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leader == nil {
		return memory.Reading{}
	}
	var largest, sum int64
	living, _ := t.job.members() // an error measures nothing
	defer living.close()
	for _, p := range living {
		resident, private := p.memory()
		largest, sum = max(largest, resident), sum+min(resident, private)
	}
	if largest == 0 && !t.leader.ended() {
		return memory.Reading{Err: errHidden}
	}
	return memory.Reading{Bytes: max(largest, sum)}
}

// onMemoryLimit kills the tree, as Linux would. Windows has only refused an allocation,
// and few programs work well after that.
func (t *tree) onMemoryLimit() {
	if t.limited {
		t.kill(outOfMemory)
	}
}
