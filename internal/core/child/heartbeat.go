package child

import (
	"time"

	"github.com/swarm/swarm/internal/core/step"
)

// maxStalls bounds the stalls that excuse one silence or put off one deadline, or a host that ticks
// rarely would never find a hung child.
const maxStalls = 3

// pulse follows the silence since a child's last heartbeat.
//
// A host that is suspended or starved cannot hear heartbeats, and the only sign
// of that is a deadline that it reaches late. So a silence is checked twice,
// after three quarters of the timeout and at its end: a stall that ends just at
// one check still makes the other late, or leaves time to hear the child.
type pulse struct {
	timeout time.Duration // the HeartbeatTimeout that the child was told of; 0 for none
	last    step.Instant  // its last heartbeat, or when it became ready
	checks  uint8         // that have passed since then, or since a stall
	stalls  uint8
}

// Beats reports whether the child has to send heartbeats.
func (ch *Child) Beats() bool { return ch.pulse.timeout > 0 }

// HealthyUntil is the last moment at which a ready child is known to have worked.
func (ch *Child) HealthyUntil() step.Instant {
	switch {
	case ch.place.Release.Task(): // it proves nothing by running long
		return ch.readyAt
	case ch.Beats():
		return ch.pulse.last
	default:
		return ch.swarm.Now
	}
}

func (ch *Child) onHeartbeat() {
	if ch.phase == ready && ch.Beats() {
		ch.pulse.last, ch.pulse.stalls = ch.swarm.Now, 0
		ch.listen()
		ch.owner.Beat()
	}
}

func (ch *Child) listen() {
	ch.pulse.checks = 0
	ch.setDeadline(ch.pulse.timeout - ch.pulse.timeout/4)
}

func (ch *Child) checkPulse() {
	switch p := &ch.pulse; {
	case ch.swarm.Now > ch.deadline.Add(p.timeout/8) && p.stalls < maxStalls:
		p.stalls++
		ch.listen()
	case p.checks == 0:
		p.checks++
		ch.setDeadline(p.timeout / 4)
	default:
		ch.miss(step.OwnCause(step.CauseHeartbeatTimeout, ""), p.timeout)
	}
}

// Reconfigure follows a change in the settings of a child that is in service. It was told at its
// start how often to send heartbeats, if at all, so it is never asked for more of them.
func (ch *Child) Reconfigure(before *step.Settings) {
	r := ch.place.Release
	relaxed := ch.Beats() && (r.HeartbeatTimeout == 0 || r.HeartbeatTimeout > ch.pulse.timeout)
	if relaxed {
		ch.pulse.timeout = r.HeartbeatTimeout
	}
	if !ch.Serving() {
		return
	}
	if relaxed && ch.Beats() {
		ch.listen()
	} else if relaxed {
		ch.deadline = step.Never
	}
	if r.MaxMemory != before.MaxMemory && ch.OverMemory() {
		ch.memory.use = memoryWithin // its next report will tell
	}
	if r.MaxMemory != before.MaxMemory || r.MaxAge != before.MaxAge {
		ch.planRecycle()
	}
	ch.Arm()
}
