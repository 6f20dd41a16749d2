//go:build unix

package posix

import (
	"cmp"
	"context"
	"errors"

	"github.com/swarm/swarm/proc/internal/memory"
	"github.com/swarm/swarm/proc/internal/procfs"
)

var errHidden = errors.New("/proc does not show the child")

// readMemory takes one scan of the process table at most.
func (f *forest) readMemory(ctx context.Context, trees []*tree) []memory.Reading {
	answers := make([]*query, len(trees))
	var open []*query
	for i, t := range trees {
		if answers[i] = t.query(observe); t.cgroup != "" {
			answers[i].living = t.listCgroup().living
		}
		if len(answers[i].living) == 0 {
			open = append(open, answers[i])
		}
	}
	f.answer(ctx, open)

	readings := make([]memory.Reading, len(trees))
	for i, q := range answers {
		if ctx.Err() != nil {
			return nil
		}
		readings[i].Bytes = memoryOf(q.living, trees[i].backend.native())
		if readings[i].Bytes == 0 && (q.leader != 0 || len(q.living) > 0) {
			readings[i].Err = cmp.Or(q.err, errHidden)
		}
	}
	return readings
}

// memoryOf counts a page that the processes share once, where /proc tells of that.
// Such a share leaves out some of what is shared with strangers too, so the largest
// process alone is the least that it reports.
func memoryOf(processes []procfs.Process, fromProc bool) int64 {
	var largest, sum int64
	for _, p := range processes {
		resident, share := p.Resident, int64(0)
		if fromProc && p.Start != 0 {
			if resident = procfs.Resident(p); len(processes) > 1 {
				share = procfs.Proportional(p)
			}
		}
		largest, sum = max(largest, resident), sum+cmp.Or(share, resident)
	}
	return max(largest, sum)
}
