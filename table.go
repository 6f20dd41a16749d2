package swarm

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// String returns a table with a row for each slot, one more for each second
// child, and below it a line for each pool that has something going on.
func (s Status) String() string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "POOL\tSLOT\tSTATE\tPID\tGEN\tVERSION\tUPTIME\tRESTARTS\tNEXT RETRY\tLAST EXIT")
	for _, p := range s.Pools {
		for _, slot := range p.Slots {
			retry, exit := "-", "-"
			if !slot.NextRetry.IsZero() {
				retry = "in " + brief(max(0, slot.NextRetry.Sub(s.Time)))
			}
			if slot.LastExit != nil {
				exit = cell(cmp.Or(slot.LastExit.Error, "clean"))
			}
			fmt.Fprintf(w, "%s\t%d\t%s\t%d\t%s\t%s\n", cell(p.Name), slot.Slot, slot.cells(), slot.Restarts, retry, exit)
			if slot.Other != nil {
				fmt.Fprintf(w, "%s\t%d+\t%s\t-\t-\t-\n", cell(p.Name), slot.Slot, slot.Other.cells())
			}
		}
	}
	w.Flush()
	for _, p := range s.Pools {
		if p.Rollout != nil {
			fmt.Fprintf(&out, "%s: %v (generation %d)\n", cell(p.Name), p.Rollout, p.Generation)
		}
		if p.Paused {
			fmt.Fprintf(&out, "%s: paused\n", cell(p.Name))
		}
		if p.Size == 0 {
			fmt.Fprintf(&out, "%s: no slots\n", cell(p.Name))
		}
	}
	return out.String()
}

func (c *ChildStatus) cells() string {
	pid, uptime := "-", "-"
	if c.PID != 0 {
		pid = strconv.Itoa(c.PID)
	}
	if c.Child != 0 {
		uptime = brief(c.Uptime)
	}
	return fmt.Sprintf("%s\t%s\t%d\t%s\t%s", c.State, pid, c.Generation, cell(cmp.Or(c.Version, "-")), uptime)
}

func brief(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// cell quotes text that could break the table or drive a terminal.
func cell(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
