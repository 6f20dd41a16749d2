//go:build unix

package journal

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/postgres"
)

func TestExampleOnPostgres(t *testing.T) {
	d, dir := newPostgres(t), t.TempDir()
	program := filepath.Join(dir, "journal")
	out, err := exec.Command("go", "build", "-C", "../../examples/journal", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", out)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	start := func(args ...string) (cmd *exec.Cmd, stdout *json.Decoder, stderr *strings.Builder) {
		cmd, stderr = exec.CommandContext(ctx, program, append(args, "-postgres", d.DSN)...), new(strings.Builder)
		cmd.Dir, cmd.Stderr = dir, stderr
		pipe, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // for a test that failed before its own Wait
		return cmd, json.NewDecoder(pipe), stderr
	}
	a, _, _ := start("host", "-node", "a", "-lifetime", "1ms")
	b, _, complaint := start("host", "-node", "b", "-lifetime", "1ms")

	var entry swarm.Entry[swarm.Event]
	reader, lines, _ := start("read")
	for crashed, seq := map[string]bool{}, uint64(1); !crashed["a"] || !crashed["b"]; seq++ {
		require.NoError(t, lines.Decode(&entry))
		require.Equal(t, seq, entry.Seq)
		crashed[entry.Value.Node] = crashed[entry.Value.Node] || entry.Value.Kind == swarm.KindCrashed
	}
	require.NoError(t, reader.Process.Kill())
	for lines.More() {
		require.NoError(t, lines.Decode(&entry))
	}
	printed := entry.Seq

	require.NoError(t, a.Process.Signal(syscall.SIGTERM))
	require.NoError(t, a.Wait())
	reader, lines, _ = start("read")
	require.NoError(t, lines.Decode(&entry))
	assert.Contains(t, []uint64{printed, printed + 1}, entry.Seq, "a killed reader repeats one line at most")
	for seq := entry.Seq + 1; entry.Value.Kind != swarm.KindShutDown; seq++ {
		require.NoError(t, lines.Decode(&entry))
		require.Equal(t, seq, entry.Seq)
	}
	assert.Equal(t, "a", entry.Value.Node)

	// Both programs end although the server hangs.
	postgres.Shared(t).Freeze(t)
	require.NoError(t, b.Process.Signal(syscall.SIGTERM))
	require.NoError(t, reader.Process.Signal(os.Interrupt))
	assert.NoError(t, reader.Wait())
	assert.EqualError(t, b.Wait(), "exit status 1")
	assert.Contains(t, complaint.String(), swarm.ErrUnflushed.Error())
	assert.NoFileExists(t, filepath.Join(dir, "journal.db"))
}
