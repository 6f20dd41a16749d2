package proc_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/swarm/swarm"
)

const floodLines = 2000

func floodLine(i int) string { return fmt.Sprintln(i, strings.Repeat("x", i)) }

func init() {
	roles["flood"] = func() {
		for i := range floodLines {
			fmt.Fprint([]*os.File{os.Stdout, os.Stderr}[i%2], floodLine(i))
		}
	}
	roles["complainer"] = func() {
		fmt.Print("out")
		fmt.Fprint(os.Stderr, "err")
		windows.ExitProcess(1)
	}
	roles["scanning host"] = func() {
		cmd := role("complainer")
		cmd.OutputInErrors = true
		s := must(swarm.New(quiet, swarm.Pool{Name: "p", Runner: cmd, Critical: true, GiveUpAfter: 1}))
		_ = s.Run(context.Background()) // the child fails
	}
}

func TestEveryByteArrivesInOrderBeforeTheExit(t *testing.T) {
	var want strings.Builder
	for i := range floodLines {
		want.WriteString(floodLine(i))
	}
	assert.True(t, want.String() == outputOf(t, role("flood")))
}

func TestFilesAreHandedToTheChild(t *testing.T) {
	file := must(os.Create(tempDir(t) + `\log`))
	defer file.Close()
	cmd := role("complainer")
	cmd.Stdout, cmd.Stderr = file, file
	assert.Empty(t, exitOf(t, failureOf(t, cmd)).Output)
	assert.Equal(t, "outerr", string(must(os.ReadFile(file.Name()))))
}

func TestTwoPipesOfTheHostsStayApart(t *testing.T) {
	var out, errs bytes.Buffer
	host := self("scanning host", 0)
	host.Stdout, host.Stderr = &out, &errs
	require.NoError(t, host.Run())
	assert.Equal(t, "out", out.String())
	assert.Equal(t, "err", errs.String())
}

func TestAHostMayHaveNoOutput(t *testing.T) {
	apart(t, asService, func() {
		defer func(out, errs *os.File) { os.Stdout, os.Stderr = out, errs }(os.Stdout, os.Stderr)
		os.Stdout, os.Stderr = os.NewFile(0, "none"), nil // as package os has them in a service
		for _, scanned := range []bool{false, true} {
			cmd := role("complainer")
			cmd.OutputInErrors = scanned
			h := start(t, swarm.Pool{Runner: cmd})
			assert.Equal(t, 1, h.end().ExitCode)
			assert.Empty(t, h.all(swarm.KindWarning))
		}
	})
}

type stalledWriter struct{ resume <-chan struct{} }

func (w stalledWriter) Write(p []byte) (int, error) {
	<-w.resume
	return len(p), nil
}

func TestTheEndOfTheOutputDoesNotWaitForItsWriter(t *testing.T) {
	resume := make(chan struct{})
	defer close(resume)
	cmd := role("complainer")
	cmd.Stdout, cmd.Stderr, cmd.OutputInErrors = stalledWriter{resume}, stalledWriter{resume}, true
	assert.Contains(t, start(t, swarm.Pool{Runner: cmd}).first(swarm.KindDying).Error, "its last output: outerr")
}

func TestTheHostTalksToItsChild(t *testing.T) { talkToAChild(t) }
