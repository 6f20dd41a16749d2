//go:build unix

package proc

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/swarm/swarm"
)

const (
	sampleInterval = time.Second
	// sampleRest is the least pause after a scan, as a multiple of its duration.
	// It holds the sampler to 2% of a core, however many processes there are.
	sampleRest = 50
)

// processInfo is one row of the system's process table.
type processInfo struct {
	pid, parent, group int
	memory             int64 // resident bytes
	dead               bool
}

// sampler measures all children that have a memory limit in one scan of the
// process table. It runs only while there are any.
var sampler struct {
	sync.Mutex
	children map[*swarm.Child]int // the pid of each
	stop     context.CancelFunc
	done     chan struct{}
}

// sampleMemory measures a child until stop is called. The last child's stop ends
// the sampler, and returns a channel that is closed once it has; any other, nil.
func sampleMemory(c *swarm.Child, pid int) (stop func() <-chan struct{}) {
	sampler.Lock()
	defer sampler.Unlock()
	if sampler.children == nil {
		var ctx context.Context
		ctx, sampler.stop = context.WithCancel(context.Background())
		sampler.children, sampler.done = map[*swarm.Child]int{}, make(chan struct{})
		go sample(ctx, sampler.done)
	}
	sampler.children[c] = pid
	return func() <-chan struct{} {
		sampler.Lock()
		defer sampler.Unlock()
		if delete(sampler.children, c); len(sampler.children) > 0 {
			return nil
		}
		sampler.stop()
		sampler.children = nil
		return sampler.done
	}
}

func sample(ctx context.Context, done chan<- struct{}) {
	defer close(done)
	warned := false
	for pause := sampleInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		sampler.Lock()
		children := maps.Clone(sampler.children)
		sampler.Unlock()

		began := time.Now()
		table, err := listProcesses(ctx)
		if ctx.Err() != nil {
			return
		}
		// A host that was suspended during the scan must not rest for hours.
		pause = min(max(sampleInterval, sampleRest*time.Since(began)), 10*sampleInterval)
		totals := map[int]int64{}
		for _, pid := range children {
			totals[pid] = 0
		}
		addMemory(totals, table)
		for c, pid := range children {
			if err != nil && !warned {
				warned = true
				c.Warn(fmt.Errorf("cannot measure memory, so MaxMemory has no effect: %w", err))
			}
			if totals[pid] > 0 {
				c.SetMemory(totals[pid])
			}
		}
	}
}

// addMemory adds each process to the total of the leader that it belongs to: by
// its group, or else by its nearest ancestor that belongs to one.
func addMemory(totals map[int]int64, table []processInfo) {
	byPID := make(map[int]processInfo, len(table))
	for _, info := range table {
		byPID[info.pid] = info
	}
	for _, info := range table {
		// The table is no snapshot, so recycled pids can form a cycle.
		for at, known, steps := info, true, 0; known && steps < len(table); steps++ {
			leader := at.pid
			if _, ok := totals[leader]; !ok {
				leader = at.group
			}
			if _, ok := totals[leader]; ok {
				totals[leader] += info.memory
				break
			}
			if at.parent == at.pid {
				break
			}
			at, known = byPID[at.parent]
		}
	}
}

// psPath is a variable so that a test can hold a scan still.
var psPath = "/bin/ps"

func listWithPS(ctx context.Context) ([]processInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, psPath, "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "rss=").Output()
	// The status is lost in a host that reaps for itself, but the list is good.
	if len(out) == 0 && err != nil {
		return nil, fmt.Errorf("ps: %w", err)
	}
	var list []processInfo
	for line := range strings.Lines(string(out)) {
		var info processInfo
		if _, err := fmt.Sscan(line, &info.pid, &info.parent, &info.group, &info.memory); err == nil {
			info.memory <<= 10
			list = append(list, info)
		}
	}
	return list, nil
}
