//go:build unix || windows

package proc_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

func init() {
	roles["plugin"] = func() {
		fmt.Println("ready")
		fmt.Printf("read %q\n", must(io.ReadAll(os.Stdin)))
	}
	roles["echo"] = func() {
		fmt.Fprintln(os.Stderr, "ready")
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Printf("<%s>\n", lines.Text())
		}
		fmt.Println("bye")
		os.Exit(1)
	}
}

// talkToAChild tests StdinPipe and StdoutPipe.
func talkToAChild(t *testing.T) {
	cmd := role("echo")
	cmd.Prepare, cmd.Ready, cmd.Stderr = openPipes, proc.Line("ready"), io.Discard
	served := make(chan pipes, 1)
	h := startReady(t, swarm.Pool{Runner: cmd, Serve: func(_ context.Context, c *swarm.Child) error {
		served <- c.Value().(pipes)
		return nil
	}})
	p := <-served
	fmt.Fprintln(p.in, "one")
	assert.Equal(t, "<one>\n", must(bufio.NewReader(p.out).ReadString('\n')))

	fmt.Fprintln(p.in, "two")
	require.NoError(t, p.in.Close())
	assert.Equal(t, 1, h.end().ExitCode)
	assert.Equal(t, "<two>\nbye\n", string(must(io.ReadAll(p.out))), "unread output outlives the child")
}

func TestCloseStdinStopsEachChildByItsOwnPipe(t *testing.T) {
	cmd, out := printing(role("plugin"))
	cmd.Stop = proc.CloseStdin()
	h := startReady(t, swarm.Pool{Slots: 2, Runner: cmd})
	h.Scale("p", 1)
	end := h.end()
	assert.Equal(t, swarm.KindStopped, end.Kind)
	assert.Empty(t, end.Error)
	assert.Equal(t, "ready\nready\nread \"\"\n", out.String())
	assert.Empty(t, h.all(swarm.KindWarning))
	assert.Len(t, h.all(swarm.KindStopped), 2)
}

func TestCloseStdinClosesThePipeFromPrepare(t *testing.T) {
	cmd, out := printing(role("plugin"))
	cmd.Stop = proc.CloseStdin()
	cmd.Prepare = func(_ context.Context, s *proc.Start) error {
		_, err := io.WriteString(must(s.StdinPipe()), "job")
		return err
	}
	assert.Empty(t, startReady(t, swarm.Pool{Runner: cmd}).all(swarm.KindWarning))
	assert.Equal(t, "ready\nread \"job\"\n", out.String())
}

func TestCloseStdinRefusesAFileOfTheHosts(t *testing.T) {
	cmd := role("plugin")
	cmd.Stop = proc.CloseStdin()
	cmd.Prepare = func(_ context.Context, s *proc.Start) error {
		s.Stdin = must(os.Open(os.DevNull))
		s.CloseAfterStart(s.Stdin)
		return nil
	}
	assert.ErrorContains(t, failureOf(t, cmd), "CloseStdin cannot end a Stdin of the host's own")
}
