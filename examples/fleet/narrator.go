package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/swarm/swarm"
)

// narrator prints a swarm's events.
type narrator struct {
	swarm    *swarm.Swarm
	began    time.Time
	position uint64 // in the journal, so that each call goes on where the last one ended
	pids     []int  // of every process that was started
}

// until prints events up to the next one of the given kinds.
func (n *narrator) until(ctx context.Context, kinds ...swarm.Kind) error {
	for entry, err := range n.swarm.Events(ctx, n.position) {
		if err != nil {
			return err
		}
		e := entry.Value
		n.position = entry.Seq
		if e.Kind == swarm.KindStarted {
			n.pids = append(n.pids, e.PID)
		}
		if text := describe(e); text != "" {
			fmt.Printf("   %5.2fs  %s\n", e.Time.Sub(n.began).Seconds(), text)
		}
		if slices.Contains(kinds, e.Kind) {
			return nil
		}
	}
	return swarm.ErrShutdown
}

func describe(e swarm.Event) string {
	child := fmt.Sprintf("slot %d  %s (pid %d)", e.Slot, e.Version, e.PID)
	switch e.Kind {
	case swarm.KindStarting:
		if e.Reason == "control" {
			return fmt.Sprintf("the release looks bad, so one worker of %s starts beside it as a control", e.Version)
		}
		return ""
	case swarm.KindPromoted:
		return child + " was the control, and stays"
	case swarm.KindReady:
		return child + " is ready"
	case swarm.KindStopped:
		return child + " has stopped"
	case swarm.KindCrashed:
		if e.Delay == 0 {
			return fmt.Sprintf("%s crashed: %s", child, e.Error)
		}
		return fmt.Sprintf("%s crashed: %s; next try in %v", child, e.Error, e.Delay)
	case swarm.KindRolloutDone:
		return "every slot runs " + e.Version
	case swarm.KindProbationFailed:
		return fmt.Sprintf("%s has failed its probation: slot %d crashed %d times", e.Version, e.Slot, e.Count)
	case swarm.KindRolledBack:
		return "the pool is on " + e.Version
	default:
		return ""
	}
}
