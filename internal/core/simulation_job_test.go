package core_test

import (
	"slices"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core/step"
)

// Here the world plays the Schedules of jobs, and the checker follows their runs.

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

func (w *world) hearQuestions() {
	for _, q := range w.core.out.Questions {
		s := w.core.specs[q.Release]
		w.check.must(s != nil && s.job() && s.Name == q.Pool, "a question is for a release that has no Schedule")
		at, answer := w.now, &step.Answer{Number: q.Number, Next: q.After.Truncate(s.period).Add(s.period)}
		if !w.calm && w.chance(w.faults) {
			switch at = oneOf(w, w.now, w.soon(10), w.soon(60), never); w.IntN(6) {
			case 0:
				answer.Cause = simFailure
			case 1:
				answer.Next = time.Time{}
			case 2:
				answer.Next = q.After.Add(-w.ticks(2))
			}
		}
		if at != never {
			w.answers = append(w.answers, pendingAnswer{at, &call{verb: step.Tell, pool: q.Pool, answer: answer}})
		}
	}
}

func (w *world) bringAnswers() {
	w.answers = slices.DeleteFunc(w.answers, func(answer pendingAnswer) bool {
		if answer.at <= w.now {
			w.inputs = append(w.inputs, input{call: answer.call})
		}
		return answer.at <= w.now
	})
}

func (k *checker) jobEvent(p *replayedPool, e *swarm.Event) {
	switch e.Kind {
	case swarm.KindRunStarted:
		k.must(!p.running && p.want.job(), "a run begins during another, or in a pool that is no job")
		p.running = true
		if e.Reason == "Schedule" {
			k.checkDue(p, e.Time)
		}
	case swarm.KindRunSkipped:
		k.must(p.running || p.paused, "a run is skipped for no reason")
		k.checkDue(p, e.Time)
	case swarm.KindRunDone, swarm.KindRunFailed:
		k.must(p.running, "a run ends that has not begun")
		p.running = false
	case swarm.KindWarning:
		k.reach("a Schedule that misbehaves", true)
	default:
	}
}

// checkDue looks for an instant that the Schedule has given, that has come, and that is later
// than all before it.
func (k *checker) checkDue(p *replayedPool, wall time.Time) {
	slices.SortFunc(p.given, time.Time.Compare)
	i := slices.IndexFunc(p.given, func(t time.Time) bool { return t.After(p.last) })
	k.must(i >= 0 && !p.given[i].After(wall), "a job runs early, or twice for one instant")
	k.reach("a run after a step back", wall.Before(k.now.wall()))
	p.last, p.given, p.dues = p.given[i], nil, append(p.dues, wall)
}

// beginAnew forgets the past of a slot whose job begins anew, or whose pool becomes a job or stops being one.
func (s *replayedSlot) beginAnew() {
	s.rest, s.respawnAt, s.retryAt, s.streak = "", time.Time{}, time.Time{}, 0
}

// keepTime sees that, without faults, each job is due at just the instants of its Schedule.
func (w *world) keepTime() {
	jobs := slices.DeleteFunc(slices.Clone(w.check.pools), func(p *replayedPool) bool { return !p.want.job() })
	if len(jobs) == 0 {
		return
	}
	w.pass(3 * time.Minute) // the wall clock may have been far ahead
	from := w.core.wall()
	for _, p := range jobs {
		p.dues = nil
		if p.last.After(from) {
			return
		}
	}
	w.pass(3 * time.Minute)
	for _, p := range jobs {
		var want []time.Time
		for t := from.Truncate(p.want.period).Add(p.want.period); !t.After(w.core.wall()); t = t.Add(p.want.period) {
			want = append(want, t)
		}
		w.check.reach("a job on time", true)
		w.check.must(w.check.stopping || slices.EqualFunc(want, p.dues, time.Time.Equal), "a job is not due at the instants of its Schedule")
	}
}
