//go:build linux

package programs

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/need"
	"github.com/swarm/swarm/proc"
)

// systemd-notify waits until its message is acknowledged, and fails if that
// takes 5 s. So its exit status shows that it was not kept waiting.
func TestSystemdNotifyReturnsAtOnce(t *testing.T) {
	t.Parallel()
	program, out := need.Program(t, "systemd-notify"), newOutput(t)
	s := run(t, swarm.Pool{Name: "script", Runner: proc.Command{
		Path: "sh", Args: []string{"-c", `"$0" --ready --status=serving; echo "status $?"; exec sleep 600`, program},
		Stdout: out.LineWriter, Stderr: out.LineWriter, Ready: proc.Notify(),
	}})
	assert.Equal(t, "0", out.await(`^status (\d+)`)[1])
	assert.Equal(t, "serving", s.Status().Pools[0].Slots[0].Note)
}
