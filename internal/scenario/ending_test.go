package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func TestRunThatTakesTooLongSaysSo(t *testing.T) {
	for _, runner := range []swarm.Runner{healthy, hanging} {
		task := swarm.Pool{Name: "task", Policy: swarm.Never, ReadyTimeout: time.Minute, Runner: runner}
		job := swarm.Pool{Name: "job", Schedule: swarm.Every(time.Hour), ReadyTimeout: time.Minute, Runner: runner}
		onRig(t, []swarm.Pool{task, job}, func(t *testing.T, r *rig) {
			for _, err := range []error{r.Wait(r.RunNow("job")), r.WaitReady(t.Context(), "task")} {
				require.ErrorIs(t, err, swarm.ErrReadyTimeout)
				assert.ErrorContains(t, err, "the run has reached its time limit (1m0s)")
				assert.NotContains(t, err.Error(), "not ready in time")
			}
		})
	}
}
