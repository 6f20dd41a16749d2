package swarm

// maxPardons bounds the stalls that one silence is excused by, or a host that
// ticks rarely would never find a hung child.
const maxPardons = 3

// pulse follows the silence since a child's last heartbeat.
//
// A host that is suspended or starved cannot hear heartbeats, and the only sign
// of that is a deadline that it reaches late. So a silence is checked twice,
// after three quarters of the timeout and at its end: a stall that ends just at
// one check still makes the other late, or leaves time to hear the child.
type pulse struct {
	lastCall bool // the first check has passed
	pardons  uint8
}

func (c *core) onHeartbeat(ch *child) {
	if ch.phase == phaseReady && ch.spec.HeartbeatTimeout > 0 {
		c.listen(ch, 0)
	}
}

func (c *core) listen(ch *child, pardons uint8) {
	timeout := ch.spec.HeartbeatTimeout
	ch.pulse = pulse{pardons: pardons}
	c.setDeadline(ch, timeout-timeout/4)
}

func (c *core) checkPulse(ch *child) {
	timeout := ch.spec.HeartbeatTimeout
	switch {
	case c.now > ch.deadline.add(timeout/8) && ch.pulse.pardons < maxPardons:
		c.listen(ch, ch.pulse.pardons+1)
	case !ch.pulse.lastCall:
		ch.pulse.lastCall = true
		c.setDeadline(ch, timeout/4)
	default:
		c.miss(ch, ErrHeartbeatTimeout, timeout)
	}
}
