package core_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// Nearly all times are multiples of simTick, so that reports and deadlines tie.
const simTick = 500 * time.Millisecond

const simMaxMemory = 100

var (
	simEpoch   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	simNames   = [...]string{"a", "b", "c", "d"}
	simFailure = &step.Cause{Text: "exit code 3", Code: 3}
	simVerbs   = [...]string{
		"Restart", "RestartSlot", "Update", "Scale", "Remove", "Pause", "Resume", "Signal", "Verdict", "Shutdown", "Kill", "Apply", "RunNow",
	}
	simReports = [...]string{"ready", "heartbeat", "pid", "memory", "status", "extend", "warning", "died", "exit", "served", "released", "work", "use"}
	simOrders  = [...]string{"start", "serve", "drain", "stop", "kill", "signal", "forget"}
)

// actor plays a runner and its hook. Each time is that of a report to come.
type actor struct {
	child                             *child
	readyAt, beatAt, exitAt, servedAt instant
	exit                              *step.Cause
	running, hooked, stopped, died    bool
}

// world is one life of a swarm: faults and calls, then calm, then a shutdown.
type world struct {
	*rand.Rand
	core  *driver
	check *checker
	trace *strings.Builder // nil unless the life is to be told

	// Lives differ in kind: one that has every feature at once is mostly shallow.
	names                 []string
	features              uint32
	verbs                 []step.Verb
	faults, noise, stalls int // percent
	repeats               int // percent of the steps with a call, in which a reconcile loop repeats an Update
	pace                  int // the most ticks between calls
	probed                bool

	now      instant
	callAt   instant
	calm     bool
	steps    int
	versions int
	numbers  uint64   // of Ops and specs
	actors   []*actor // those with a runner or a hook
	cast     []*actor // all, by the child's id less one
	inputs   []input

	lastUpdate map[string]*spec // by pool
}

func newWorld(seed uint64, reached map[string]int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), check: newChecker(reached), lastUpdate: map[string]*spec{}}
	w.names = simNames[:1+w.IntN(len(simNames))]
	w.features = w.Uint32() & (w.Uint32() | w.Uint32())
	w.faults, w.noise, w.stalls = oneOf(w, 0, 5, 15, 40), oneOf(w, 0, 5, 30), oneOf(w, 0, 0, 2, 15)
	w.pace, w.probed = oneOf(w, 4, 20, 50, 120), w.chance(10)
	w.repeats = oneOf(w, 0, 10, 40, 80)
	w.verbs = []step.Verb{step.Update}
	for _, v := range []step.Verb{
		step.Restart, step.RestartSlot, step.Update, step.Update, step.Scale, step.Scale, step.Remove, step.Pause, step.Relay, step.Verdict,
	} {
		if w.chance(60) {
			w.verbs = append(w.verbs, v)
		}
	}
	if slices.Contains(w.verbs, step.Pause) {
		w.verbs = append(w.verbs, step.Resume, step.Resume)
	}
	return w
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) chance(percent int) bool { return w.IntN(100) < percent }

func (w *world) ticks(most int) time.Duration { return time.Duration(w.IntN(most+1)) * simTick }

func (w *world) soon(most int) instant { return w.now.add(w.ticks(most)) }

// guard returns the first rule that the core broke in a life.
func (w *world) guard(life func() error) (err error) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("step %d: %s", w.steps, v)
		default:
			err = fmt.Errorf("step %d: panic: %v", w.steps, v)
			w.tell("%s", debug.Stack())
		}
	}()
	return life()
}

func (w *world) lastLines() string {
	lines := strings.Split(w.trace.String(), "\n")
	return strings.Join(lines[max(0, len(lines)-*simTrace):], "\n")
}

func (w *world) live() error { return w.guard(w.faultsThenCalm) }

func (w *world) faultsThenCalm() (err error) {
	var specs []*spec
	for i, name := range w.names[:w.IntN(len(w.names)+1)] {
		specs = append(specs, w.spec(name, w.names[:i]))
		w.tell("New %s", describeSpec(specs[i]))
	}
	if w.core, err = newDriver(specs); err != nil {
		return err
	}
	w.check.initial = specs
	w.step()
	for range oneOf(w, 10, 40, 150, 400) {
		w.advance()
	}
	if w.chance(70) {
		w.heal()
		w.playOut()
	}
	w.send(&call{verb: step.Shutdown})
	for start := w.steps; !w.check.over; {
		w.check.must(w.steps < start+5000, "the shutdown does not end")
		w.advance()
	}
	w.send(w.randomCall()) // what comes after the end changes nothing
	w.advance()
	w.check.finish(w.core)
	return nil
}

// heal ends the faults, and sees that the swarm reaches what is wanted.
func (w *world) heal() {
	w.calm = true
	w.tell("the faults stop")
	for _, a := range w.actors {
		if a.running && !a.stopped {
			a.exitAt, a.exit = never, nil
			if a.child.spec.task() {
				a.exitAt = w.soon(4)
			}
		}
	}
	for _, p := range w.check.pools {
		if p.paused {
			w.send(&call{verb: step.Resume, pool: p.name})
		}
	}
	for revived, start := true, w.steps; revived && !w.check.stopping; {
		w.step()
		for start := w.steps; w.check.lag() != "" && !w.check.stopping; {
			if w.next() == never || w.steps > start+5000 {
				w.check.fail("no recovery: %s", w.check.lag())
			}
			w.advance()
		}
		revived = false
		for _, p := range w.check.pools {
			if p.hasFailedSlot() {
				w.send(&call{verb: step.Restart, pool: p.name})
				revived = true
			}
			if p.size == 0 && !p.removing { // it meets no need
				w.send(&call{verb: step.Scale, pool: p.name, number: 1})
				revived = true
			}
		}
		// A Restart that the next one overtakes at once would revive nothing.
		for sent := w.steps; revived && (w.steps == sent || len(w.check.open) > 0 && w.next() != never && w.steps < sent+300); {
			w.advance()
		}
		w.check.must(w.steps < start+5000, "slots that gave up are not revived")
	}
	if !w.check.stopping {
		w.check.recovered(w.core)
	}
}

func (w *world) spec(name string, others []string) *spec {
	feature := 0
	has := func(percent int) bool {
		feature++
		return w.features>>feature&1 == 1 && w.chance(percent)
	}
	w.numbers++
	p := &spec{id: step.ReleaseID(w.numbers), faults: oneOf(w, 0, w.faults, w.faults, w.faults, 60, 100), Pool: swarm.Pool{
		Name: name, ReadyTimeout: w.ticks(12), StopTimeout: cmp.Or(w.ticks(12), 30*time.Second), Settle: simTick + w.ticks(3),
		Attempts: oneOf(w, 1, 2, 3, 3), Surge: oneOf(w, 1, 1, 2, 3),
		Backoff: swarm.BackoffOptions{Base: simTick + w.ticks(3), Cap: oneOf[time.Duration](w, 2, 8, 30) * time.Second, ResetAfter: cmp.Or(w.ticks(30), time.Minute)},
	}}
	if has(50) || w.chance(30) {
		p.Slots = 1 + w.IntN(4)
	}
	if has(90) {
		w.versions++
		p.Version = "v" + strconv.Itoa(w.versions)
	}
	if has(80) {
		p.print = "p" + strconv.Itoa(w.IntN(1000))
	}
	if has(40) {
		p.Policy = oneOf(w, swarm.OnFailure, swarm.OnFailure, swarm.UntilSuccess, swarm.Never)
	}
	if has(40) && p.Policy != swarm.Never {
		p.GiveUpAfter = 1 + w.IntN(4)
	}
	p.Critical = has(10) && (p.GiveUpAfter > 0 || p.Policy == swarm.Never)
	p.StopFirst = has(50)
	p.OneForAll = has(40) && p.Policy != swarm.Never
	p.RestForOne = has(50) && p.Policy != swarm.Never
	if has(50) {
		p.Backoff.Jitter = oneOf(w, 0.2, 1)
	}
	if has(20) {
		p.HeartbeatTimeout = oneOf[time.Duration](w, 4, 16) * time.Second
	}
	task := p.task()
	if !task {
		p.ReadyTimeout = cmp.Or(p.ReadyTimeout, 30*time.Second)
	}
	if !task {
		p.Probation = oneOf(w, -1, 2*time.Second, 10*time.Second, 10*time.Second, time.Minute)
		p.RollBackLate = p.Probation > 0 && w.chance(30)
	}
	if has(30) && !task {
		p.MaxAge = simTick + w.ticks(80)
	}
	if has(40) && !task {
		p.MaxMemory = simMaxMemory
	}
	p.hooked, p.DrainTimeout = has(50), cmp.Or(w.ticks(8), p.StopTimeout)
	for _, other := range others {
		if w.features&1 == 1 && w.chance(50) && (w.core == nil || w.check.pool(other) != nil || w.chance(10)) {
			p.Needs = append(p.Needs, other)
		}
	}
	return p
}

func (w *world) randomCall() *call {
	i := w.IntN(len(w.names))
	c := &call{verb: oneOf(w, w.verbs...), pool: w.names[i], number: w.IntN(5)}
	if p := w.check.pool(c.pool); (p == nil || p.removing) && w.chance(70) {
		c.verb = step.Update
	}
	switch {
	case w.IntN(300) == 0 || w.check.stopping && w.chance(20):
		return &call{verb: oneOf(w, step.Shutdown, step.Kill)}
	case c.verb == step.Update && w.chance(15):
		c.spec = w.spec(c.pool, w.names) // it may need itself, or make a cycle
	case c.verb == step.Update:
		c.spec = w.spec(c.pool, w.names[:i])
	}
	return c
}

func (w *world) send(c *call) {
	if c.verb != step.Shutdown && c.verb != step.Kill {
		w.numbers++
		c.op = step.OpID(w.numbers)
	}
	w.inputs = append(w.inputs, input{call: c})
}

// next is when something is due, apart from calls.
func (w *world) next() instant {
	next := w.core.alarm()
	for _, a := range w.actors {
		next = min(next, a.readyAt, a.beatAt, a.exitAt, a.servedAt)
	}
	return next
}

// advance goes on to the next step, and takes it.
func (w *world) advance() {
	next := w.next()
	if !w.calm {
		next = min(next, w.callAt)
	}
	if len(w.inputs) == 0 {
		w.check.must(next != never, "the swarm waits for nothing")
		w.now = max(w.now, next)
	}
	if !w.calm && w.chance(w.stalls) {
		w.now = w.soon(oneOf(w, 2, 10, 120))
		w.check.stall()
	}
	for _, a := range w.actors {
		w.act(a)
	}
	w.actors = slices.DeleteFunc(w.actors, func(a *actor) bool { return !a.running && !a.hooked })
	for !w.calm && len(w.cast) > 0 && w.chance(w.noise) {
		w.babble(w.cast[len(w.cast)-1-w.IntN(min(len(w.cast), 12))])
	}
	repeat := !w.calm && w.callAt <= w.now && w.chance(w.repeats)
	for !w.calm && w.callAt <= w.now {
		w.send(w.randomCall())
		last, place := len(w.inputs)-1, w.IntN(len(w.inputs))
		w.inputs = slices.Insert(w.inputs[:last], place, w.inputs[last])
		if w.chance(80) {
			w.callAt = w.soon(w.pace)
		}
	}
	if repeat {
		w.repeatUpdate()
	}
	w.step()
}

// repeatUpdate asks again for a pool's wanted release, or for the last one that was asked
// for, maybe with other settings. It goes first in its step, so that the checker knows
// which settings hold for all the rest.
func (w *world) repeatUpdate() {
	i := w.IntN(len(w.names))
	p, earlier := w.check.pool(w.names[i]), w.lastUpdate[w.names[i]]
	if p != nil && (earlier == nil || w.chance(30)) {
		earlier = p.want
	}
	if earlier == nil {
		return
	}
	again := w.spec(earlier.Name, w.names[:i])
	if w.chance(60) {
		again.Pool, again.hooked, again.faults = earlier.Pool, earlier.hooked, earlier.faults
	}
	if again.Version = earlier.Version; w.chance(90) {
		again.print = earlier.print
	}
	if w.chance(70) { // and nothing else happens to the pool
		w.inputs = slices.DeleteFunc(w.inputs, func(in input) bool { return in.call != nil && in.call.pool == earlier.Name })
	}
	w.send(&call{verb: step.Update, pool: again.Name, spec: again})
	last := len(w.inputs) - 1
	w.inputs = slices.Insert(w.inputs[:last], 0, w.inputs[last])
}

func (w *world) report(a *actor, r step.Report, number int64, why *step.Cause) {
	w.inputs = append(w.inputs, input{child: a.child, report: r, number: number, cause: why})
}

func (w *world) act(a *actor) {
	if a.readyAt <= w.now {
		a.readyAt = never
		w.report(a, step.ReportReady, 0, nil)
	}
	if a.beatAt <= w.now {
		a.beatAt = w.now.add(a.child.heartbeat / 2)
		if w.faulty(a) && w.chance(30) {
			a.beatAt = w.now.add(2 * a.child.heartbeat)
		}
		if a.child.heartbeat == 0 { // an Update has switched them off
			a.beatAt = never
		}
		w.report(a, step.ReportHeartbeat, 0, nil)
	}
	if a.servedAt <= w.now {
		a.servedAt, a.hooked = never, false
		var why *step.Cause
		if w.faulty(a) {
			why = simFailure
		}
		w.report(a, step.ReportServed, 0, why)
	}
	if a.exitAt <= w.now {
		a.readyAt, a.beatAt, a.exitAt, a.running = never, never, never, false
		w.report(a, step.ReportExit, 0, a.exit)
	}
}

// babble makes a report that comes at no particular time, maybe after the end.
func (w *world) babble(a *actor) {
	switch r := oneOf(w, step.ReportReady, step.ReportHeartbeat, step.ReportPID, step.ReportMemory, step.ReportMemory, step.ReportMemory,
		step.ReportStatus, step.ReportExtend, step.ReportWarning, step.ReportDied); r {
	case step.ReportExtend:
		w.report(a, r, int64(w.ticks(20)), nil)
	case step.ReportWarning:
		w.report(a, r, 0, simFailure)
	case step.ReportDied:
		w.report(a, r, 0, oneOf(w, nil, simFailure, simFailure))
	default:
		w.report(a, r, oneOf[int64](w, 50, 50, 150, 400), nil)
	}
}

func (w *world) faulty(a *actor) bool {
	return !w.calm && w.chance(a.child.spec.faults)
}

func (w *world) step() {
	w.steps++
	for _, in := range w.inputs {
		if in.call != nil && in.call.spec != nil {
			w.lastUpdate[in.call.pool] = in.call.spec
		}
	}
	w.check.before(w.now, w.inputs)
	w.tellInputs()
	w.core.step(w.now, w.inputs)
	w.tellResults()
	w.check.after(w.core)
	for i := range w.core.Out.Actions {
		w.obey(&w.core.Out.Actions[i])
	}
	if w.probed {
		w.check.waitReady(w.core)
	}
	w.core.reset()
	w.inputs = w.inputs[:0]
	// A status costs more than a step, and what is wrong with one tends to last.
	if w.reloadAndProbe(); w.probed || w.steps%16 == 0 {
		w.check.compare(w.core.status())
	}
}

func (w *world) reloadAndProbe() {
	if w.probed {
		w.probe()
	}
}

// probe looks for work that the core has overlooked for want of a touch. Only
// some lives have it, since it could also mend a lapse that shows only later.
func (w *world) probe() {
	stale := w.core.Pools.Audit()
	w.core.collect()
	w.tellResults()
	out := &w.core.Out
	w.check.must(len(out.Actions)+len(out.Events)+len(out.Results)+len(out.Routes)+len(out.Questions) == 0, "the step left work undone, which a second look found")
	if stale != nil {
		w.check.fail("%v", stale)
	}
	w.core.reset()
}

// obey passes an order on to the actor.
func (w *world) obey(order *step.Action) {
	if order.Order == step.OrderStart {
		w.begin(w.core.children[order.Child-1])
		return
	}
	switch a := w.cast[order.Child-1]; {
	case order.Order == step.OrderServe:
		a.hooked = true
		if !slices.Contains(w.actors, a) {
			w.actors = append(w.actors, a)
		}
		if w.faulty(a) && w.chance(30) {
			a.servedAt = w.soon(20)
		}
	case order.Order == step.OrderDrain && a.hooked:
		a.servedAt = min(a.servedAt, w.delay(a))
	case order.Order == step.OrderStop && a.running:
		a.stopped, a.exitAt = true, min(a.exitAt, w.delay(a))
	case order.Order == step.OrderKill && a.running && (!w.faulty(a) || w.chance(50)):
		a.exitAt, a.exit = min(a.exitAt, w.soon(1)), simFailure
	}
}

// delay is when something that was told to end does so.
func (w *world) delay(a *actor) instant {
	if w.faulty(a) && w.chance(50) {
		return w.soon(oneOf(w, 20, 200))
	}
	return w.soon(oneOf(w, 0, 1, 6))
}

func (w *world) begin(ch *child) {
	a := &actor{child: ch, running: true, readyAt: w.soon(1), beatAt: never, exitAt: never, servedAt: never}
	w.actors, w.cast = append(w.actors, a), append(w.cast, a)
	if ch.heartbeat > 0 {
		a.beatAt = w.now.add(ch.heartbeat / 2)
	}
	if ch.spec.task() || ch.spec.Policy == swarm.OnFailure && w.chance(30) {
		a.exitAt = w.soon(8)
	}
	if w.calm && ch.spec.task() && ch.spec.ReadyTimeout > 0 {
		a.exitAt = min(a.exitAt, w.now.add(ch.spec.ReadyTimeout))
	}
	if !w.calm && w.chance(30) {
		a.readyAt = w.soon(6)
	}
	if w.faulty(a) {
		a.exitAt = oneOf(w, w.now, w.soon(4), w.soon(10), w.soon(60), never)
		a.exit = oneOf(w, nil, simFailure, simFailure, simFailure)
		if a.exitAt == never || w.chance(30) {
			a.readyAt = never
		}
	}
	w.doom(a)
}

func (w *world) tell(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%4d %8v  %s\n", w.steps, time.Duration(w.now).Round(time.Millisecond), fmt.Sprintf(format, args...))
	}
}

func (w *world) tellInputs() {
	for i := 0; w.trace != nil && i < len(w.inputs); i++ {
		switch in := w.inputs[i]; {
		case in.pool != "":
			w.tell("%s has use %d", in.pool, in.use)
		case in.call == nil:
			w.tell("#%d reports %s%s", in.child.id, simReports[in.report], describeSet("", in.number, "", in.cause))
		case in.call.verb == step.Tell:
			w.tell("Next of %s answers %+v", in.call.pool, *in.call.answer)
		case in.call.verb == step.Apply:
			w.tell("Apply (op %d)", in.call.op)
			for _, s := range in.call.set {
				w.tell("  %s", describeSpec(s))
			}
		case in.call.verb == step.Update:
			w.tell("Update %s (op %d)", describeSpec(in.call.spec), in.call.op)
		case in.call.verb == step.Scale || in.call.verb == step.RestartSlot:
			w.tell("%s %s %d (op %d)", simVerbs[in.call.verb], in.call.pool, in.call.number, in.call.op)
		default:
			w.tell("%s %s (op %d)", simVerbs[in.call.verb], in.call.pool, in.call.op)
		}
	}
}

func (w *world) tellResults() {
	if w.trace == nil {
		return
	}
	for _, e := range w.core.events {
		if e.Kind != bookmark {
			w.tell("    %s %s%s", e.Kind, strings.TrimSuffix(fmt.Sprintf("%s/%d", e.Pool, e.Slot), "/-1"), describeSet(
				"#", e.Child, "gen ", e.Generation, "", e.Version, "count ", e.Count, "delay ", e.Delay, "", e.Reason, "", e.Error))
		}
	}
	for _, a := range w.core.Out.Actions {
		if a.Order != step.OrderStart && a.Order != step.OrderForget {
			w.tell("    → %s #%d", simOrders[a.Order], a.Child)
		}
	}
	for _, q := range w.core.Out.Questions {
		w.tell("    → ask %s about %v", q.Pool, q.After)
	}
	for _, r := range w.core.Out.Results {
		for _, short := range r.Shortfalls {
			w.tell("    → op %d reports %s: %v, failure: %v", r.Op, short.Pool, short.Err, short.Failure != nil)
		}
		if r.Joins != 0 {
			w.tell("    → op %d joins op %d", r.Op, r.Joins)
		} else if f := r.Failure; f != nil {
			w.tell("    → op %d ends: %v; slot %d failed %d times, rolled back: %v", r.Op, r.Err, f.Slot, f.Attempts, f.RolledBack)
		} else {
			w.tell("    → op %d ends: %v", r.Op, r.Err)
		}
	}
}

func describeSpec(s *spec) string {
	return s.Name + describeSet("", s.Version, "Slots=", s.Slots, "Policy=", s.Policy, "Needs=", s.Needs, "Surge=", s.Surge,
		"Attempts=", s.Attempts, "Settle=", s.Settle, "StopFirst=", s.StopFirst, "GiveUpAfter=", s.GiveUpAfter,
		"Critical=", s.Critical, "OneForAll=", s.OneForAll, "RestForOne=", s.RestForOne, "MaxAge=", s.MaxAge,
		"MaxMemory=", s.MaxMemory, "HeartbeatTimeout=", s.HeartbeatTimeout, "Serve=", s.hooked,
		"Probation=", s.Probation, "RollBackLate=", s.RollBackLate, "print=", s.print, "doom=", s.doom,
		"IdleTimeout=", s.IdleTimeout, "Limit=", s.Limit.Pools, "Schedule=", s.period)
}

// describeSet takes pairs of a label and a value, and leaves out those that are zero.
func describeSet(pairs ...any) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		if value := fmt.Sprint(pair[1]); !slices.Contains([]string{"", "0", "0s", "false", "[]", "<nil>"}, value) {
			text += fmt.Sprint(" ", pair[0], value)
		}
	}
	return text
}
