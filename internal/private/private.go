// Package private has the reports that package proc makes to a swarm, and that no other
// runner can make.
package private

import (
	"time"

	"github.com/swarm/swarm/internal/core/step"
)

// Pulse tells the core of a change in how long a child may go without a heartbeat. The
// child is a *swarm.Child. Package swarm sets the function, since it imports this package.
var Pulse func(child any, report step.Report, d time.Duration)
