package core_test

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// An agent is a life of a swarm whose host edits a file of pools, and applies it. It has a
// world's specs, children and faults. It checks only the rules of Apply, of jobs
// (simulation_job_test.go), and of a shutdown that has a deadline.
type agent struct {
	*world
	file     map[string]*spec // the latest valid Apply that was sent
	declared map[string]*spec // the latest that the core has taken
	amended  bool             // an Update or a Remove has come since
	pools    map[string]*managed
	open     map[step.OpID]*call
	ended    map[step.OpID]step.Result
	answers  []pendingAnswer
	askedAt  map[uint64]instant // by child, when it was told to stop

	timeout time.Duration // of the shutdown
	stopAt  instant
}

// managed is a pool, as a reader of the events knows it.
type managed struct {
	want     **spec         // settings change in place, for all generations of a release
	specs    map[int]**spec // by generation
	live     map[uint64]bool
	rolling  bool
	removing bool
	placed   bool // has been on its declared release, with no rollout, since the latest Apply
	unborn   bool // an Apply has added it, and it has not had its turn

	jobFacts
}

func TestSimulationOfAnAgent(t *testing.T) {
	simulateLives(t, newAgent, []string{
		"a set that is refused", "a rollout that waited for a need", "a removal that waited", "a pool that is held up",
		"an Apply that succeeds", "an Apply that is superseded", "an Apply that joins another", "an Apply that changes nothing",
		"a run that fails", "a run that is skipped", "a run after a step back", "a Schedule that misbehaves", "a job on time",
		"a kill at the end of a share", "a stop after a dependant",
	})
}

func newAgent(seed uint64, reached map[string]int, trace *strings.Builder) *agent {
	a := &agent{
		world: newWorld(seed, reached), pools: map[string]*managed{}, open: map[step.OpID]*call{}, ended: map[step.OpID]step.Result{},
		askedAt: map[uint64]instant{}, stopAt: never,
	}
	a.trace, a.names, a.probed = trace, simNames[:2+a.IntN(3)], a.chance(30)
	a.timeout = oneOf(a.world, 0, 3*time.Second, 10*time.Second, time.Minute)
	return a
}

func (a *agent) live() error {
	return a.guard(func() (err error) {
		if a.core, err = newDriver(nil); err != nil {
			return err
		}
		a.core.ShutdownTimeout = a.timeout
		meddles := oneOf(a.world, 0, 3, 10)
		for range oneOf(a.world, 30, 200) {
			if a.chance(8) {
				a.apply(a.edit(oneOf(a.world, 0, 20, 60)))
			}
			if a.chance(meddles) {
				a.meddle()
			}
			a.upsetTime()
			a.step(a.soon(oneOf(a.world, 0, 1, 4, 20)))
		}
		if a.chance(70) {
			a.converge()
			a.keepTime()
		}
		a.shutDown()
		return nil
	})
}

// draw returns a pool that may need those before it, of which some are in the file.
func (a *agent) draw(name string, before []string, file map[string]*spec) *spec {
	s := a.spec(name, nil)
	a.versions++
	s.Critical, s.HeartbeatTimeout, s.MaxAge, s.print = false, 0, 0, "p"+strconv.Itoa(a.versions)
	if old := a.file[name]; old != nil && a.chance(20) {
		s.Version = old.Version
	}
	switch {
	case a.chance(25):
		s.period, s.Policy = oneOf(a.world, 3*time.Second, 10*time.Second, 150*time.Second), oneOf(a.world, swarm.Never, swarm.UntilSuccess)
		s.OneForAll, s.RestForOne, s.MaxMemory, s.Probation = false, false, 0, 0
	case !s.task() && a.chance(10):
		s.IdleTimeout, s.Limit = time.Minute, oneOf(a.world, swarm.Limit{}, swarm.Limit{Name: "gpu", Pools: 1})
	}
	if !a.calm && a.chance(5) {
		s.Slots = swarm.NoSlots
	}
	s.Needs = a.drawNeeds(before, file)
	return s
}

func (s *spec) needable() bool { return s != nil && s.period == 0 && s.Limit.Name == "" }

func (a *agent) drawNeeds(before []string, file map[string]*spec) (needs []string) {
	for _, other := range before {
		if file[other].needable() && a.chance(50) {
			needs = append(needs, other)
		}
	}
	return slices.Sorted(slices.Values(needs))
}

// edit returns the file with so many percent of its pools changed. Now and then it has them in
// another order of Needs, or is invalid.
func (a *agent) edit(percent int) map[string]*spec {
	file, order := map[string]*spec{}, slices.Clone(a.names)
	if percent > 0 && a.chance(15) {
		slices.Reverse(order)
	}
	for i, name := range order {
		old := a.file[name]
		switch changed := a.chance(percent) || a.file == nil; {
		case changed && a.chance(15), !changed && old == nil:
		case changed:
			file[name] = a.draw(name, order[:i], file)
		default:
			s := a.copyOf(old)
			broken := slices.ContainsFunc(s.Needs, func(need string) bool { return !file[need].needable() })
			if percent > 0 && (broken && (a.calm || a.chance(90)) || a.chance(10)) {
				s.Needs, s.Slots, s.StopTimeout = a.drawNeeds(order[:i], file), a.IntN(3), simTick+a.ticks(8)
			}
			file[name] = s
		}
	}
	return file
}

func (a *agent) copyOf(s *spec) *spec {
	again := *s
	a.numbers++
	again.id = step.ReleaseID(a.numbers)
	return &again
}

// valid peels off the pools whose needs are all peeled off.
func valid(file map[string]*spec) bool {
	peeled := map[string]bool{}
	for range len(file) {
		for name, s := range file {
			if !slices.ContainsFunc(s.Needs, func(need string) bool { return !peeled[need] || !file[need].needable() }) {
				peeled[name] = true
			}
		}
	}
	return len(peeled) == len(file)
}

func (c *call) file() map[string]*spec {
	file := map[string]*spec{}
	for _, s := range c.set {
		file[s.Name] = s
	}
	return file
}

func (a *agent) apply(file map[string]*spec) *call {
	c := &call{verb: step.Apply}
	for _, name := range slices.Sorted(maps.Keys(file)) {
		c.set = slices.Insert(c.set, a.IntN(len(c.set)+1), file[name])
	}
	if valid(file) {
		a.file = file
	}
	return a.call(c)
}

func (a *agent) call(c *call) *call {
	a.send(c)
	a.open[c.op] = c
	return c
}

func (a *agent) meddle() {
	i := a.IntN(len(a.names))
	c := &call{verb: oneOf(a.world, append(slices.Clone(a.verbs), step.RunNow, step.RunNow)...), pool: a.names[i], number: a.IntN(4)}
	if c.verb == step.Update {
		if c.spec = a.draw(c.pool, a.names[:i], a.file); a.file[c.pool] != nil && a.chance(30) {
			c.spec = a.copyOf(a.file[c.pool])
		}
	}
	a.call(c)
}

// converge ends the faults. Whatever has gone before, one Apply of new releases must then succeed.
func (a *agent) converge() {
	a.calm = true
	a.tell("the faults stop")
	for _, actor := range a.actors {
		if actor.running && !actor.stopped {
			actor.exitAt, actor.exit = a.soon(4), nil
		}
	}
	for _, name := range a.names {
		a.call(&call{verb: step.Resume, pool: name})
	}
	a.pass(2 * time.Minute)
	file := map[string]*spec{}
	for i, name := range a.names {
		if a.chance(85) {
			s := a.draw(name, a.names[:i], file)
			if s.ReadyTimeout = time.Minute; !s.task() {
				s.Policy = swarm.Always
			}
			file[name] = s
		}
	}
	a.mustSucceed(a.apply(file))
	a.check.must(len(a.pools) == len(file), "the swarm has other pools than were declared")
	for p := range a.core.Pools.All() {
		s := file[p.Name()]
		a.check.must((*a.pools[p.Name()].want).print == s.print && p.Size() == max(s.Slots, 1), "a pool is not as it was declared")
		a.check.must(a.core.Plan.Pending(p) == "", "work is pending after an Apply that has succeeded")
	}

	a.pass(5 * time.Minute)
	c := a.apply(a.edit(0))
	a.mustSucceed(c)
	a.check.must(len(a.open) == 0 || a.anyJob() || a.anyOnDemand(), "an Op never ends")
}

func (a *agent) anyOnDemand() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.file)), func(s *spec) bool { return s.IdleTimeout > 0 })
}

func (a *agent) mustSucceed(c *call) {
	a.until("an Apply does not end", func() bool { return a.open[c.op] == nil })
	result := a.ended[c.op]
	a.check.must(result.Err == nil && len(result.Shortfalls) == 0, "an Apply fails without a fault")
}

func (a *agent) shutDown() {
	a.send(&call{verb: step.Shutdown})
	a.stopAt = a.now
	a.until("the shutdown does not end", func() bool { return a.core.Stopped() })
	a.check.must(a.timeout == 0 || instant(a.core.FlushBy()) <= a.stopAt.add(a.timeout), "a shutdown outlasts its deadline")
	a.check.must(len(a.open) == 0, "an Op outlives the swarm")
	a.check.must(a.core.alarm() == never, "a timer outlives the swarm")
}

func (a *agent) until(otherwise string, done func() bool) {
	for limit := a.now.add(time.Hour); !done(); {
		a.check.must(a.now < limit, otherwise)
		a.stepBy(limit)
	}
}

func (a *agent) pass(d time.Duration) {
	for end := a.now.add(d); a.now < end; {
		a.stepBy(end)
	}
}

// stepBy takes the next step on time.
func (a *agent) stepBy(latest instant) {
	at := min(latest, a.next())
	for _, answer := range a.answers {
		at = min(at, answer.at)
	}
	if len(a.inputs) > 0 {
		at = a.now
	}
	a.step(max(a.now, at))
}

func (a *agent) step(at instant) {
	a.now = at
	a.steps++
	for _, actor := range a.actors {
		a.act(actor)
	}
	a.actors = slices.DeleteFunc(a.actors, func(actor *actor) bool { return !actor.running && !actor.hooked })
	a.bringAnswers()
	a.tellInputs()
	a.core.step(a.now, a.inputs)
	a.tellResults()
	calls := slices.DeleteFunc(a.inputs, func(in input) bool { return in.call == nil })
	a.inputs = nil
	for i := range a.core.Out.Actions {
		order := &a.core.Out.Actions[i]
		a.check.must(a.core.children[order.Child-1].spec != nil, "a child starts on a release that was given up")
		if a.obey(order); order.Order == step.OrderStop {
			a.askedAt[uint64(order.Child)] = a.now
		}
	}
	a.read(calls)
	for _, result := range a.core.Out.Results {
		a.checkResult(result)
	}
	a.hearQuestions()
	for p := range a.core.Pools.All() {
		a.check.must((*a.pools[p.Name()].want).period == 0 || p.Ready() || p.Status().Removing || a.core.Stopping(), "a job is not ready")
	}
	a.core.reset()
	a.reloadAndProbe()
}

// read follows the events of a step, which took these calls.
func (a *agent) read(calls []input) {
	var within *call
	for i := range a.core.events {
		e := &a.core.events[i]
		switch {
		case e.Kind != bookmark:
			a.follow(e, within)
		case within != nil:
			within = nil
		default:
			within, calls = calls[0].call, calls[1:]
			a.take(within, a.core.events[i+1].Kind == bookmark)
		}
		for name, p := range a.pools {
			s := a.declared[name]
			p.placed = p.placed || s != nil && (*p.want).print == s.print && !p.rolling && !p.removing
		}
	}
}

func (a *agent) take(c *call, silent bool) {
	switch file := c.file(); {
	case c.verb == step.Update, c.verb == step.Remove:
		a.amended = true
	case c.verb == step.Tell:
		a.noteAnswer(c)
	case c.verb != step.Apply:
	case !valid(file):
		a.check.reach("a set that is refused", true)
		a.check.must(silent, "a bad set changes something")
	default:
		same := a.calm && !a.amended && maps.EqualFunc(file, a.declared, func(x, y *spec) bool { return x.print == y.print })
		a.check.reach("an Apply that changes nothing", same)
		a.check.must(silent || !same, "an Apply of what is there makes an event")
		for name, p := range a.pools { // a turn that may have come is not taken back
			p.unborn = p.unborn && !a.amended && !a.mayHaveTurn(name)
		}
		a.declared, a.amended = file, false
		for _, p := range a.pools {
			p.placed = false
		}
	}
}

func (a *agent) follow(e *swarm.Event, within *call) {
	p, source := a.pools[e.Pool], a.declared[e.Pool]
	byHost := within != nil && within.verb != step.Apply
	if byHost {
		source = within.spec
	}
	switch e.Kind {
	case swarm.KindAdded:
		if p == nil {
			p = &managed{specs: map[int]**spec{}, live: map[uint64]bool{}}
			a.pools[e.Pool] = p
		}
		p.want, p.removing, p.rolling, p.unborn, p.jobFacts = new(source), false, true, !byHost, jobFacts{}
		p.specs[e.Generation] = p.want
	case swarm.KindRolloutStarted:
		if e.Reason == "Apply" && p.specs[e.Generation] == nil {
			a.check.must(source != nil && source.Version == e.Version && source.print != (*p.want).print, "an Apply rolls what it has not changed")
			a.check.reach("a rollout that waited for a need", within == nil)
			a.checkTurn(e.Pool)
		}
		if (e.Reason == "Apply" || e.Reason == "Update") && p.specs[e.Generation] == nil {
			if p.want = new(source); source.period == 0 {
				p.jobFacts = jobFacts{}
			}
		}
		p.specs[e.Generation], p.rolling = p.want, true
	case swarm.KindReconfigured:
		*p.want = source
	case swarm.KindRollingBack:
		p.want, p.rolling = p.specs[e.Generation], true
	case swarm.KindRolloutDone, swarm.KindRolloutFailed, swarm.KindRolledBack, swarm.KindRollbackFailed:
		p.rolling = false
	case swarm.KindRemoving:
		a.check.must(byHost || source == nil, "an Apply removes a pool that it declares")
		a.check.reach("a removal that waited", within == nil)
		for _, d := range a.pools {
			a.check.must(d.removing || !slices.Contains((*d.want).Needs, e.Pool), "a pool is removed under one that needs it")
		}
		p.removing = true
	case swarm.KindRemoved:
		delete(a.pools, e.Pool)
	case swarm.KindStarting:
		if p.unborn {
			a.checkTurn(e.Pool)
		}
		p.unborn, p.live[e.Child] = false, true
	case swarm.KindStopped, swarm.KindExited, swarm.KindCrashed, swarm.KindAbandoned:
		delete(p.live, e.Child)
	case swarm.KindStopping, swarm.KindKilled:
		a.checkShutdown(e)
	default:
	}
	if p != nil {
		a.followJob(p, e)
	}
}

func (a *agent) checkTurn(name string) {
	a.check.must(a.amended || a.mayHaveTurn(name), "a pool has its turn before one that it needs")
}

// mayHaveTurn reports whether all that the pool needs, directly or not, has been put in place.
func (a *agent) mayHaveTurn(name string) bool {
	return a.declared[name] == nil || !slices.ContainsFunc(a.declared[name].Needs, func(need string) bool {
		return a.pools[need] == nil || !a.pools[need].placed || !a.mayHaveTurn(need)
	})
}

func (a *agent) checkShutdown(e *swarm.Event) {
	if e.Reason == "shutdown" {
		for _, d := range a.pools {
			needed := slices.Contains((*d.want).Needs, e.Pool)
			a.check.reach("a stop after a dependant", needed && a.now > a.stopAt)
			a.check.must(!needed || len(d.live) == 0, "a pool is stopped before one that needs it")
		}
	}
	if asked := a.askedAt[e.Child]; strings.Contains(e.Reason, "share") {
		// Of the time, a twentieth is for flushing; of a share, a tenth for the kill, and half the rest for draining.
		least := a.timeout * 19 / 20 / time.Duration(len(a.names)) * 9 / 20
		a.check.reach("a kill at the end of a share", true)
		a.check.must(a.timeout > 0 && a.now >= asked.add(min(least, simTick)-time.Millisecond), "a child is killed without its share")
	}
}

func (a *agent) checkResult(r step.Result) {
	c := a.open[r.Op]
	a.check.must(c != nil, "an Op ends twice, or was never begun")
	delete(a.open, r.Op)
	a.ended[r.Op] = r
	if c.verb != step.Apply {
		return
	}
	file := c.file()
	a.check.reach("an Apply that is superseded", errors.Is(r.Err, swarm.ErrSuperseded))
	a.check.reach("an Apply that joins another", r.Joins != 0)
	a.check.must(valid(file) || r.Err != nil, "a bad set is taken")
	if r.Err != nil || r.Joins != 0 {
		return
	}
	a.check.reach("an Apply that succeeds", len(r.Shortfalls) == 0)
	failed := map[string]bool{}
	for _, short := range r.Shortfalls {
		a.check.must(!failed[short.Pool], "a pool is reported twice")
		failed[short.Pool] = true
	}
	for _, short := range r.Shortfalls {
		if s := file[short.Pool]; s != nil && short.Err != nil && errors.Is(short.Err, swarm.ErrHeldUp) {
			a.check.reach("a pool that is held up", true)
			a.check.must(len(s.Needs) > 0 || !s.needable(), "a pool is held up that needs no other")
		}
	}
	if a.amended || !maps.EqualFunc(file, a.declared, func(x, y *spec) bool { return x.print == y.print }) {
		return
	}
	for name, p := range a.pools {
		a.check.must(failed[name] || p.placed || file[name] != nil && (*p.want).print == file[name].print, "a pool is not as declared, and not reported")
	}
}
