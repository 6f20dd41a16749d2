package core_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarm/swarm/internal/core/step"
)

// This file tells the story of a life, for whoever has to find out why it failed.

var (
	simVerbs = [...]string{
		"Restart", "RestartSlot", "Update", "Scale", "Remove", "Pause", "Resume", "Signal", "Verdict", "Shutdown", "Kill", "Apply", "RunNow", "Rollback", "Stop", "Start", "Sleep",
		"Tell", "Rest", "Abort", "Adopt",
	}
	simReports = [...]string{"ready", "heartbeat", "pid", "memory", "status", "extend", "warning", "died", "exit", "served", "released", "work", "use"}
	simOrders  = [...]string{"start", "serve", "drain", "stop", "kill", "signal", "forget"}
	simRoutes  = [...]string{"offer", "try", "trust", "withdraw", "gate", "fail", "end"}
)

func (w *world) lastLines() string {
	lines := strings.Split(w.trace.String(), "\n")
	return strings.Join(lines[max(0, len(lines)-*simTrace):], "\n")
}

func (w *world) tell(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%4d %8v  %s\n", w.steps, time.Duration(w.now).Round(time.Millisecond), fmt.Sprintf(format, args...))
	}
}

func (w *world) tellInputs() {
	for i := 0; w.trace != nil && i < len(w.inputs); i++ {
		switch in := w.inputs[i]; {
		case in.pool != "":
			w.tell("%s has use %d", in.pool, in.use)
		case in.call == nil:
			w.tell("#%d reports %s%s", in.child.id, simReports[in.report], describeSet("", in.number, "", in.cause))
		case in.call.verb == step.Tell:
			w.tell("Next of %s answers %+v", in.call.pool, *in.call.answer)
		case in.call.verb == step.Apply:
			w.tell("Apply (op %d)", in.call.op)
			for _, s := range in.call.set {
				w.tell("  %s", describeSpec(s))
			}
		case in.call.verb == step.Update:
			w.tell("Update %s (op %d)", describeSpec(in.call.spec), in.call.op)
		case in.call.verb == step.Scale || in.call.verb == step.RestartSlot:
			w.tell("%s %s %d (op %d)", simVerbs[in.call.verb], in.call.pool, in.call.number, in.call.op)
		default:
			w.tell("%s %s (op %d)", simVerbs[in.call.verb], in.call.pool+strings.Join(in.call.tied, ","), in.call.op)
		}
	}
}

func (w *world) tellResults() {
	if w.trace == nil {
		return
	}
	for _, e := range w.core.events {
		if e.Kind != bookmark {
			w.tell("    %s %s%s", e.Kind, strings.TrimSuffix(fmt.Sprintf("%s/%d", e.Pool, e.Slot), "/-1"), describeSet(
				"#", e.Child, "gen ", e.Generation, "", e.Version, "count ", e.Count, "delay ", e.Delay, "", e.Reason, "", e.Error))
		}
	}
	for _, a := range w.core.out.Actions {
		if a.Order != step.OrderStart && a.Order != step.OrderForget {
			w.tell("    → %s #%d", simOrders[a.Order], a.Child)
		}
	}
	for _, r := range w.core.out.Routes {
		w.tell("    → %s %s%s", simRoutes[r.Change], r.Pool, describeSet("#", r.Child, "OnDemand=", r.OnDemand, "", r.Err))
	}
	for _, q := range w.core.out.Questions {
		w.tell("    → ask %s about %v", q.Pool, q.After)
	}
	for _, r := range w.core.out.Results {
		for _, short := range r.Shortfalls {
			w.tell("    → op %d reports %s: %v, failure: %v", r.Op, short.Pool, short.Err, short.Failure != nil)
		}
		if r.Joins != 0 {
			w.tell("    → op %d joins op %d", r.Op, r.Joins)
		} else if f := r.Failure; f != nil {
			w.tell("    → op %d ends: %v; slot %d failed %d times, rolled back: %v", r.Op, r.Err, f.Slot, f.Attempts, f.RolledBack)
		} else {
			w.tell("    → op %d ends: %v", r.Op, r.Err)
		}
	}
}

func describeSpec(s *spec) string {
	return s.Name + describeSet("", s.Version, "Slots=", s.Slots, "Policy=", s.Policy, "Needs=", s.Needs, "Surge=", s.Surge,
		"Attempts=", s.Attempts, "Settle=", s.Settle, "StopFirst=", s.StopFirst, "GiveUpAfter=", s.GiveUpAfter,
		"Critical=", s.Critical, "OneForAll=", s.OneForAll, "RestForOne=", s.RestForOne, "MaxAge=", s.MaxAge,
		"MaxMemory=", s.MaxMemory, "HeartbeatTimeout=", s.HeartbeatTimeout, "Serve=", s.hooked,
		"Probation=", s.Probation, "RollBackLate=", s.RollBackLate, "NoRollback=", s.NoRollback, "print=", s.print, "doom=", s.doom,
		"tied=", s.tied, "IdleTimeout=", s.IdleTimeout, "Limit=", s.Limit.Name, "×", s.Limit.Pools, "Schedule=", s.period)
}

// describeSet takes pairs of a label and a value, and leaves out those that are zero.
func describeSet(pairs ...any) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		if value := fmt.Sprint(pair[1]); !slices.Contains([]string{"", "0", "0s", "false", "[]", "<nil>"}, value) {
			text += fmt.Sprint(" ", pair[0], value)
		}
	}
	return text
}
