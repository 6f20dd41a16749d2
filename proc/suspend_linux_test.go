package proc_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

const suspendedSlots = 4

func init() { roles["suspended host"] = runSuspendedHost }

// runSuspendedHost suspends itself while each of its children has a deadline. Its clock passes them
// all as it wakes, and stands still otherwise, so the speed of the machine decides nothing.
func runSuspendedHost() {
	latch := os.Args[1]
	server, _ := printing(sh(awaitLatch+`echo ready; : > "$1.$$"`+idle, latch))
	leaver, _ := printing(sh(`trap '' TERM; echo ready`+awaitLatch, latch))
	pools := []swarm.Pool{
		{Name: "task", Runner: sh(awaitLatch, latch), Policy: swarm.UntilSuccess},
		{Name: "server", Runner: server},
		{Name: "leaver", Runner: leaver},
	}
	for i, p := range pools {
		p.Slots, p.ReadyTimeout, p.StopTimeout = suspendedSlots, time.Minute, time.Minute
		pools[i] = withDefaults(p)
	}
	o, clock := onFakeClock()
	s := must(swarm.New(o, pools...))
	tickUntil := func(state swarm.State, pool int) {
		lags := func(slot swarm.SlotStatus) bool { return slot.State != state || slot.Child != 0 && slot.PID == 0 }
		for s.Tick(); slices.ContainsFunc(s.Status().Pools[pool].Slots, lags); s.Tick() {
			<-s.Wake()
		}
	}
	const task, starter, stopper = 0, 1, 2
	tickUntil(swarm.Ready, task)
	tickUntil(swarm.Starting, starter)
	tickUntil(swarm.Ready, stopper)
	s.Scale("leaver", 0)
	tickUntil(swarm.Stopping, stopper)
	for _, p := range s.Status().Pools {
		for _, slot := range p.Slots {
			fmt.Println(p.Name, slot.PID)
		}
	}
	fmt.Println("suspending")

	runtime.LockOSThread() // so that this goroutine goes no further
	must(0, syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP))
	clock.Advance(time.Hour)
	s.Tick()

	go func() { _ = s.Run(context.Background()) }() // the events tell
	heard := 0
	for entry, err := range s.Events(context.Background(), swarm.Oldest) {
		e := must(entry, err).Value
		fmt.Println("event", e.Kind, e.Pool, e.Error)
		if e.Kind == swarm.KindShutDown {
			return
		}
		if e.Kind == swarm.KindDone || e.Kind == swarm.KindStopped || e.Kind == swarm.KindReady && e.Pool == "server" {
			heard++
		}
		if heard == len(pools)*suspendedSlots || e.Kind == swarm.KindDying {
			s.Shutdown()
		}
	}
}

func TestASuspendedHostHearsWhatHappenedBeforeItsDeadlines(t *testing.T) {
	gate := newLatch(t)
	h := startHost(t, role("suspended host", string(gate)), nil)
	h.await(t, "suspending")
	eventually(t, "the host is suspended", func() bool { return state(h.Process.Pid) == "T" })
	gate.open(t)
	for _, pid := range slices.Concat(h.numbers("task"), h.numbers("leaver")) {
		eventually(t, "the child has exited", func() bool { return !alive(pid) })
	}
	for _, pid := range h.numbers("server") {
		eventually(t, "the child is ready", func() bool { return exists(fmt.Sprint(gate, ".", pid)) })
	}
	require.NoError(t, h.Process.Signal(syscall.SIGCONT))
	assert.NotRegexp(t, "event (dying|crashed|killed)", h.stop(t))
}
