package pool

import (
	"fmt"

	"github.com/swarm/swarm/internal/core/step"
)

// The least that a child on trial is judged on.
const (
	leastFailures = 10
	leastOldWork  = 5
)

// passes judges a child on trial, if it has settled.
func (m *member) passes() bool {
	if !m.Serving() || m.slot.pool.swarm.Now < m.SettlesAt() {
		return false
	}
	w := m.Work()
	if !condemns(w) {
		return true
	}
	text := fmt.Sprintf(": %d of %d leases, against %d of %d on the old children", w.Own.Failed, w.Own.Ended, w.Old.Failed, w.Old.Ended)
	if w.LastFailure != "" {
		text += "; the last: " + w.LastFailure
	}
	m.Condemn(step.OwnCause(step.CauseWorkFailed, step.Clip(text, step.MaxText)))
	return false
}

// condemns reports whether most of the child's work has failed, while most of the old
// children's has not. The gap between the two must be wide, since with errors that hit all
// children alike, chance can put them on either side of a half.
func condemns(w *step.Work) bool {
	if w == nil || w.Own.Failed < leastFailures || w.Old.Ended < leastOldWork {
		return false
	}
	own, old := failureRate(w.Own), failureRate(w.Old)
	return own > 0.5 && old < 0.5 && own-old >= 0.25
}

func failureRate(t step.Tally) float64 { return float64(t.Failed) / float64(t.Ended) }
