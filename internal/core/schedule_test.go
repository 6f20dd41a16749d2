package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// Only here can the wall clock move apart from the monotonic one: a time.Time with both cannot be made up.

// hourly returns an agent without faults, whose one pool is due each hour.
func hourly(t *testing.T) *agent {
	a := newAgent(1, map[string]int{}, nil)
	a.calm, a.probed = true, false
	var err error
	a.core, err = newDriver(nil)
	require.NoError(t, err)
	a.apply(map[string]*spec{"a": {id: 1 << 20, print: "p", period: time.Hour, Pool: swarm.Pool{Name: "a", Policy: swarm.Never}}})
	return a
}

func (a *agent) dues() (times []string) {
	for _, due := range a.pools["a"].dues {
		times = append(times, due.Format("15:04"))
	}
	return times
}

func TestAnInstantRunsOnceWhenTheWallClockStepsBack(t *testing.T) {
	a := hourly(t)
	a.pass(130 * time.Minute)
	a.core.skew = -90 * time.Minute
	a.pass(150 * time.Minute)
	assert.Equal(t, []string{"01:00", "02:00", "03:00"}, a.dues())
}

func TestAJobThatHasNotRunFollowsTheWallClockBack(t *testing.T) {
	a := hourly(t)
	a.pass(10 * time.Minute)
	a.core.skew = -5 * time.Hour
	a.pass(time.Hour)
	assert.Equal(t, []string{"20:00"}, a.dues())
}

func TestAStepForwardIsNoticedWithinAMinuteAndNotMadeUp(t *testing.T) {
	a := hourly(t)
	a.pass(10 * time.Minute)
	a.core.skew = 5 * time.Hour
	a.pass(time.Hour)
	assert.Equal(t, []string{"05:11", "06:00"}, a.dues())
}
