package core_test

import (
	"slices"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// This is the checker's part that follows releases: what a pool goes back to, probation,
// refusals, and settings that change in place.

type releaseFacts struct {
	updating   bool  // the wanted spec's own rollout goes on
	serving    *spec // what that must go back to; nil if the events do not tell
	proved     bool  // a spec that has worked can be gone back to
	failed     bool  // the latest Update was rolled back
	justFailed bool  // the wanted spec has, and a rollback may follow
	refused    refusal
	needed     []string // by settings that have changed since
}

type specFacts struct {
	worked         bool // some child has
	watched        bool // it came by an Update of a service, and has no verdict
	failed         bool // and the pool stayed on it
	leastProbation time.Duration
	changedAt      instant         // when its settings last changed in place
	stopTimeouts   []time.Duration // that it had earlier at that instant
	evidence       []*evidence     // by slot

	earlierSurge, earlierAttempts int // the highest before a change in place: a turn that was given stays
}

func (s *spec) mostSurge() int { return max(s.Surge, s.earlierSurge) }

func (s *spec) mostAttempts() int { return max(s.Attempts, s.earlierAttempts) }

// evidence errs on the side of the release, since events do not tell all that excuses a crash.
type evidence struct {
	healthy, most time.Duration // since the last crash, and between any two
	exits         int
	finished      bool
}

func (e *evidence) add(d time.Duration) {
	e.healthy += d
	e.most = max(e.most, e.healthy)
}

func (s *spec) evidenceOf(slot int) *evidence {
	for len(s.evidence) <= slot {
		s.evidence = append(s.evidence, &evidence{})
	}
	return s.evidence[slot]
}

func (ch *childFacts) evidence() *evidence { return ch.spec.evidenceOf(ch.slot) }

func (ch *childFacts) countExit(e *swarm.Event) {
	ev := ch.evidence()
	ev.exits++
	if e.Kind == swarm.KindCrashed && e.Delay > 0 && ch.place.cur.Child == ch.id && len(ch.spec.Needs) == 0 {
		ev.healthy = 0
	}
}

// refusal is the release that was last rolled back, and how often in a row.
type refusal struct {
	of    identity
	times int
	at    instant
}

func (r *refusal) is(s *spec) bool { return r.times > 0 && r.of.names(s) }

func (r *refusal) holds(now instant) bool {
	return r.times > 1 && now < r.at.add(min(time.Minute<<min(r.times-2, 10), time.Hour))
}

func (k *checker) onProbation(p *replayedPool) bool {
	return p.want.watched && p.want.Probation > 0 && !p.updating && !p.removing && !k.stopping
}

func (k *checker) beginUpdate(p *replayedPool, next *spec) {
	p.stay()
	if old := p.want; old.job() != next.job() { // neither is anything for the other to go back to
		old.watched, p.outcome, p.jobFacts, p.releaseFacts = false, "", jobFacts{}, releaseFacts{needed: p.needed}
		p.endRollout()
		for _, s := range p.slots {
			s.beginAnew()
		}
	} else if p.updating {
		old.watched = false
	} else if p.serving = nil; old != next && old.worked && !old.lost && old.needable() && len(old.Needs) == 0 {
		p.serving, p.proved = old, !old.watched
	} else if old.worked {
		p.proved = false // its needs may go
	}
	for _, s := range p.specs { // the host may be going back, and then the pool does not come forward again
		if s.identity(next.applied).names(next) {
			p.serving, p.proved = nil, false
		}
	}
	if !p.refused.is(next) {
		p.refused = refusal{}
	}
	p.want, p.updating, p.failed = next, true, false
	k.revoke(p)
	next.watched, next.leastProbation = !next.task(), next.Probation
}

// settle follows a step. A release that needs no probation passes without an event.
func (p *replayedPool) settle() {
	if p.stay(); p.want.watched && p.want.Probation <= 0 && !p.updating {
		p.pass()
	}
}

// stay notes that no rollback has followed a failure.
func (p *replayedPool) stay() {
	if s := p.want; p.justFailed {
		p.justFailed, p.proved = false, false
		p.forgetProbations()
		s.failed, s.watched = true, !s.task() && s.Probation > 0
		for n, slot := range p.slots {
			if slot.rest == swarm.Done { // it has passed for good, also if it is revived
				s.evidenceOf(n).finished = true
			}
		}
	}
}

// forgetProbations is for a pool that will not go back by itself.
func (p *replayedPool) forgetProbations() {
	for _, s := range p.specs {
		s.watched = false
	}
}

func (p *replayedPool) pass() {
	if p.want.worked {
		p.forgetProbations()
	}
	if p.want.watched, p.want.failed = false, false; p.refused.is(p.want) {
		p.refused = refusal{}
	}
}

func (p *replayedPool) failRelease() { p.justFailed, p.updating, p.want.watched = true, false, false }

func (k *checker) rollBack(p *replayedPool, back *spec) {
	bad := p.want
	k.must(back != nil && back != bad && !bad.task(), "a task is rolled back, or a spec to itself")
	k.must(back.worked || !p.proved, "the rollback aims at a spec that has proved nothing")
	if p.outcome == swarm.KindProbationFailed {
		k.reach("a late rollback", true)
		k.must(!bad.stopFirst() && !back.stopFirst() || bad.RollBackLate || !bad.worked, "a StopFirst pool is rolled back late")
	}
	k.reach("a rollback to a release on probation", back.watched)
	if !p.failed {
		p.failed = true
		k.must(p.serving == nil || back == p.serving || p.serving.watched && p.specs[p.control.Generation] == back, "the rollback aims at another spec than the one that was serving")
		if !p.refused.is(bad) {
			p.refused = refusal{of: bad.identity(bad.applied)}
		}
		if id := bad.identity(bad.applied); id != back.identity(bad.applied) {
			p.refused.of = id
			p.refused.times, p.refused.at = p.refused.times+1, k.now
		}
	} else if bad.applied { // an Apply may have made it the latest Update, without an event
		p.refused = refusal{}
	}
	p.want, p.serving, p.proved, p.justFailed = back, nil, false, false
}

func (k *checker) passProbation(p *replayedPool) {
	p.stay()
	k.must(k.onProbation(p) && p.size > 0, "a release passes that is not on probation, or has no slot")
	for n := range p.size {
		ev := *p.want.evidenceOf(n)
		for _, ch := range k.present {
			if ch.spec == p.want && ch.slot == n && ch.state == swarm.Ready {
				ev.add(ch.healthyFor(k.now))
			}
		}
		k.must(ev.finished || p.slots[n].rest == swarm.Done || ev.most >= p.want.leastProbation, "a release passes with a slot that has not been healthy for Probation")
	}
	p.pass()
}

func (k *checker) failProbation(p *replayedPool, e *swarm.Event) {
	if e.Slot < 0 {
		k.checkBlame(p, e)
		return
	}
	ch := k.crashed
	k.must(ch != nil && ch.slot == e.Slot && ch.spec == p.specs[e.Generation], "a probation fails without a crash")
	spec := ch.spec
	k.must(spec.watched && spec.Probation > 0 && (spec == p.want) != p.updating, "a release fails that is not on probation")
	k.must(e.Count <= ch.evidence().exits, "a probation counts crashes that did not happen")
	k.must(e.Count >= spec.Attempts || ch.final || spec.GiveUpAfter > 0, "a probation fails before its Attempts")
	if spec == p.want {
		p.failRelease()
		return
	}
	k.reach("a release that fails while it is being replaced", true)
	spec.watched, p.serving, p.proved = false, nil, false
}

// reaffirm follows an Update to the wanted version.
func (k *checker) reaffirm(p *replayedPool, op *opFacts) {
	want, next := p.want, op.spec
	differs := next.print != want.print || next.task() != want.task() || next.job() != want.job()
	unknown := slices.ContainsFunc(next.Needs, func(name string) bool { return k.pool(name) == nil || k.pool(name).removing })
	if op.dropped {
		k.reach("a version that is given to another runner", differs)
		op.must(differs || len(next.Needs) > 0 || !next.needable(), "is refused without cause")
		op.reaffirms, op.rolling, op.mayRefuse = false, false, true
		return
	}
	op.must(!differs && !unknown, "is taken up, and should be refused")
	p.stay()
	p.failed, p.left, want.mute = false, nil, next.mute
}

// reconfigure follows a change of the wanted spec's settings.
func (k *checker) reconfigure(p *replayedPool, next *spec) {
	want := p.want
	p.stay()
	p.failed = false
	if want.changedAt != k.now {
		want.changedAt, want.stopTimeouts = k.now, nil
	}
	want.stopTimeouts = append(want.stopTimeouts, want.StopTimeout)
	p.needed = append(p.needed, want.Needs...)
	want.earlierSurge, want.earlierAttempts = want.mostSurge(), want.mostAttempts()
	want.Pool, want.leastProbation = next.Pool, min(want.leastProbation, next.Probation)
	k.revoke(p)
	for _, s := range p.slots {
		s.streak, s.madeWay = 0, false
	}
	for _, ch := range k.present {
		relaxed := ch.heartbeat > 0 && (next.HeartbeatTimeout == 0 || next.HeartbeatTimeout > ch.heartbeat)
		if ch.spec == want && (ch.state == swarm.Starting || ch.state == swarm.Ready) && relaxed {
			ch.heartbeat, ch.stalled = next.HeartbeatTimeout, true
		}
	}
}

// checkRetry follows an Update to the release that was last rolled back.
func (k *checker) checkRetry(p *replayedPool, op *opFacts) {
	switch {
	case p.refused.is(p.want):
		return
	case p.rollingBack:
		op.must(op.dropped, "undoes a rollback in progress")
	case p.refused.holds(k.now):
		k.reach("a refused version", op.spec.Version != "")
		k.reach("a refused fingerprint", op.spec.Version == "")
		op.must(op.dropped, "is tried again too soon")
	default:
		return
	}
	op.retries, p.failed = true, true
}

func (k *checker) checkVerdict(op *opFacts, result step.Result) {
	p := op.target
	k.reach("a verdict", true)
	if p.applied { // an Apply that restarts nothing, or is refused, is the latest Update without an event
		return
	}
	if result.Failure != nil {
		op.must(p.failed || p.want.failed || op.standing || p.mixed, "tells of a failure that did not happen")
	} else {
		op.must(!p.failed && !p.updating && !k.onProbation(p), "is good, and the release has not passed")
	}
}
