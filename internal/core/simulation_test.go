package core_test

import (
	"flag"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// The simulation drives the core alone, through many short lives of a swarm. A
// world (simulation_world_test.go) draws each life from a seed. A replay
// (simulation_replay_test.go) rebuilds the status from the events, and a checker
// (simulation_checker_test.go, with _op and _release) holds each step to the rules.
// Many lives end with a story whose outcome is known (simulation_outcome_test.go).

const simDefaultSteps = 1_000_000

var (
	simSteps = flag.Int("sim.steps", 0, "steps that TestSimulation runs, rounded up to a whole life; a million by default")
	simSeed  = flag.Uint64("sim.seed", 1, "seed of TestSimulation's first life; each further life takes the next")
	simTrace = flag.Int("sim.trace", 80, "lines of trace that a failure of TestSimulation prints")
)

// simMilestones is what the lives must reach between them, or they prove little.
var simMilestones = []string{
	string(swarm.KindStarting), string(swarm.KindStarted), string(swarm.KindReady), string(swarm.KindSettled), string(swarm.KindRecycling),
	string(swarm.KindStopping), string(swarm.KindDying), string(swarm.KindKilled), string(swarm.KindStopped), string(swarm.KindExited),
	string(swarm.KindCrashed), string(swarm.KindAbandoned), string(swarm.KindWarning), string(swarm.KindDone), string(swarm.KindGaveUp),
	string(swarm.KindRevived), string(swarm.KindAdded), string(swarm.KindScaled), string(swarm.KindRemoving), string(swarm.KindRemoved),
	string(swarm.KindPaused), string(swarm.KindResumed), string(swarm.KindSignaled), string(swarm.KindRegrouping), string(swarm.KindRegrouped),
	string(swarm.KindRolloutStarted), string(swarm.KindRolloutDone), string(swarm.KindRolloutFailed), string(swarm.KindRollingBack),
	string(swarm.KindRolledBack), string(swarm.KindRollbackFailed), string(swarm.KindShuttingDown), string(swarm.KindShutDown),
	"a stale report", "a stall", "a missed ReadyTimeout", "a missed heartbeat", "a missed DrainTimeout",
	"a call in a rollback", "a removal taken back", "a critical failure", "a stop before the replacement",
	"a stop after a dependant", "a start after a need", "an Op that succeeds", "an Op that is superseded",
	"an Op that is rolled back", "an Op that is refused", "a reaffirmed version", "recovery", "idleness",
	"a respawn behind a task's new run",
	string(swarm.KindProbationPassed), string(swarm.KindProbationFailed), string(swarm.KindReconfigured),
	"a late rollback", "a release that fails while it is being replaced",
	"a rollback to a release on probation", "a refused version", "a refused fingerprint", "a verdict",
	"a version that is given to another runner", "a crashing release that is undone",
	"a crashing release that came to an empty pool", "a pool that never works, and gives up", "an Op that joins another",
}

// simLength is the number of steps to run.
func simLength() int {
	switch {
	case *simSteps > 0:
		return *simSteps
	case testing.Short() || builtWithRace():
		return simDefaultSteps / 10
	default:
		return simDefaultSteps
	}
}

func TestSimulation(t *testing.T) {
	steps := simLength()
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny, and all garbage
	reached := map[string]int{}
	done, failures, seed := 0, 0, *simSeed
	for ; done < steps; seed++ {
		w := newWorld(seed, reached)
		if err := w.live(); err != nil {
			traced := newWorld(seed, reached)
			traced.trace = &strings.Builder{}
			require.EqualError(t, traced.live(), err.Error(), "seed %d does not replay", seed)
			t.Errorf("%s\n%v\nreplay it: go test ./internal/core -run 'TestSimulation$' -sim.seed %d -sim.steps 1 -sim.trace 1000",
				traced.lastLines(), err, seed)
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

// life is a world with a story and rules of its own.
type life interface {
	live() error
	lastLines() string
	length() int
}

func (w *world) length() int { return w.steps }

// simulateLives runs such lives for a quarter of the steps, in which they must reach the milestones.
func simulateLives[L life](t *testing.T, begin func(seed uint64, reached map[string]int, trace *strings.Builder) L, milestones []string) {
	reached, steps := map[string]int{}, simLength()/4
	done, seed := 0, *simSeed
	for ; done < steps; seed++ {
		l := begin(seed, reached, nil)
		if err := l.live(); err != nil {
			traced := begin(seed, reached, &strings.Builder{})
			require.EqualError(t, traced.live(), err.Error(), "seed %d does not replay", seed)
			t.Fatalf("%s\n%v\nreplay it: go test ./internal/core -run '%s$' -sim.seed %d -sim.steps 4 -sim.trace 1000", traced.lastLines(), err, t.Name(), seed)
		}
		done += l.length()
	}
	t.Logf("%d steps in %d lives reached %v", done, seed-*simSeed, reached)
	if steps >= simDefaultSteps/40 {
		for _, milestone := range milestones {
			assert.Positive(t, reached[milestone], "no life reached %q", milestone)
		}
	}
}

func builtWithRace() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && strings.Contains(info.String(), "-race=true")
}
