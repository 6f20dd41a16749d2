//go:build unix

package postgres

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/swarm/swarm/integration/internal/need"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFrozenClusterEndsWithAKilledTestBinary(t *testing.T) {
	if os.Getenv("POSTGRES_TEST_VICTIM") != "" {
		c := Shared(t)
		c.Freeze(t)
		fmt.Println(c.port, c.dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	need.Program(t, "initdb")
	need.Program(t, "pgrep")
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "POSTGRES_TEST_VICTIM=1")
	_, err := victim.StdinPipe()
	require.NoError(t, err)
	out, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	var port int
	var dir string
	_, err = fmt.Fscan(out, &port, &dir)
	require.NoError(t, err)
	require.DirExists(t, dir)

	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}, 30*time.Second, 10*time.Millisecond)
	free, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err, "the server still holds its port")
	require.NoError(t, free.Close())
}
