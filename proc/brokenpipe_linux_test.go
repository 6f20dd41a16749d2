package proc_test

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

func init() {
	roles["host of a task that prints"] = func() {
		cmd := sh(`echo one; echo two`)
		if cmd.OutputInErrors = true; os.Args[1] == "lines" {
			cmd.Stdout = must(proc.NewLineWriter(nil, proc.LineWriterOptions{}))
		}
		s := must(swarm.New(swarm.Options{Logger: slog.Default()}, withDefaults(swarm.Pool{Runner: cmd, Policy: swarm.Never})))
		go func() {
			must(0, s.WaitReady(context.Background()))
			s.Shutdown()
		}()
		must(0, s.Run(context.Background()))
	}
}

func TestOutputToTheHostsBrokenStdoutIsAWarning(t *testing.T) {
	for _, through := range []string{"a pipe", "lines"} {
		t.Run(through, func(t *testing.T) {
			reader, broken, err := os.Pipe()
			require.NoError(t, err)
			defer broken.Close()
			require.NoError(t, reader.Close())
			c, log := role("host of a task that prints", through), new(strings.Builder)
			host := exec.CommandContext(patiently(t), c.Path, c.Args...)
			host.Env, host.Stdout, host.Stderr = append(os.Environ(), c.Env...), broken, log
			require.NoError(t, host.Run(), log)
			require.Equal(t, 1, strings.Count(log.String(), "broken pipe"), log)
		})
	}
}
