package core_test

import (
	"math"
	"slices"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/core"
	corechild "github.com/swarm/swarm/internal/core/child"
	"github.com/swarm/swarm/internal/core/plan"
	"github.com/swarm/swarm/internal/core/step"
)

// This file is all that the simulation has in common with the core: the form of
// inputs and outputs. What a task is, how long a killed child has, and every other
// rule, the simulation states again in its own terms, from the manual.

type instant time.Duration

const (
	never        instant = math.MaxInt64
	abandonAfter         = 5 * time.Second
)

func (t instant) add(d time.Duration) instant { return t + min(instant(d), never-t) }

func (t instant) wall() time.Time { return simEpoch.Add(time.Duration(t)) }

// spec is a pool as the host wrote it, with every default filled in.
type spec struct {
	swarm.Pool
	id     step.ReleaseID
	hooked bool          // stands for Serve
	faults int           // the share of its children that are faulty, in percent
	print  string        // stands for the runner's fingerprint
	period time.Duration // stands for a Schedule that is due at each multiple of it
	doom   doom          // what is wrong with every one of its children

	specFacts // the checker's
}

func (s *spec) task() bool { return s.Policy == swarm.UntilSuccess || s.Policy == swarm.Never }

func (s *spec) stopFirst() bool { return s.StopFirst || s.task() }

func (s *spec) release() *step.Release {
	return &step.Release{
		ID: s.id, Pool: s.Name, Version: s.Version, Fingerprint: s.print, Slots: s.Slots, Serves: s.hooked, Needs: s.Needs,
		Scheduled: s.period > 0,
		Settings: step.Settings{
			Policy: step.Policy(s.Policy), GiveUpAfter: s.GiveUpAfter, Critical: s.Critical,
			Delays:       step.Delays{Base: s.Backoff.Base, Cap: s.Backoff.Cap, ResetAfter: s.Backoff.ResetAfter, Jitter: s.Backoff.Jitter},
			ReadyTimeout: s.ReadyTimeout, StopTimeout: s.StopTimeout, DrainTimeout: s.DrainTimeout, HeartbeatTimeout: s.HeartbeatTimeout,
			Surge: s.Surge, Attempts: s.Attempts, Settle: s.Settle, ProbationTime: max(s.Probation, 0), MaxAge: s.MaxAge, MaxMemory: s.MaxMemory,
			IdleTimeout: s.IdleTimeout, Limit: step.Limit(s.Limit),
			StopFirst: s.StopFirst, RollBackLate: s.RollBackLate, OneForAll: s.OneForAll, RestForOne: s.RestForOne,
		},
	}
}

// child is what the order to start one tells.
type child struct {
	id                      uint64
	slot, index, generation int
	spec                    *spec
	hook                    bool
	heartbeat               time.Duration // its own timeout, which a later Update can only relax
}

type call struct {
	verb    step.Verb
	op      step.OpID // 0 for Shutdown, Kill and Tell
	pool    string
	number  int
	spec    *spec
	set     []*spec // of an Apply
	answer  *step.Answer
	dropped bool // the core has no use for the spec
}

// input is a call, or else a report.
type input struct {
	call   *call
	child  *child
	report step.Report
	number int64
	cause  *step.Cause
	work   *step.Work
	pool   string // of a report on use
	use    step.Use
}

// bookmark is a kind of event that the driver adds before and after those of a call.
const bookmark swarm.Kind = "bookmark"

// driver stands where package swarm does.
type driver struct {
	*core.Core
	now      instant
	skew     time.Duration // of the wall clock
	specs    map[step.ReleaseID]*spec
	children []*child // by id, less one
	backoffs map[string]*backoff
	events   []swarm.Event
	seen     int // of the core's events
}

func newDriver(specs []*spec) (d *driver, err error) {
	d = &driver{specs: map[step.ReleaseID]*spec{}, backoffs: map[string]*backoff{}}
	var releases []*step.Release
	for _, s := range specs {
		d.specs[s.id], releases = s, append(releases, s.release())
	}
	d.Core = core.New(simEpoch, d.newBackoff, releases)
	return d, err
}

func (d *driver) newBackoff(pool string) step.Backoff {
	b := &backoff{now: &d.now, slots: map[int]streak{}}
	d.backoffs[pool] = b
	return b
}

func (d *driver) wall() time.Time { return d.now.wall().Add(d.skew) }

func (d *driver) step(now instant, inputs []input) {
	d.now = now
	for _, in := range inputs {
		report := step.Input{Report: in.report, Number: in.number, Cause: in.cause, Work: in.work, Text: in.pool, Use: in.use}
		if in.child != nil {
			report.Child = step.ChildID(in.child.id)
		}
		if in.call != nil {
			d.apply(in.call)
		} else {
			d.Take(step.Instant(now), d.wall(), &report)
		}
	}
	d.Step(step.Instant(now), d.wall(), nil)
	d.collect()
	for _, a := range d.Out.Actions {
		if a.Order == step.OrderStart {
			ch := &child{id: uint64(a.Child), slot: a.Slot, index: a.Index, generation: a.Generation}
			if latest := d.specs[a.Latest]; latest != nil {
				ch.spec, ch.hook, ch.heartbeat = d.specs[a.Release], latest.hooked, latest.HeartbeatTimeout
			}
			d.children = append(d.children, ch)
		}
	}
	for _, id := range d.Out.Unused {
		delete(d.specs, id)
	}
}

func (d *driver) apply(c *call) {
	sent := &step.Call{Verb: c.verb, Op: c.op, Pool: c.pool, Number: c.number, Signal: step.Signal{Name: "interrupt"}, Answer: c.answer}
	for _, s := range c.set {
		d.specs[s.id], sent.Releases = s, append(sent.Releases, s.release())
	}
	if c.verb == step.Update {
		d.specs[c.spec.id], sent.Release = c.spec, c.spec.release()
	}
	d.collect()
	d.events = append(d.events, swarm.Event{Kind: bookmark})
	if ordered, err := plan.InOrder(sent.Releases); err != nil {
		d.Pools.Refuse(sent, err)
	} else {
		sent.Releases = ordered
		d.Take(step.Instant(d.now), d.wall(), &step.Input{Call: sent})
	}
	c.dropped = c.spec != nil && slices.Contains(d.Out.Unused, c.spec.id)
	d.collect()
	d.events = append(d.events, swarm.Event{Kind: bookmark})
}

func (d *driver) collect() {
	for ; d.seen < len(d.Out.Events); d.seen++ {
		from := &d.Out.Events[d.seen]
		e := swarm.Event{
			Time: d.Wall, Kind: swarm.Kind(from.Kind), Pool: from.Pool, Slot: from.Slot, Generation: from.Generation, Version: from.Version,
			Child: uint64(from.Child), PID: from.PID, Reason: from.Reason, Delay: from.Delay, Count: from.Count,
		}
		if why := from.Cause; why != nil {
			e.ExitCode, e.Signal, e.Error = why.Code, why.Signal, why.Text
		}
		d.events = append(d.events, e)
	}
}

func (d *driver) reset() {
	d.Out.Reset()
	d.events, d.seen = d.events[:0], 0
}

func (d *driver) alarm() instant { return instant(d.Alarm()) }

// status has those parts of the real one that events can explain.
func (d *driver) status() swarm.Status {
	describe := func(ch *corechild.Child) swarm.ChildStatus {
		s, at := ch.Status(0), ch.Place()
		return swarm.ChildStatus{State: swarm.State(s.State), Generation: at.Generation, Version: at.Release.Version, Child: uint64(ch.ID()), PID: s.PID}
	}
	status := swarm.Status{Time: d.Wall, Ready: d.Pools.Ready(), Stopping: d.Stopping()}
	for p := range d.Pools.All() {
		s := p.Status()
		pool := swarm.PoolStatus{
			Name: p.Name(), Version: p.Deployment().Wanted().Version, Generation: s.Generation, Size: p.Size(),
			Ready: p.Ready(), Serving: s.Serving, Outdated: s.Outdated, Paused: s.Paused, Removing: s.Removing, Restarts: s.Restarts,
		}
		if r := s.Rollout; r != nil {
			pool.Rollout = &swarm.RolloutStatus{Moved: r.Moved, Total: r.Total, RollingBack: r.Undoing != nil}
		}
		if s.Passed != nil {
			pool.Probation = &swarm.ProbationStatus{Passed: *s.Passed}
		}
		if s.Last.Kind != "" {
			pool.LastRollout = &swarm.RolloutOutcome{Result: swarm.Kind(s.Last.Kind)}
		}
		for s := range p.Slots {
			slot := swarm.SlotStatus{Slot: s.N, Restarts: s.Restarts, ChildStatus: swarm.ChildStatus{State: swarm.State(s.State)}}
			if s.Child != nil {
				slot.ChildStatus = describe(s.Child)
			}
			if s.Other != nil {
				slot.Other = new(describe(s.Other))
			}
			if last := s.LastExit; last.Cause != nil {
				if slot.LastExit = (&swarm.Exit{Time: last.Time}); last.Cause.Kind != step.CauseClean {
					slot.LastExit.ExitCode, slot.LastExit.Error = last.Cause.Code, last.Cause.Text
				}
			}
			if s.RetryIn > 0 {
				slot.NextRetry = d.Wall.Add(s.RetryIn)
			}
			pool.Slots = append(pool.Slots, slot)
		}
		status.Pools = append(status.Pools, pool)
	}
	return status
}

// backoff is a step.Backoff. Its jitter is always half of what is allowed.
type backoff struct {
	now   *instant
	slots map[int]streak
}

type streak struct {
	failures int
	due      instant
}

func (b *backoff) Fail(slot int, healthy time.Duration, d step.Delays) time.Duration {
	n := b.slots[slot].failures
	if healthy >= d.ResetAfter {
		n = 0
	}
	delay := time.Duration(float64(min(d.Base<<min(n, 10), d.Cap)) * (1 - d.Jitter/2))
	b.slots[slot] = streak{n + 1, b.now.add(delay)}
	return delay
}

func (b *backoff) Ready(slot int) bool { return b.Remaining(slot) == 0 }

func (b *backoff) Remaining(slot int) time.Duration {
	return time.Duration(max(0, b.slots[slot].due-*b.now))
}

func (b *backoff) Streak(slot int) int { return b.slots[slot].failures }

func (b *backoff) Consume(slot int) { b.slots[slot] = streak{failures: b.Streak(slot)} }

func (b *backoff) Clear(slot int) { delete(b.slots, slot) }
