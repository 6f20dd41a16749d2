package core_test

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// This is an agent's part for jobs: it plays their Schedules and the wall clock.

type jobFacts struct {
	running bool
	given   []time.Time // the instants that its Schedule has given, and that have not been due
	last    time.Time   // no later than the last instant that was due
	dues    []time.Time // by the wall clock
}

type pendingAnswer struct {
	at   instant
	call *call
}

func (a *agent) anyJob() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.file)), func(s *spec) bool { return s.period > 0 })
}

// upsetTime steps the wall clock, or loses all answers as a new host does.
func (a *agent) upsetTime() {
	if a.chance(a.stalls) && !a.probed { // a second look would notice the step before the job's timer does
		a.core.skew += oneOf[time.Duration](a.world, -40, -7, -1, 1, 7, 3600) * time.Second
		a.tell("the wall clock is off by %v", a.core.skew)
	}
}

func (a *agent) hearQuestions() {
	for _, q := range a.core.Out.Questions {
		if slices.Contains(a.core.Out.Unused, q.Release) { // it was replaced later in the step
			continue
		}
		s := a.core.specs[q.Release]
		a.check.must(s != nil && s.period > 0 && s.Name == q.Pool, "a question is for a release that has no Schedule")
		at, answer := a.now, &step.Answer{Number: q.Number, Next: q.After.Truncate(s.period).Add(s.period)}
		if !a.calm && a.chance(a.faults) {
			switch at = oneOf(a.world, a.now, a.soon(10), a.soon(60), never); a.IntN(6) {
			case 0:
				answer.Cause = simFailure
			case 1:
				answer.Next = time.Time{}
			case 2:
				answer.Next = q.After.Add(-a.ticks(2))
			}
		}
		if at != never {
			a.answers = append(a.answers, pendingAnswer{at, &call{verb: step.Tell, pool: q.Pool, answer: answer}})
		}
	}
}

func (a *agent) bringAnswers() {
	a.answers = slices.DeleteFunc(a.answers, func(answer pendingAnswer) bool {
		if answer.at <= a.now {
			a.inputs = append(a.inputs, input{call: answer.call})
		}
		return answer.at <= a.now
	})
}

func (a *agent) noteAnswer(c *call) {
	if p := a.pools[c.pool]; p != nil && c.answer.Cause == nil {
		p.given = append(p.given, c.answer.Next)
	}
}

func (a *agent) followJob(p *managed, e *swarm.Event) {
	switch e.Kind {
	case swarm.KindRunStarted:
		a.check.must(!p.running && (*p.want).period > 0, "a run begins during another, or in a pool that is no job")
		if p.running = true; e.Reason == "Schedule" {
			a.checkDue(p, e.Time)
		}
	case swarm.KindRunSkipped:
		a.check.reach("a run that is skipped", true)
		a.check.must(p.running || strings.Contains(e.Reason, "paused"), "a run is skipped for no reason")
		a.checkDue(p, e.Time)
	case swarm.KindRunDone, swarm.KindRunFailed:
		a.check.reach("a run that fails", e.Kind == swarm.KindRunFailed)
		a.check.must(p.running, "a run ends that has not begun")
		p.running = false
	case swarm.KindStarting:
		a.check.must(p.running || (*p.want).period == 0, "a job starts a child outside a run")
	case swarm.KindWarning:
		a.check.reach("a Schedule that misbehaves", e.Slot < 0)
	default:
	}
}

// checkDue looks for an instant that the Schedule has given, that has come, and that is later
// than all before it.
func (a *agent) checkDue(p *managed, wall time.Time) {
	slices.SortFunc(p.given, time.Time.Compare)
	i := slices.IndexFunc(p.given, func(t time.Time) bool { return t.After(p.last) })
	a.check.must(i >= 0 && !p.given[i].After(wall), "a job runs early, or twice for one instant")
	a.check.reach("a run after a step back", a.core.skew < 0)
	p.last, p.given, p.dues = p.given[i], nil, append(p.dues, wall)
}

// keepTime sees that, without faults, each job is due at just the instants of its Schedule.
func (a *agent) keepTime() {
	if !a.anyJob() {
		return
	}
	a.pass(3 * time.Minute) // the wall clock may have been far ahead
	from := a.core.wall()
	for _, p := range a.pools {
		if p.last.After(from) {
			return
		}
		p.dues = nil
	}
	a.pass(3 * time.Minute)
	a.until("a question is never answered", func() bool { return len(a.answers) == 0 })
	for name, s := range a.file {
		var want []time.Time
		for t := from.Truncate(s.period).Add(s.period); s.period > 0 && !t.After(a.core.wall()); t = t.Add(s.period) {
			want = append(want, t)
		}
		a.check.reach("a job on time", len(want) > 0)
		a.check.must(slices.EqualFunc(want, a.pools[name].dues, time.Time.Equal), "a job is not due at the instants of its Schedule")
	}
}
