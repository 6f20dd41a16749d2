package swarm

import (
	"flag"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The simulation drives the core alone, through many short lives of a swarm. A
// world (simulation_world_test.go) draws each life from a seed. A replay
// (simulation_replay_test.go) rebuilds the status from the events, and a checker
// (simulation_checker_test.go, simulation_op_test.go) holds each step to the rules.

const simDefaultSteps = 1_000_000

var (
	simSteps = flag.Int("sim.steps", 0, "steps that TestSimulation runs, rounded up to a whole life; a million by default")
	simSeed  = flag.Uint64("sim.seed", 1, "seed of TestSimulation's first life; each further life takes the next")
	simTrace = flag.Int("sim.trace", 80, "lines of trace that a failure of TestSimulation prints")
)

// simMilestones is what the lives must reach between them, or they prove little.
var simMilestones = []string{
	string(KindStarting), string(KindStarted), string(KindReady), string(KindSettled), string(KindRecycling),
	string(KindStopping), string(KindDying), string(KindKilled), string(KindStopped), string(KindExited),
	string(KindCrashed), string(KindAbandoned), string(KindWarning), string(KindDone), string(KindGaveUp),
	string(KindRevived), string(KindAdded), string(KindScaled), string(KindRemoving), string(KindRemoved),
	string(KindPaused), string(KindResumed), string(KindSignaled), string(KindRegrouping), string(KindRegrouped),
	string(KindRolloutStarted), string(KindRolloutDone), string(KindRolloutFailed), string(KindRollingBack),
	string(KindRolledBack), string(KindRollbackFailed), string(KindShuttingDown), string(KindShutDown),
	"a stale report", "a stall", "a missed ReadyTimeout", "a missed heartbeat", "a missed DrainTimeout",
	"a call in a rollback", "a removal taken back", "a critical failure", "a stop before the replacement",
	"a stop after a dependant", "a start after a need", "an Op that succeeds", "an Op that is superseded",
	"an Op that is rolled back", "an Op that is refused", "a reaffirmed version", "recovery", "idleness",
}

func TestSimulation(t *testing.T) {
	steps := *simSteps
	if steps == 0 {
		steps = simDefaultSteps
		if testing.Short() || builtWithRace() {
			steps /= 10
		}
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny, and all garbage
	reached := map[string]int{}
	done, failures, seed := 0, 0, *simSeed
	for ; done < steps; seed++ {
		w := newWorld(seed, reached)
		if err := w.live(); err != nil {
			traced := newWorld(seed, reached)
			traced.trace = &strings.Builder{}
			require.EqualError(t, traced.live(), err.Error(), "seed %d does not replay", seed)
			lines := strings.Split(traced.trace.String(), "\n")
			t.Errorf("%s\n%v\nreplay it: go test -run 'TestSimulation$' -sim.seed %d -sim.steps 1 -sim.trace 1000",
				strings.Join(lines[max(0, len(lines)-*simTrace):], "\n"), err, seed)
			if failures++; failures > steps/simDefaultSteps/10 { // a long run is too dear to end at its first find
				t.FailNow()
			}
		}
		if done += w.steps; done%(5*simDefaultSteps) < w.steps {
			t.Logf("%d steps, up to seed %d", done, seed)
		}
	}
	t.Logf("%d steps in %d lives reached %v", done, seed-*simSeed, reached)
	if steps >= simDefaultSteps/10 {
		for _, milestone := range simMilestones {
			assert.Positive(t, reached[milestone], "no life reached %q", milestone)
		}
	}
}

func TestSimulationRepeatsItself(t *testing.T) {
	story := func(seed uint64) string {
		w := newWorld(seed, map[string]int{})
		w.trace = &strings.Builder{}
		return fmt.Sprint(w.live(), w.trace)
	}
	previous := ""
	for seed := range uint64(40) {
		first := story(seed)
		require.Equal(t, first, story(seed), "seed %d", seed)
		require.NotEqual(t, previous, first)
		previous = first
	}
}

func builtWithRace() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && strings.Contains(info.String(), "-race=true")
}
