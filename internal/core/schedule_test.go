package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// Only here can the wall clock move apart from the monotonic one: a time.Time with both cannot be made up.

// hourly returns a world without faults, whose one pool is due each hour.
func hourly() *world {
	w := newWorld(1, map[string]int{})
	w.calm, w.temper = true, temper{}
	w.open(map[string]*spec{"a": {print: "p", period: time.Hour, Pool: swarm.Pool{Name: "a", Policy: swarm.Never, Surge: 1}}})
	return w
}

func (w *world) dues() (times []string) {
	for _, due := range w.check.pool("a").dues {
		times = append(times, due.Format("15:04"))
	}
	return times
}

func TestAnInstantRunsOnceWhenTheWallClockStepsBack(t *testing.T) {
	w := hourly()
	w.pass(130 * time.Minute)
	w.core.skew = -90 * time.Minute
	w.pass(150 * time.Minute)
	assert.Equal(t, []string{"01:00", "02:00", "03:00"}, w.dues())
}

func TestAJobThatHasNotRunFollowsTheWallClockBack(t *testing.T) {
	w := hourly()
	w.pass(10 * time.Minute)
	w.core.skew = -5 * time.Hour
	w.pass(time.Hour)
	assert.Equal(t, []string{"20:00"}, w.dues())
}

func TestAStepForwardIsNoticedWithinAMinuteAndNotMadeUp(t *testing.T) {
	w := hourly()
	w.pass(10 * time.Minute)
	w.core.skew = 5 * time.Hour
	w.pass(time.Hour)
	assert.Equal(t, []string{"05:11", "06:00"}, w.dues())
}

func TestTheNextProgramAsksAgainForWhatWasNotAnswered(t *testing.T) {
	w := hourly()
	w.pass(time.Hour)
	require.Len(t, w.answers, 1)
	w.answers = nil
	w.handOver()
	w.pass(90 * time.Minute)
	assert.Equal(t, []string{"01:00", "02:00"}, w.dues())
	assert.Zero(t, w.check.reached[string(swarm.KindWarning)], "it does not wait for the lost answer")
}
