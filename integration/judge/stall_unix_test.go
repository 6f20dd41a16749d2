//go:build unix

package judge

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// The host is a copy of the test binary, so that no other test is suspended with it.
func TestSuspendedHostCountsNoRefusals(t *testing.T) {
	const hostVar = "JUDGE_TEST_HOST"
	if os.Getenv(hostVar) == "" {
		t.Parallel()
		program, err := os.Executable()
		require.NoError(t, err)
		host := exec.CommandContext(t.Context(), program, "-test.v", "-test.run=^"+t.Name()+"$")
		host.Env = append(os.Environ(), hostVar+"=1")
		out, err := host.CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Contains(t, string(out), "--- PASS: "+t.Name())
		return
	}
	s, began := open(t, release(t, "v1", good, "")), time.Now()
	s.meetRefusal()
	require.NoError(t, exec.CommandContext(s.ctx, "sh", "-c", "kill -STOP $PPID; sleep 6; kill -CONT $PPID").Run())
	crash := s.await(swarm.KindCrashed)
	assert.Contains(t, crash.Error, "refused connections")
	assert.Greater(t, crash.Time.Sub(began), 10*time.Second)
}
