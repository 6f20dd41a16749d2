//go:build linux

package programs

import (
	"bufio"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/need"
	"github.com/swarm/swarm/proc"
)

func TestRedisKeepsItsDataThroughARestart(t *testing.T) {
	t.Parallel()
	program, dir, out := need.Program(t, "redis-server"), folder(t), newOutput(t)
	socket := filepath.Join(dir, "redis.sock")
	s := run(t, swarm.Pool{
		Name: "redis", StopFirst: true, Settle: 10 * time.Millisecond,
		Runner: proc.Command{
			Path: program, Dir: dir, Ready: proc.Notify(), Stdout: out.LineWriter, Stderr: out.LineWriter,
			// The one snapshot that can fall due is the one at the stop.
			Args: []string{"--supervised", "systemd", "--port", "0", "--unixsocket", socket, "--save", "86400 1"},
		},
	})
	// There is no retry: a server that is ready must answer.
	increment := func() string {
		conn, err := net.Dial("unix", socket)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = fmt.Fprint(conn, "INCR visits\r\n")
		require.NoError(t, err)
		reply, err := bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, err)
		return reply
	}

	assert.Equal(t, ":1\r\n", increment())
	for _, want := range []string{":2\r\n", ":3\r\n"} {
		before := pids(s)
		require.NoError(t, s.Restart("redis").Wait(patient(t)))
		assert.NotEqual(t, before, pids(s))
		assert.Equal(t, want, increment())
	}
}
