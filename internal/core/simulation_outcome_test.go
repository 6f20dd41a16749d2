package core_test

import (
	"slices"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// The checker sees that each step is allowed. That does not show that a pool ends up where
// its host wants it, so a life that has healed goes on with a story whose end is known.

// doom is a fault that every child of a release has.
type doom uint8

const (
	doomNone doom = iota
	failsToStart
	hangsInItsStart
	exitsBeforeReady // cleanly
	exitsAtOnce      // cleanly, as soon as it is ready
	crashesLater     // after it has settled
	goesSilent       // it is ready, and sends no heartbeat
	failsItsWork
	failsItsWorkLater // after it has settled
	failsSlowly       // as a task, after more than ResetAfter
	crashesAt3s
	readyAt5s
	neverEnds // not even when it is killed
)

// storyPool has no part in the random calls.
const storyPool = "z"

func (w *world) doom(a *actor) {
	switch spec := a.child.spec; spec.doom {
	case failsToStart:
		a.readyAt, a.exitAt, a.exit = never, w.soon(2), simFailure
	case hangsInItsStart:
		a.readyAt, a.exitAt = never, never
	case exitsBeforeReady:
		a.readyAt, a.exitAt, a.exit = never, w.soon(2), nil
	case exitsAtOnce:
		a.exitAt, a.exit = a.readyAt, nil
	case crashesLater:
		a.exitAt, a.exit = a.readyAt.add(spec.Settle+simTick+w.ticks(4)), simFailure
	case goesSilent:
		a.beatAt, a.exitAt = never, never
	case failsItsWork:
		a.exitAt, a.sickAt = never, w.now
	case failsItsWorkLater:
		a.exitAt, a.sickAt = never, a.readyAt.add(spec.Settle+simTick+w.ticks(20))
	case failsSlowly:
		a.exitAt, a.exit = w.now.add(spec.Backoff.ResetAfter+time.Second), simFailure
	case crashesAt3s:
		a.exitAt, a.exit = w.now.add(3*time.Second), simFailure
	case readyAt5s:
		a.readyAt, a.exitAt = w.now.add(5*time.Second), never
	case doomNone, neverEnds:
		if spec.Name == storyPool { // it is a good release, so it runs on
			a.exitAt = never
		}
	}
}

func (w *world) playOut() {
	if !w.check.stopping && !w.chance(30) {
		oneOf(w, w.deployABadRelease, w.deployABadRelease, w.deployABadRelease, w.deployFailingWork, w.runChildrenThatNeverWork, w.fixAGroup, w.handOver, w.abandonAndHandOver)()
	}
}

// storySpec has random settings, but for those that would change how its story ends.
func (w *world) storySpec(d doom) *spec {
	s := w.spec(storyPool)
	s.period, s.IdleTimeout, s.Limit = 0, 0, swarm.Limit{}
	s.doom, s.Slots, s.Version, s.print = d, 0, "", ""
	s.Policy, s.GiveUpAfter, s.Critical, s.MaxAge = oneOf(w, swarm.Always, swarm.OnFailure), 0, false, 0
	s.ReadyTimeout, s.Probation, s.RollBackLate = 5*time.Second, time.Minute, true
	s.NoRollback = false
	if d == exitsAtOnce {
		s.Policy = swarm.OnFailure
	}
	if d == goesSilent {
		s.HeartbeatTimeout = 16 * time.Second
	}
	return s
}

// ask sends a call, and goes on until its Op has ended.
func (w *world) ask(c *call) {
	c.pool = storyPool
	w.await(w.send(c))
}

func (w *world) deployABadRelease() {
	good := w.storySpec(doomNone)
	good.Slots = 1 + w.IntN(3)
	w.ask(&call{verb: step.Update, spec: good})
	if w.chance(30) {
		w.ask(&call{verb: step.Verdict})
	}
	empty := w.chance(30)
	if empty {
		w.ask(&call{verb: step.Scale})
	}
	for range oneOf(w, 1, 1, 2, 3) {
		bad := w.storySpec(oneOf(w, failsToStart, hangsInItsStart, exitsBeforeReady, exitsAtOnce, crashesLater, crashesLater, goesSilent))
		bad.GiveUpAfter = w.IntN(3)
		bad.Critical = bad.GiveUpAfter > 0
		bad.StopFirst = bad.StopFirst || good.StopFirst // or only a bad release could be the control
		w.ask(&call{verb: step.Update, spec: bad})
	}
	if empty {
		w.ask(&call{verb: step.Scale, number: good.Slots})
	}
	p := w.check.pool(storyPool)
	w.until("a pool that got a crashing release does not end on the good one", func() bool {
		return p.want == good && !p.rollingOut && !slices.ContainsFunc(p.slots[:p.size], func(s *replayedSlot) bool {
			return s.cur.State != swarm.Ready || w.check.children[s.cur.Child-1].spec != good
		})
	})
	if w.check.stopping {
		w.check.must(w.core.critical() != storyPool, "a crashing release has shut the swarm down")
		return
	}
	w.check.must(p.size == good.Slots, "a crashing release has cost slots")
	w.check.reach("a crashing release that is undone", true)
	w.check.reach("a crashing release that came to an empty pool", empty)
}

func (w *world) deployFailingWork() {
	good, bad := w.storySpec(doomNone), w.storySpec(oneOf(w, failsItsWork, failsItsWorkLater))
	good.Slots, good.StopFirst, bad.StopFirst = 1+w.IntN(3), false, false
	w.ask(&call{verb: step.Update, spec: good})
	w.sendUpdate(bad)
	w.advance()
	for p, limit := w.check.pool(storyPool), w.now.add(20*time.Minute); !w.check.stopping && (p.want != good || p.rollingOut); w.advanceBy(w.now.add(simTick)) {
		w.check.must(w.now < limit, "a release whose work fails is kept")
		w.arrive(storyPool)
	}
	w.check.reach("a release whose work fails is undone", !w.check.stopping)
}

func (w *world) runChildrenThatNeverWork() {
	s := w.storySpec(oneOf(w, failsToStart, hangsInItsStart, goesSilent, failsSlowly))
	s.GiveUpAfter, s.OneForAll, s.Backoff.ResetAfter = 1+w.IntN(4), false, oneOf(w, time.Second, 10*time.Second)
	if s.doom == failsSlowly {
		s.Policy, s.ReadyTimeout, s.Probation, s.RollBackLate, s.MaxMemory = swarm.UntilSuccess, 0, 0, false, 0
	}
	w.ask(&call{verb: step.Update, spec: s})
	p := w.check.pool(storyPool)
	w.until("a pool whose children never work does not give up", func() bool {
		w.check.must(p.restarts < s.GiveUpAfter, "a pool whose children never work outlasts GiveUpAfter")
		return p.hasFailedSlot()
	})
	w.check.reach("a pool that never works, and gives up", !w.check.stopping)
}

// fixAGroup deploys a release that is slow to start, while the old one keeps taking all slots down.
func (w *world) fixAGroup() {
	bad, fix := w.storySpec(crashesAt3s), w.storySpec(readyAt5s)
	bad.Slots, bad.OneForAll, bad.Settle = 2+w.IntN(3), true, simTick
	fix.OneForAll, fix.ReadyTimeout = w.chance(80), time.Minute
	w.ask(&call{verb: step.Update, spec: bad})
	w.pass(w.ticks(20))
	w.succeed(w.sendUpdate(fix))
	w.check.reach("a fix that reaches a group which keeps crashing", !w.check.stopping)
}

// handOver sees that a healthy swarm comes to rest, and recovers in the next program.
func (w *world) handOver() {
	if w.check.stopping {
		return
	}
	before := w.check.reached[string(swarm.KindHandedOver)]
	w.beginHandover(never, true)
	w.until("a healthy swarm does not come to rest", func() bool { return !w.handover.going })
	w.check.must(w.check.stopping || w.check.reached[string(swarm.KindHandedOver)] > before, "a healthy swarm is not handed over")
	w.recover()
}

func (w *world) abandonAndHandOver() {
	first, second := w.storySpec(neverEnds), w.storySpec(doomNone)
	first.StopFirst, first.hooked, second.StopFirst = false, false, false
	w.ask(&call{verb: step.Update, spec: first})
	w.ask(&call{verb: step.Remove})
	w.ask(&call{verb: step.Update, spec: second})
	w.handOver()
}
