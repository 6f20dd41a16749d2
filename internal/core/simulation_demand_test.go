package core_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// A market is a life of a swarm whose pools have callers. It has a world's specs, children
// and faults, and stands in for the routers. It checks only the rules of leases, of pools
// that run on demand, and of their limits.
type market struct {
	*world
	pools   map[string]*served
	offered map[uint64]*offer // by child
	load    int               // the chance in percent that a pool gets a caller in a step
	calmAt  instant
	started uint64 // the last child with an event
}

// served is a pool, as its router and a reader of the events know it.
type served struct {
	name       string
	specs      map[int]*spec // by generation
	want       *spec
	addedAfter uint64 // children up to this one belong to a pool that was removed
	awake      bool
	routed     bool
	gate       step.Route
	callers    []instant // when each that waits has come
	use        step.Use
	usedAt     instant
}

type offer struct {
	*actor
	leases      []instant // when each ends
	work        step.Work
	tried       bool
	withdrawnAt instant
	released    bool
}

func TestSimulationOfCallers(t *testing.T) {
	simulateLives(t, newMarket, []string{
		"an idle stop", "an idle pool that makes way", "a busy pool that makes way", "a start that fails its callers", "a closed gate",
		"a need that is woken", "a stop after the last lease", "a lease that outlasts DrainTimeout", "a child condemned by its work",
		"a child that passes with some failed work", "every caller is served", "all asleep",
	})
}

func newMarket(seed uint64, reached map[string]int, trace *strings.Builder) *market {
	m := &market{world: newWorld(seed, reached), pools: map[string]*served{}, offered: map[uint64]*offer{}}
	m.trace, m.names, m.load = trace, simNames[:2+m.IntN(3)], oneOf(m.world, 2, 10, 50)
	return m
}

func (m *market) live() error {
	return m.guard(func() (err error) {
		if m.core, err = newDriver(nil); err != nil {
			return err
		}
		for i := range m.names {
			m.send(m.update(i))
		}
		for range oneOf(m.world, 50, 300) {
			if m.chance(4) {
				m.send(m.call())
			}
			m.step(m.soon(oneOf(m.world, 0, 1, 4, 20)))
		}
		m.serveEveryone()
		m.fallAsleep()
		m.send(&call{verb: step.Shutdown})
		m.until("the shutdown does not end", func() bool { return m.core.Stopped() })
		for _, s := range m.pools {
			m.check.must(len(s.callers) == 0, "a caller outlives the swarm")
		}
		m.check.must(m.core.alarm() == never, "a timer outlives the swarm")
		return nil
	})
}

func (m *market) update(i int) *call {
	s := m.spec(m.names[i], nil)
	s.Critical, s.HeartbeatTimeout = false, 0
	if !s.task() && m.chance(85) {
		s.IdleTimeout = oneOf(m.world, 2*time.Second, 10*time.Second, time.Minute)
		if i > 0 && m.chance(70) || m.chance(10) {
			s.Limit = swarm.Limit{Name: "gpu", Pools: oneOf(m.world, 1, 1, 2)}
		}
	}
	if i > 0 && m.chance(30) {
		s.Needs = []string{m.names[m.IntN(i)]}
	}
	if known := m.pools[s.Name]; known != nil && m.chance(30) {
		s.Version, s.print = known.want.Version, known.want.print
	}
	return &call{verb: step.Update, pool: s.Name, spec: s}
}

func (m *market) call() *call {
	i := m.IntN(len(m.names))
	if verb := oneOf(m.world, m.verbs...); verb != step.Update && m.pools[m.names[i]] != nil {
		return &call{verb: verb, pool: m.names[i], number: m.IntN(4)}
	}
	return m.update(i)
}

// serveEveryone keeps all pools busy, and sees that none starves.
func (m *market) serveEveryone() {
	m.calm, m.calmAt = true, m.now
	m.tell("the faults stop")
	for _, a := range m.actors {
		if a.running && !a.stopped {
			a.exitAt, a.exit = m.soon(10), simFailure
		}
	}
	for _, name := range m.names {
		m.send(&call{verb: step.Resume, pool: name})
		m.send(&call{verb: step.Scale, pool: name, number: 1 + m.IntN(2)})
	}
	m.load = 60
	for began := m.now; m.now < began.add(4*time.Minute); {
		m.step(m.soon(6))
	}
	m.load = 0
	m.until("a caller is never answered", func() bool {
		return !slices.ContainsFunc(m.all(), func(s *served) bool { return len(s.callers) > 0 })
	})
	m.check.reach("every caller is served", true)
}

func (m *market) fallAsleep() {
	m.until("a pool that nobody wants stays awake", func() bool {
		return !slices.ContainsFunc(m.all(), func(s *served) bool { return s.awake && s.want.IdleTimeout > 0 && !m.excused(s) })
	})
	m.check.reach("all asleep", !slices.ContainsFunc(m.all(), func(s *served) bool { return s.awake }))
}

// excused reports whether a pool may be needed by one that runs, or that waits to.
func (m *market) excused(s *served) bool {
	return slices.ContainsFunc(m.all(), func(d *served) bool { return d.hasNeeded(s.name) && d.awake })
}

func (s *served) hasNeeded(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.specs)), func(spec *spec) bool { return slices.Contains(spec.Needs, name) })
}

func (m *market) all() (all []*served) {
	for _, name := range m.names {
		if s := m.pools[name]; s != nil {
			all = append(all, s)
		}
	}
	return all
}

func (m *market) until(otherwise string, done func() bool) {
	for limit := m.now.add(time.Hour); !done(); m.step(max(m.now, min(m.next(), m.now.add(5*time.Second)))) {
		m.check.must(m.now < limit, otherwise)
	}
}

func (m *market) step(at instant) {
	m.now = at
	m.steps++
	for _, a := range m.actors {
		m.act(a)
	}
	m.actors = slices.DeleteFunc(m.actors, func(a *actor) bool { return !a.running && !a.hooked })
	m.trade()
	m.tellInputs()
	m.core.step(m.now, m.inputs)
	m.tellResults()
	calls := slices.DeleteFunc(m.inputs, func(in input) bool { return in.call == nil })
	m.inputs = nil
	for i := range m.core.Out.Actions {
		m.obey(&m.core.Out.Actions[i])
	}
	m.read(calls)
	m.route()
	for _, a := range m.core.Out.Actions {
		if a.Order == step.OrderStop {
			m.checkStop(m.offered[uint64(a.Child)])
		}
	}
	m.core.reset()
	m.reloadAndProbe()
}

// trade ends the leases that are due, and brings new callers.
func (m *market) trade() {
	for _, id := range slices.Sorted(maps.Keys(m.offered)) {
		o := m.offered[id]
		before := len(o.leases)
		if o.leases = slices.DeleteFunc(o.leases, func(end instant) bool { return end <= m.now }); before > len(o.leases) && o.tried {
			own := oneOf(m.world, step.Tally{Ended: 9, Failed: 9}, step.Tally{Ended: 40, Failed: 15}, step.Tally{Ended: 12, Failed: 12})
			if m.faulty(o.actor) {
				o.work = step.Work{Own: own, Old: oneOf(m.world, step.Tally{Ended: 2}, step.Tally{Ended: 30, Failed: 20}, step.Tally{Ended: 30, Failed: 1})}
				m.inputs = append(m.inputs, input{child: o.child, report: step.ReportWork, work: new(o.work)})
			}
		}
		if o.withdrawnAt != never && len(o.leases) == 0 && !o.released {
			o.released = true
			m.report(o.actor, step.ReportReleased, 0, nil)
		}
		if o.released && !o.running {
			delete(m.offered, id)
		}
	}
	for _, s := range m.all() {
		if !m.calm && len(s.callers) > 0 && m.chance(3) {
			s.callers = s.callers[1:] // it gives up
		}
		if m.chance(m.load) {
			m.arrive(s)
		}
		if m.calm && len(s.callers) > 0 && m.load > 0 && s.want.Limit.Name != "" && len(s.want.Needs) == 0 {
			m.check.must(m.now < max(s.callers[0], m.calmAt).add(200*time.Second), "a pool starves behind busy ones")
		}
		m.reportUse(s)
	}
}

func (m *market) arrive(s *served) {
	if !s.routed {
		s.routed = true
		m.check.must(m.core.Pools.BeginRouting(s.name) == nil, "a pool that exists cannot be routed")
		m.route()
		m.core.reset()
	}
	s.callers = append(s.callers, m.now)
	if m.serve(s); s.gate.Err != nil {
		s.callers = nil
	}
}

func (m *market) serve(s *served) {
	for _, id := range slices.Sorted(maps.Keys(m.offered)) {
		if o := m.offered[id]; o.child.spec.Name == s.name && o.withdrawnAt == never {
			for ; len(s.callers) > 0; s.callers = s.callers[1:] {
				o.leases = append(o.leases, m.soon(oneOf(m.world, 0, 2, 2, 30)))
			}
		}
	}
}

func (m *market) reportUse(s *served) {
	use := step.UseNone
	for _, o := range m.offered {
		if o.child.spec.Name == s.name && len(o.leases) > 0 {
			use = step.UseLeased
		}
	}
	if len(s.callers) > 0 {
		use = step.UseWaiting
	}
	if s.gate.OnDemand && use != s.use {
		m.inputs = append(m.inputs, input{pool: s.name, report: step.ReportUse, use: use, number: int64(m.now)})
		s.use, s.usedAt = use, m.now
	}
}

const unreported = step.UseWaiting + 1

func (m *market) route() {
	for _, r := range m.core.Out.Routes {
		m.tell("    → route %d of %s #%d %v", r.Change, r.Pool, r.Child, r.Err)
		s, o := m.pools[r.Pool], m.offered[uint64(r.Child)]
		if s == nil { // it is gone, as the events have told
			s = &served{}
		}
		switch r.Change {
		case step.RouteOffer, step.RouteTry:
			m.check.must(o == nil, "a child is offered twice")
			m.offered[uint64(r.Child)] = &offer{actor: m.cast[r.Child-1], tried: r.Change == step.RouteTry, withdrawnAt: never}
			m.serve(s)
		case step.RouteTrust:
			m.check.must(o != nil && o.tried && o.withdrawnAt == never, "a child is trusted that was not on trial")
			o.tried = false
		case step.RouteWithdraw:
			m.check.must(o != nil && o.withdrawnAt == never, "a child is withdrawn that is not offered")
			o.withdrawnAt, o.tried = m.now, false
		case step.RouteGate, step.RouteFail, step.RouteEnd:
			m.check.reach("a start that fails its callers", r.Change == step.RouteFail && len(s.callers) > 0)
			m.check.reach("a closed gate", r.Change == step.RouteGate && r.Err != nil && !m.core.Stopping())
			if s.use = unreported; r.Change == step.RouteGate {
				s.gate = r
			}
			if r.Err != nil {
				s.callers = nil
			}
		}
	}
}

func (m *market) checkStop(o *offer) {
	if o == nil {
		return
	}
	m.check.must(o.withdrawnAt != never, "a child is told to stop, and still gets leases")
	if o.died {
		return
	}
	late := m.now >= o.withdrawnAt.add(o.child.spec.leastDrain)
	m.check.reach("a stop after the last lease", o.released && m.now > o.withdrawnAt)
	m.check.reach("a lease that outlasts DrainTimeout", !o.released && late)
	m.check.must(o.released || late, "a child is told to stop under a lease")
}

// read follows the events of a step, which took these calls.
func (m *market) read(calls []input) {
	var within *call
	for i := range m.core.events {
		e := &m.core.events[i]
		s := m.pools[e.Pool]
		switch e.Kind {
		case bookmark:
			if within != nil {
				within = nil
			} else {
				within, calls = calls[0].call, calls[1:]
			}
		case swarm.KindAdded:
			if s == nil {
				s = &served{name: e.Pool, specs: map[int]*spec{}}
				m.pools[e.Pool] = s
			}
			s.addedAfter = m.started
			s.want, s.awake = within.spec, within.spec.IdleTimeout == 0
		case swarm.KindRemoved:
			m.check.must(!s.routed || slices.ContainsFunc(m.core.Out.Routes, func(r step.Route) bool { return r.Change == step.RouteEnd }), "a router outlives its pool")
			delete(m.pools, e.Pool)
		case swarm.KindRolloutStarted, swarm.KindRollingBack, swarm.KindReconfigured:
			s.follow(e, within)
		case swarm.KindWaking:
			m.checkWaking(s)
			s.awake = true
		case swarm.KindRetiring:
			m.checkRetiring(s, e.Reason)
			s.awake = false
		case swarm.KindStarting:
			m.check.must(s.awake, "a child starts in a pool that is not awake")
			m.started = e.Child
		case swarm.KindDying, swarm.KindSettled:
			m.checkJudgement(e)
		default:
		}
	}
}

func (s *served) follow(e *swarm.Event, c *call) {
	switch {
	case e.Kind == swarm.KindRollingBack:
		s.want = s.specs[e.Generation]
	case e.Kind == swarm.KindReconfigured:
		s.specs[-len(s.specs)] = &spec{Pool: s.want.Pool} // for its needs
		s.want.Pool, s.want.leastDrain = c.spec.Pool, min(s.want.leastDrain, c.spec.DrainTimeout)
	case e.Reason == "Update":
		s.want = c.spec
		s.want.leastDrain = s.want.DrainTimeout
	}
	s.specs[e.Generation], s.awake = s.want, s.awake || s.want.IdleTimeout == 0
}

func (m *market) checkWaking(s *served) {
	needed := slices.ContainsFunc(m.all(), func(d *served) bool { return d.hasNeeded(s.name) })
	m.check.reach("a need that is woken", len(s.callers) == 0)
	m.check.must(!s.awake && s.want.IdleTimeout > 0 && (len(s.callers) > 0 || needed), "a pool wakes that nobody wants")
	others := 0
	for _, other := range m.all() {
		runs := slices.ContainsFunc(m.actors, func(a *actor) bool {
			return a.running && a.child.id > other.addedAfter && a.child.id <= m.started && a.child.spec.Name == other.name
		})
		if other != s && other.want.Limit.Name != "" && (other.awake || runs) {
			others++
		}
	}
	m.check.must(s.want.Limit.Name == "" || others < s.want.Limit.Pools, "a pool wakes though its limit is full")
}

func (m *market) checkRetiring(s *served, reason string) {
	m.check.must(s.awake && s.want.IdleTimeout > 0, "a pool retires that was not awake, or always runs")
	for _, d := range m.all() {
		m.check.must(!d.awake || !slices.Contains(d.want.Needs, s.name), "a pool retires under one that needs it")
	}
	switch {
	case strings.Contains(reason, "limit"):
		m.check.reach("an idle pool that makes way", s.use == step.UseNone)
		m.check.reach("a busy pool that makes way", s.use == step.UseLeased)
	case strings.Contains(reason, "idle") && s.want.Policy == swarm.Always && !s.hadOtherPolicy():
		m.check.reach("an idle stop", true)
		unused := !s.gate.OnDemand || s.use == unreported || s.use == step.UseNone && m.now >= s.usedAt.add(s.want.IdleTimeout)
		m.check.must(unused, "a pool retires as idle before its IdleTimeout")
	}
}

func (s *served) hadOtherPolicy() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.specs)), func(spec *spec) bool { return spec.Policy != swarm.Always })
}

func (m *market) checkJudgement(e *swarm.Event) {
	condemned := strings.HasPrefix(e.Error, swarm.ErrWorkFailed.Error())
	o := m.offered[e.Child]
	if o == nil {
		m.cast[e.Child-1].died = e.Kind == swarm.KindDying
		m.check.must(!condemned, "a child is condemned that had no work")
		return
	}
	guilty := o.work.Own == step.Tally{Ended: 12, Failed: 12} && o.work.Old == step.Tally{Ended: 30, Failed: 1}
	m.check.reach("a child condemned by its work", condemned)
	m.check.reach("a child that passes with some failed work", e.Kind == swarm.KindSettled && o.work.Own.Failed > 0)
	m.check.must(guilty || !condemned, "a child is condemned on too little evidence")
	m.check.must(!guilty || e.Kind != swarm.KindSettled, "a child settles though most of its work has failed")
	o.died = e.Kind == swarm.KindDying && !condemned
}
