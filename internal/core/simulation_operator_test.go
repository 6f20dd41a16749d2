package core_test

import (
	"slices"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// This is the checker's part for what an operator does, and no Apply may undo.

type operatorFacts struct {
	stopped   bool
	scaled    bool  // has been, so an Apply may keep another size than it declares
	leaving   *spec // the last that a rollback went back from
	left      *spec // the same, if the host has asked for that and has declared no other since
	runAnyway bool  // it is a job that was asked to run while paused
}

// operatorEvent reports whether it has dealt with the event.
func (k *checker) operatorEvent(p *replayedPool, e *swarm.Event) bool {
	switch e.Kind {
	case swarm.KindRefused:
		k.must(e.Error != "" && (k.call != nil || e.Reason == "Apply"), "no call was refused, or none says why")
		if k.call != nil {
			k.call.events--
		}
		return true
	case swarm.KindPoolStopped, swarm.KindPoolStarted:
		stop := e.Kind == swarm.KindPoolStopped
		k.must(k.byHost() && k.call.verb == map[bool]step.Verb{true: step.Stop, false: step.Start}[stop] && p.stopped != stop, "a pool stops or starts unasked")
		p.stopped = stop
		return true
	case swarm.KindScaled:
		k.must(!p.stopped || e.Count == 0, "a stopped pool gets slots")
	case swarm.KindRolloutStarted:
		if next := k.source(p.name); (e.Reason == "Update" || e.Reason == "Apply") && p.left != nil {
			k.must(!p.left.identity(next.applied).names(next) || p.want.lost || p.left.same(p.want), "a Rollback is undone")
			p.left = nil
		}
	case swarm.KindReconfigured:
		p.left = nil
	case swarm.KindRunDone, swarm.KindRunFailed:
		p.runAnyway = p.runAnyway && k.byHost() && k.call.runs
	default:
	}
	return false
}

// goBack follows a Rollback, or an Update or an Apply of the release that a rollout was replacing.
func (k *checker) goBack(p *replayedPool, back *spec, by string) {
	k.reach("a Rollback", by == "Rollback")
	k.reach("a Rollback of a release that has passed", by == "Rollback" && !p.want.watched && !p.want.failed)
	k.reach("an Update to the release that serves", by != "Rollback")
	k.must(back != nil && back != p.want && !back.lost && !p.want.NoRollback && !p.want.task(), "the host goes back to what may not run")
	if by == "Rollback" {
		k.must(k.byHost() && k.call.verb == step.Rollback && back.worked, "nobody asked to go back, or to a release that has not worked")
	} else {
		next := k.source(p.name)
		k.must(p.updating && back.identity(next.applied).names(next), "an Update goes back to another release than it names")
		back.mute = next.mute
	}
	p.stay()
	for _, op := range k.open {
		op.overtaken = op.overtaken || op != k.call && op.pool == p.name
	}
	if k.byHost() {
		k.call.rolling, k.call.reaffirms, k.call.mayRefuse = true, by == "Update", false
	}
	p.want.watched = false
	p.want, p.updating, p.failed, p.serving, p.proved, p.left = back, false, false, nil, false, nil
}

// revoke follows a change of the wanted spec or its settings.
func (k *checker) revoke(p *replayedPool) {
	for _, s := range p.specs {
		if p.want.NoRollback && s != p.want {
			k.reach("a release that may not start again", true)
			s.lost, s.watched, p.serving, p.proved = true, false, nil, false
		}
	}
}

// operate checks what a Stop, a Start, a Sleep or a Rollback has done at once, and reports whether it was taken.
func (k *checker) operate(p *replayedPool, op *opFacts) bool {
	switch op.verb {
	case step.Stop:
		op.must(p.stopped && p.size == 0, "is ignored")
		op.fulfilled = true
	case step.Start:
		op.must(!p.stopped, "is ignored")
		op.number, op.wakes, op.metFailure = p.size, p.want.IdleTimeout > 0, p.hasFailedSlot()
	case step.Sleep:
		op.fulfilled = !op.dropped
		op.must(op.dropped || p.dormant, "is ignored")
	default:
		if !op.dropped {
			op.must(p.rollingBack, "is ignored")
			op.rolling, p.left = true, p.leaving
		}
	}
	return !op.dropped
}

// starting reports whether a Start waits for the pool, as a caller would.
func (k *checker) starting(p *replayedPool) bool {
	return slices.ContainsFunc(k.open, func(op *opFacts) bool { return op.wakes && op.target == p })
}
