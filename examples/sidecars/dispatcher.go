package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

// attempts keeps a job that crashes every sidecar from doing so for ever.
const attempts = 3

// dispatcher hands jobs to whichever sidecar is ready and idle. A job is one
// line on the sidecar's stdin, and its answer is one line on its stdout.
type dispatcher struct {
	timeout time.Duration // for one answer
	jobs    chan job
	retries atomic.Int64
}

type job struct {
	line   string
	result chan<- result
}

type result struct {
	line string
	err  error
}

// pipes lead to one sidecar.
type pipes struct {
	stdin  io.Writer
	stdout *bufio.Reader
}

func newDispatcher(timeout time.Duration) *dispatcher {
	return &dispatcher{timeout: timeout, jobs: make(chan job)}
}

// pool describes sidecars that run the command and take d's jobs.
func (d *dispatcher) pool(version string, command proc.Command) swarm.Pool {
	command.Prepare = connect
	return swarm.Pool{Name: "sidecar", Version: version, Runner: command, Serve: d.feed}
}

// do returns a job's answer; ctx bounds the wait for a sidecar. If the sidecar
// dies, the job goes to another, so a job must be safe to run twice.
func (d *dispatcher) do(ctx context.Context, line string) (string, error) {
	if strings.Contains(line, "\n") {
		return "", fmt.Errorf("job %q is more than one line", line)
	}
	results := make(chan result)
	for attempt := 1; ; attempt++ {
		select {
		case d.jobs <- job{line, results}:
		case <-ctx.Done():
			return "", fmt.Errorf("job %q found no sidecar: %w", line, ctx.Err())
		}
		r := <-results
		if r.err == nil {
			return r.line, nil
		}
		if attempt == attempts {
			return "", fmt.Errorf("job %q failed %d times: %w", line, attempts, r.err)
		}
		d.retries.Add(1)
	}
}

// connect runs before each start, and leaves the sidecar's pipes for feed.
func connect(_ context.Context, s *proc.Start) error {
	stdin, err := s.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := s.StdoutPipe()
	if err != nil {
		return err
	}
	s.Child.SetValue(pipes{stdin, bufio.NewReader(stdout)})
	return nil
}

// feed runs while a sidecar is ready. The swarm ends ctx and waits for feed
// before it stops the sidecar, so the job in hand is always finished first.
func (d *dispatcher) feed(ctx context.Context, c *swarm.Child) error {
	p := c.Value().(pipes)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case j := <-d.jobs:
			// The swarm ends a sidecar that is reported dead, and that frees a stuck exchange.
			stuck := time.AfterFunc(d.timeout, func() { c.Died(errStuck) })
			answer, err := p.exchange(j.line)
			inTime := stuck.Stop()
			j.result <- result{answer, err}
			if err != nil || !inTime {
				return err
			}
		}
	}
	return nil
}

var errStuck = errors.New("no answer in time")

func (p pipes) exchange(line string) (string, error) {
	if _, err := fmt.Fprintln(p.stdin, line); err != nil {
		return "", fmt.Errorf("send the job: %w", err)
	}
	answer, err := p.stdout.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("read the answer: %w", err)
	}
	return strings.TrimSuffix(answer, "\n"), nil
}
