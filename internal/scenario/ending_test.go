package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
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

func TestStoppingHidesNoLostWrite(t *testing.T) {
	read, write := &net.OpError{Op: "read", Err: net.ErrClosed}, &net.OpError{Op: "write", Err: net.ErrClosed}
	readFile, writeFile := &os.PathError{Op: "read", Err: os.ErrClosed}, &os.PathError{Op: "write", Err: os.ErrClosed}
	for _, c := range []struct {
		err  error
		lost bool
	}{
		{net.ErrClosed, false},
		{read, false},
		{&net.OpError{Op: "writeto", Err: read}, false}, // as io.Copy has it
		{&net.OpError{Op: "close", Err: net.ErrClosed}, false},
		{errors.Join(context.Canceled, http.ErrServerClosed, read, readFile), false},

		{errors.New("sql: database is closed"), true},
		{fmt.Errorf("flush: %w", errors.New("sql: database is closed")), true},
		{errors.New("redis: client is closed"), true},
		{errors.New("3 rows dropped, reason = context canceled"), true},
		{io.ErrClosedPipe, true},
		{os.ErrClosed, true},
		{write, true},
		{errors.Join(read, write), true},
		{errors.Join(readFile, writeFile), true},
		{errors.Join(net.ErrClosed, errBoom), true},
	} {
		stop := func(ctx context.Context) error { <-ctx.Done(); return c.err }
		hooked := web("", 1, healthy)
		hooked.Serve = func(ctx context.Context, _ *swarm.Child) error { return stop(ctx) }
		for _, p := range []swarm.Pool{web("", 1, swarm.Func(stop)), hooked} {
			onRig(t, one(p), func(t *testing.T, r *rig) {
				if err := r.shutDown(); c.lost {
					assert.ErrorIs(t, err, c.err)
					assert.Len(t, r.events(swarm.KindWarning), 1, "for %q", c.err)
				} else {
					assert.NoError(t, err)
				}
			})
		}
	}
}
