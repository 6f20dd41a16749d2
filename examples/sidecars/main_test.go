//go:build unix

package main

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/examples/internal/program"
)

func TestMain(m *testing.M) { program.Main(m) }

// requireAllDone checks the program's sum by the formula, which a job that was
// lost or counted twice would break.
func requireAllDone(t *testing.T, p *program.Process) {
	t.Helper()
	match := p.Await(`the squares of 1 to (\d+) add up to (\d+)\n`)
	n, err := strconv.ParseInt(match[1], 10, 64)
	require.NoError(t, err)
	assert.Greater(t, n, int64(senders))
	assert.Equal(t, strconv.FormatInt(n*(n+1)*(2*n+1)/6, 10), match[2])
	assert.Zero(t, p.Wait())
}

func TestNoJobIsLost(t *testing.T) {
	t.Parallel()
	p := program.Start(t)
	// With no retry, it was the drain that saved the jobs.
	p.Await(`after "scale down to 2": \d+ jobs, 0 retried, 0 lost`)
	p.Await(`sidecar.1 +\| v2 is ready`)
	p.Await(`after "update to v2": \d+ jobs, 0 retried, 0 lost`)
	p.Await(`crashed pool=sidecar`)
	p.Await(`after "kill one": \d+ jobs, [01] retried, 0 lost`)
	requireAllDone(t, p)
}

func TestAnInterruptFinishesTheJobsUnderWay(t *testing.T) {
	t.Parallel()
	p := program.Start(t)
	p.Await(`v2 is ready`)
	p.Signal(syscall.SIGINT)
	requireAllDone(t, p)
	assert.NotContains(t, p.Output(), "kill one")
}
