//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/examples/internal/program"
)

func TestMain(m *testing.M) { program.Main(m) }

func TestTheWholeStory(t *testing.T) {
	t.Parallel()
	p := program.Start(t)
	p.Await(`crashed: signal SIGKILL; next try in 250ms`)
	for _, delay := range []string{"500ms", "1s", "2s"} {
		p.Await(`crashed: exit code 1; next try in ` + delay)
	}
	p.Await(`requests: \d+ answered by v1, 0 failed`)
	for range workers {
		slot := p.Await(`(slot \d)  v2 .* is ready`)[1]
		p.Await(slot + `  v1 .* has stopped`)
	}
	p.Await(`requests: \d+ answered by v1, \d+ answered by v2, 0 failed`)
	p.Await(`Update returned: .*attempt 3: exit code 1; rolled back`)
	p.Await(`requests: \d+ answered by v2, 0 failed`)
	p.Await(`every slot runs v4`)
	p.Await(`one worker of v2 starts beside it as a control`)
	p.Await(`v4 has failed its probation: slot \d crashed \d+ times`)
	p.Await(`the pool is on v2`)
	p.Await(`Verdict returned: .*probation on attempt \d+: exit code 2; rolled back`)
	p.Await(`In all: \d+ requests, 0 failed. \d+ processes started, 0 left over`)
	assert.Zero(t, p.Wait())
}

func TestWorkersThatDoNotDrainFailTheRun(t *testing.T) {
	t.Parallel()
	p := program.Start(t, "-drain=false")
	p.Await(`fleet: [1-9]\d* requests failed`)
	assert.Equal(t, 1, p.Wait())
}

func TestALeftOverProcessFailsTheRun(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, cmd.Start())
	pids := []int{cmd.Process.Pid}
	assert.EqualError(t, verdict(tally{}, pids), fmt.Sprintf("process %d is left over", pids[0]))

	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	assert.NoError(t, verdict(tally{}, pids))
}

func TestAnInterruptEndsItCleanly(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{`1\. Start`, `next try in 1s`, `v2 .* is ready`} {
		t.Run(moment, func(t *testing.T) {
			p := program.Start(t)
			p.Await(moment)
			p.Signal(syscall.SIGINT)
			p.Await(`Interrupted`)
			p.Await(`In all: \d+ requests, 0 failed. \d+ processes started, 0 left over`)
			assert.Zero(t, p.Wait())
		})
	}
}

// watched tells when the server accepts a connection, and when it stops accepting.
type watched struct {
	net.Listener
	accepts chan error
}

func (l watched) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.accepts <- err
	return conn, err
}

func TestARequestThatArrivesAfterTheStopIsAnswered(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := watched{inner, make(chan error, 2)}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := make(chan error, 1)
	go func() { result <- serve(ctx, l, http.NotFoundHandler()) }()

	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, <-l.accepts)
	stop()
	require.ErrorIs(t, <-l.accepts, net.ErrClosed)

	assert.Empty(t, result, "serve waits for the open connection")
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: fleet\r\n\r\n")
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusNotFound, response.StatusCode)
	assert.NoError(t, <-result, "serve does not wait for the client to hang up")
}
