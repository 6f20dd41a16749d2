package page

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
	"github.com/swarm/swarm/swarmtest"
)

// hostile is a text of a user's that must not become markup.
const hostile = "<img src=x><marquee>"

// doubted is a pool whose release v2 is on probation and fails its work. The old version is hostile.
type doubted struct {
	*swarm.Swarm
	t        *testing.T
	clock    *swarmtest.Clock
	oldFails bool
}

func newDoubted(t *testing.T, oldFails bool) (doubted, tab) {
	clock := swarmtest.NewClock()
	pool := swarm.Pool{Name: "web", Version: hostile, Runner: steady, Probation: time.Hour, ReadyTimeout: never, StopTimeout: never}
	d := doubted{run(t, swarm.Options{Clock: clock}, pool), t, clock, oldFails}
	require.NoError(t, d.WaitReady(t.Context()))
	pool.Version = "v2"
	require.NoError(t, finish(t, clock, d.Update(pool)))
	d.workUntil(100*time.Millisecond, func(p swarm.PoolStatus) bool { return p.Control != nil })
	return d, open(t, serve(t, swarmhttp.Handler(d.Swarm)))
}

// workUntil takes one lease in each period of the swarm's time.
func (d doubted) workUntil(period time.Duration, is func(swarm.PoolStatus) bool) {
	for deadline := time.Now().Add(patience); !is(d.Status().Pools[0]); {
		require.True(d.t, time.Now().Before(deadline), d.Status())
		lease, err := d.Acquire(d.t.Context(), "web")
		require.NoError(d.t, err)
		if d.oldFails || lease.Child().Version() == "v2" {
			lease.Fail(errors.New("no database"))
		}
		lease.Release()
		d.clock.Advance(period)
		require.NoError(d.t, d.Resume("web").Wait(d.t.Context())) // it changes nothing, and ends after a tick
	}
}

func endsWith(result swarm.Kind) func(swarm.PoolStatus) bool {
	return func(p swarm.PoolStatus) bool { return p.LastRollout.Result == result }
}

func TestControlIsShownUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	d, b := newDoubted(t, false)
	b.sees("section.warn .control", "This release looks bad. A control of the old release is ready: "+hostile+" · gen 1 · pid 4000")
	b.sees("#health", "1 pool needs attention")
	assert.Empty(t, b.texts("img, marquee"))

	d.workUntil(100*time.Millisecond, endsWith(swarm.KindRolledBack))
	b.sees("#events li.busy", "control promoted web/0")
	b.sees("section.warn .outcome.warn", "v2 · gen 2 was rolled back")
	assert.Empty(t, b.texts(".control"))
}

func TestUnprovedReleaseNeedsAttention(t *testing.T) {
	t.Parallel()
	d, b := newDoubted(t, true)
	d.workUntil(time.Minute, endsWith(swarm.KindUnproved))
	b.sees("#events li.warn", "release unproved web")
	b.sees("section.warn .outcome.warn", "v2 · gen 2 is unproved")
	b.sees("#health", "1 pool needs attention")
}
