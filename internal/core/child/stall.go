package child

import "time"

const (
	// hearingTime is for a report, or an exit, that is waiting to be read.
	hearingTime = time.Second
	// maxLateness is how late a host may reach a deadline without counting as stalled.
	maxLateness = 100 * time.Millisecond
)

// stalls counts those that have put off the deadline of one phase. It is not handed over.
type stalls struct {
	phase phase
	count uint8
}

// putOff gives the child time to be heard if its phase's deadline is reached far too late, and
// reports whether it did.
//
// A host that is suspended or starved hears nothing, while its processes run on. When it wakes,
// its timer races with the news that a child has got ready, finished or stopped in time.
// Heartbeats have a rule of their own: see pulse.
func (ch *Child) putOff() bool {
	now, deadline := ch.swarm.Now, &ch.deadline
	if ch.phase == ready {
		deadline = &ch.finishBy
	}
	if ch.stalls.phase != ch.phase {
		ch.stalls = stalls{phase: ch.phase}
	}
	heardBy := min(now.Add(hearingTime), ch.group.share.limit(ch.phase, 0))
	if now <= deadline.Add(maxLateness) || heardBy <= now || ch.stalls.count == maxStalls {
		return false
	}
	ch.stalls.count++
	*deadline = heardBy
	ch.Arm()
	return true
}
