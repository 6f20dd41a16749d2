//go:build linux

package programs

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/need"
	"github.com/swarm/swarm/proc"
)

const (
	// The application answers with its generation, slowly enough for every stop
	// to find requests in flight.
	application = `
import os, time

def app(environ, start_response):
    time.sleep(0.01)
    body = os.environ["SWARM_GENERATION"].encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
`
	importError = "import no_such_module\n"
)

// gunicornCommand returns a command that serves a release of its own.
func gunicornCommand(t *testing.T, source string, flags ...string) proc.Command {
	program, dir, out := need.Program(t, "gunicorn"), folder(t), newOutput(t)
	write(t, dir, "app.py", source)
	return proc.Command{
		Path: program, Args: append(flags, "--log-level", "warning", "app:app"), Dir: dir,
		Stdout: out.LineWriter, Stderr: out.LineWriter,
	}
}

// gunicorn returns a pool that serves source on l.
func gunicorn(t *testing.T, l net.Listener, source string, flags ...string) swarm.Pool {
	cmd := gunicornCommand(t, source, flags...)
	cmd.Listeners, cmd.Ready = []net.Listener{l}, proc.Notify()
	return swarm.Pool{Name: "web", Slots: 2, Backoff: swarm.BackoffOptions{Base: 10 * time.Millisecond}, Runner: cmd}
}

// gunicornOnAPort returns a command that serves source to a proxy.
func gunicornOnAPort(t *testing.T, source string, flags ...string) proc.Command {
	cmd := gunicornCommand(t, source, append(flags, "--bind", "127.0.0.1:$PORT")...)
	cmd.Address, cmd.Ready = proc.FreePort, proc.HTTP("/up")
	return cmd
}

func TestGunicornFailsNoRequestInTwentyRollouts(t *testing.T) {
	t.Parallel()
	l := listen(t)
	pool := gunicorn(t, l, application, "--preload")
	pool.Slots, pool.Settle = 1, 100*time.Millisecond // no other slot can hide a gap
	s := run(t, pool)

	answers := underLoad(t, l.Addr().String(), func() {
		for rollout := 1; rollout <= 20; rollout++ {
			require.NoError(t, s.Restart("web").Wait(patient(t)))
			require.Equal(t, fmt.Sprint(rollout+1), answer(t, l.Addr().String()))
		}
	})
	assert.Len(t, answers, 21, "every generation served a part of the load")
	assert.Zero(t, s.Status().Pools[0].Restarts)
}

func TestGunicornReleaseThatCannotLoadIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		source string
		flags  []string
		code   int
	}{
		"import error, before ready": {importError, []string{"--preload"}, 1},
		"import error, after ready":  {importError, nil, 3},
		"SystemExit, before ready":   {"raise SystemExit(5)\n", []string{"--preload"}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			l := listen(t)
			s := run(t, gunicorn(t, l, application, "--preload"))
			before := pids(s)
			broken := gunicorn(t, l, c.source, c.flags...)
			broken.Settle = patience // a worker's failure takes longer on a loaded machine

			var err error
			answers := underLoad(t, l.Addr().String(), func() { err = s.Update(broken).Wait(patient(t)) })
			var refusal *swarm.RolloutError
			require.ErrorAs(t, err, &refusal)
			assert.True(t, refusal.RolledBack)
			var exit *swarm.ExitError
			require.ErrorAs(t, err, &exit)
			assert.Equal(t, c.code, exit.Code)
			assert.Equal(t, []string{"1"}, slices.Collect(maps.Keys(answers)))
			assert.Equal(t, before, pids(s))
		})
	}
}
