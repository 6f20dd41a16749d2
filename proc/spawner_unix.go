//go:build unix

package proc

import (
	"context"
	"runtime"
	"sync"
)

// maxSpawners is bounded by GOMAXPROCS too, since a fork holds a processor.
const maxSpawners = 4

// spawners are the few threads that fork. A fork blocks its thread, so a
// thousand at once would leave a thousand threads. They are locked, and stay
// while any process does, because Pdeathsig fires when the forking thread ends.
var spawners struct {
	sync.Mutex
	users, threads int
	jobs           chan func()
}

func acquireSpawners() {
	spawners.Lock()
	defer spawners.Unlock()
	if spawners.users++; spawners.users == 1 {
		spawners.jobs = make(chan func())
	}
}

func releaseSpawners() {
	spawners.Lock()
	defer spawners.Unlock()
	if spawners.users--; spawners.users == 0 {
		close(spawners.jobs)
		spawners.jobs, spawners.threads = nil, 0
	}
}

// onSpawner runs job on a spawner thread, unless ctx ends while it waits for
// one. The caller has acquired the spawners.
func onSpawner(ctx context.Context, job func() error) error {
	result := make(chan error, 1)
	work := func() {
		if err := ctx.Err(); err != nil {
			result <- err
			return
		}
		result <- guard(job)
	}
	spawners.Lock()
	jobs := spawners.jobs
	select {
	case jobs <- work:
		spawners.Unlock()
		return <-result
	default:
	}
	if spawners.threads < maxSpawners && spawners.threads < runtime.GOMAXPROCS(0) {
		spawners.threads++
		go spawn(jobs)
	}
	spawners.Unlock()
	select {
	case jobs <- work:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	}
}

// spawn hands its thread back to the runtime rather than ending it: the host
// may once have started a process with Pdeathsig from that same thread.
func spawn(jobs <-chan func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for job := range jobs {
		job()
	}
}
