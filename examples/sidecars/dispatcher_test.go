//go:build unix

package main

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/examples/internal/program"
	"github.com/swarm/swarm/proc"
)

// dispatchTo returns a dispatcher whose one sidecar is a shell script.
func dispatchTo(t *testing.T, timeout time.Duration, script string) *dispatcher {
	d := newDispatcher(timeout)
	pool := d.pool("", proc.Command{Path: "sh", Args: []string{"-c", script}, Dir: t.TempDir()})
	pool.Backoff.Base = time.Millisecond
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}, pool)
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- s.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-result) })
	return d
}

func TestAJobOutlivesItsSidecar(t *testing.T) {
	for name, c := range map[string]struct {
		firstTime string
		timeout   time.Duration
	}{
		"crash":          {"exit 1", program.Patience},
		"half an answer": {"printf half; exit 1", program.Patience},
		"hang":           {"exec sleep 600", 5 * time.Second}, // each shell must also start within it
	} {
		t.Run(name, func(t *testing.T) {
			d := dispatchTo(t, c.timeout, `read job; test -e tried || { : >tried; `+c.firstTime+`; }; echo "did $job"; exec cat`)
			answer, err := d.do(t.Context(), "7")
			require.NoError(t, err)
			assert.Equal(t, "did 7", answer)
			assert.EqualValues(t, 1, d.retries.Load())
		})
	}
}

func TestAJobThatCrashesEverySidecarFailsAlone(t *testing.T) {
	d := dispatchTo(t, program.Patience, `while read job && test "$job" != poison; do echo "did $job"; done; exit 1`)
	_, err := d.do(t.Context(), "poison")
	require.ErrorContains(t, err, `job "poison" failed 3 times`)
	answer, err := d.do(t.Context(), "7")
	require.NoError(t, err)
	assert.Equal(t, "did 7", answer)
}

func TestAJobThatCannotBeSentFails(t *testing.T) {
	d := newDispatcher(program.Patience)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := d.do(ctx, "7")
	require.ErrorIs(t, err, context.Canceled)
	_, err = d.do(ctx, "7\n8")
	assert.ErrorContains(t, err, "more than one line")
}

func TestAWrongAnswerCountsAsLost(t *testing.T) {
	w := &workload{dispatcher: dispatchTo(t, program.Patience, "exec cat")}
	assert.EqualError(t, w.square(7), `job 7 got the answer "7"`)
}
