// Package chaos soaks a fleet of real processes in random faults and calls.
package chaos

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

var (
	duration = flag.Duration("chaos.duration", 9*time.Second, "how long faults are injected")
	seed     = flag.Uint64("chaos.seed", 1, "seeds the choice of faults")
)

const (
	slots    = 100
	rounds   = 3
	patience = 2 * time.Minute
	markVar  = "SWARM_CHAOS" // is in the environment of this run's processes, and of no others
)

func TestMain(m *testing.M) {
	if os.Getenv(markVar) != "" {
		log.Fatal(child())
	}
	goleak.VerifyTestMain(m)
}

// child leaves a worker behind when it dies, and falls silent when it is stopped.
func child() error {
	if err := exec.Command("sleep", "3600").Start(); err != nil {
		return err
	}
	conn, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET"))
	for ; err == nil; time.Sleep(500 * time.Millisecond) {
		_, err = conn.Write([]byte("READY=1\nWATCHDOG=1"))
	}
	return err
}

type soak struct {
	*swarm.Swarm
	t      *testing.T
	mark   string
	random *rand.Rand
	ops    []*swarm.Op
	done   map[string]int
}

func (s *soak) pool(path string) swarm.Pool {
	return swarm.Pool{
		Name: "fleet", Runner: proc.Command{Path: path, Env: []string{s.mark}, Ready: proc.Notify()},
		Surge: 10, Settle: 100 * time.Millisecond, HeartbeatTimeout: 3 * time.Second, StopTimeout: 2 * time.Second,
		Backoff: swarm.BackoffOptions{Base: 10 * time.Millisecond, Cap: 200 * time.Millisecond},
	}
}

// ours is false for a zombie, whose environment is empty.
func (s *soak) ours(pid int) bool {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return bytes.Contains(env, []byte(s.mark+"\x00"))
}

func (s *soak) processes() (count int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if pid, _ := strconv.Atoi(filepath.Base(dir)); s.ours(pid) {
			count++
		}
	}
	return count
}

// signal holds a pidfd while it checks, so a recycled pid gets nothing.
func (s *soak) signal(sig syscall.Signal) {
	all := s.Status().Pools[0].Slots
	if pid := all[s.random.IntN(len(all))].PID; pid != 0 {
		p, _ := os.FindProcess(pid) // never fails on Unix
		if s.ours(pid) && p.Signal(sig) == nil {
			s.done[sig.String()]++
		}
		assert.NoError(s.t, p.Release())
	}
}

func (s *soak) call(name string, op *swarm.Op) {
	s.ops = append(s.ops, op)
	s.done[name]++
}

func (s *soak) inject(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		switch n := s.random.IntN(200); {
		case n < 1:
			s.call("restart", s.Restart("fleet"))
		case n < 2:
			s.call("update", s.Update(s.pool(os.Args[0])))
		case n < 3:
			s.call("broken update", s.Update(s.pool("false")))
		case n < 6:
			s.call("scale", s.Scale("fleet", slots/2+s.random.IntN(slots)))
		case n < 10:
			s.call("restart slot", s.RestartSlot("fleet", s.random.IntN(slots/2)))
		case n < 40:
			s.signal(syscall.SIGSTOP)
		default:
			s.signal(syscall.SIGKILL)
		}
	}
}

// recover waits until the swarm, left alone, has a healthy fleet again.
func (s *soak) recover() {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	for _, op := range append(s.ops, s.Scale("fleet", slots)) {
		_ = op.Wait(ctx) // under these faults any may fail, but each must end
		require.NoError(s.t, ctx.Err(), "%v", s.Status())
	}
	s.ops = nil
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		pool := s.Status().Pools[0]
		require.True(t, pool.Ready, pool.Reason)
		require.Len(t, pool.Slots, slots)
		for _, slot := range pool.Slots {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", slot.PID))
			require.Regexp(t, `State:\s+[RS]`, string(status))
			require.Nil(t, slot.Other)
		}
		require.Equal(t, 2*slots, s.processes(), "a leader and a worker for each slot")
	}, patience, 200*time.Millisecond)
}

type footprint struct{ descriptors, goroutines, threads, heapKB int }

func footprintNow() footprint {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	fds, _ := os.ReadDir("/proc/self/fd")
	threads, _ := os.ReadDir("/proc/self/task")
	// Each heartbeat is read on a goroutine of its own, and they come in bursts.
	// What has leaked is there between the bursts too.
	goroutines := runtime.NumGoroutine()
	for range 20 {
		time.Sleep(5 * time.Millisecond)
		goroutines = min(goroutines, runtime.NumGoroutine())
	}
	return footprint{len(fds), goroutines, len(threads), int(m.HeapAlloc >> 10)}
}

func TestFleetRecoversAndNothingGrowsOrSurvives(t *testing.T) {
	s := &soak{
		t: t, mark: fmt.Sprintf("%s=%x", markVar, rand.Uint64()),
		random: rand.New(rand.NewPCG(*seed, 0)), done: map[string]int{},
	}
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	journal, err := swarm.NewMemoryStore[swarm.Event](100) // full from the start, so its growth hides no leak
	require.NoError(t, err)
	pool := s.pool(os.Args[0])
	pool.Slots = slots
	s.Swarm, err = swarm.New(swarm.Options{Logger: slog.New(slog.DiscardHandler), Journal: journal}, pool)
	require.NoError(t, err)

	time.Sleep(time.Millisecond) // the first timer opens the poller's descriptors
	before := footprintNow()
	result := make(chan error, 1)
	go func() { result <- s.Run(t.Context()) }()
	s.recover()

	var first footprint
	for round := range rounds {
		s.inject(*duration / rounds)
		s.recover()
		now := footprintNow()
		t.Logf("%+v after %d restarts and %v", now, s.Status().Pools[0].Restarts, s.done)
		if round == 0 {
			first = now
		}
		// The slack is for a child that is being replaced just now.
		assert.LessOrEqual(t, now.descriptors, first.descriptors+10)
		assert.LessOrEqual(t, now.goroutines, first.goroutines+10)
		assert.LessOrEqual(t, now.heapKB, 2*first.heapKB)
	}
	assert.Positive(t, s.Status().Pools[0].Restarts)

	s.inject(time.Second) // the shutdown comes in the midst of it
	s.Shutdown()
	require.NoError(t, <-result)
	assert.Zero(t, s.processes())
	assert.Equal(t, before.descriptors, footprintNow().descriptors)
	files, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, files)
}
