//go:build linux

package programs

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/integration/internal/need"
)

const superviseSource = "../../examples/supervise"

func buildSupervise(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "supervise")
	out, err := exec.Command("go", "build", "-C", superviseSource, "-buildvcs=false", "-o", path).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

func TestSuperviseRollsGunicornOnSIGHUP(t *testing.T) {
	t.Parallel()
	program, dir, out := need.Program(t, "gunicorn"), folder(t), newOutput(t)
	write(t, dir, "app.py", application)
	cmd := exec.Command(buildSupervise(t), "-n", "2", "-listen", "127.0.0.1:0", "-notify", "--", program, "--preload", "app:app")
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, out, out
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it has exited, unless the test failed
		_ = cmd.Wait()
	})
	address := out.await(`listening address=(\S+)`)[1]
	out.await(`ready copies=2`)

	reload := func(source, outcome, generation string) {
		write(t, dir, "app.py", source)
		require.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
		require.Equal(t, outcome, out.await(`swarm: rollout (done|failed)`)[1])
		require.Equal(t, generation, answer(t, address))
	}
	answers := underLoad(t, address, func() {
		reload(application, "done", "2")
		reload(importError, "failed", "2")
		reload(application, "done", "4")
	})
	assert.Len(t, answers, 3)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, cmd.Wait())
	_, err := get(address)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED, "no process holds the socket")
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	analyze := need.Program(t, "systemd-analyze")
	need.Program(t, "/bin/kill") // systemd-analyze looks for every program that a unit names
	unit, err := os.ReadFile(filepath.Join(superviseSource, "supervise.service"))
	require.NoError(t, err)
	assert.Contains(t, string(unit), "\nKillMode=mixed\n")

	dir := folder(t)
	write(t, dir, "supervise.service", strings.Replace(string(unit), "/usr/local/bin/supervise", "/bin/true", 1))
	require.NoError(t, os.Chmod(filepath.Join(dir, "supervise.service"), 0o644))
	out, err := exec.Command(analyze, "verify", filepath.Join(dir, "supervise.service")).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.NotContains(t, string(out), "supervise.service", "a misspelled setting is only a warning")
}
