package core

import (
	"time"

	"github.com/swarm/swarm/internal/core/step"
)

// Take is the part of Step that takes in one input, so that a test can tell which
// events are that input's. A Step with no inputs must follow.
func (c *Core) Take(now step.Instant, wall time.Time, in *step.Input) {
	c.Now, c.Wall = now, wall
	c.take(in)
}
