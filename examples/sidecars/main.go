// Sidecars is a host that sends jobs to a pool of processes over their stdin and
// stdout, and loses none while the pool shrinks, is updated, and has a crash.
//
//	go run ./examples/sidecars
//
// It takes about 5 seconds, and exits with status 1 if a job gets no answer or a
// wrong one. The part to copy is dispatcher.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

const senders = 8

func main() {
	version := flag.String("sidecar", "", "be a sidecar of this `version` (the host starts these itself)")
	flag.Parse()
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *version != "":
		err = sidecar(*version)
	default:
		err = run()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	self, err := os.Executable()
	if err != nil {
		return err
	}
	labeled, err := proc.NewLineWriter(os.Stderr, proc.LineWriterOptions{})
	if err != nil {
		return err
	}
	d := newDispatcher(10 * time.Second)
	release := func(version string) swarm.Pool {
		return d.pool(version, proc.Command{
			Path: self, Args: []string{"-sidecar", version}, Stderr: labeled, Ready: proc.Line("is ready"),
		})
	}
	first := release("v1")
	first.Slots = 4
	s, err := swarm.New(swarm.Options{}, first)
	if err != nil {
		return err
	}
	// The swarm outlives ctx, so that an interrupt lets the jobs under way finish.
	result := make(chan error, 1)
	go func() { result <- s.Run(context.Background()) }()

	w := &workload{dispatcher: d}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"start 4", func() error { return s.WaitReady(ctx) }},
		{"scale down to 2", func() error { return s.Scale("sidecar", 2).Wait(ctx) }},
		{"update to v2", func() error { return s.Update(release("v2")).Wait(ctx) }},
		{"kill one", func() error { return killOne(ctx, s) }},
	} {
		if err = w.during(step.name, step.do); err != nil {
			break
		}
	}
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	s.Shutdown()
	err = errors.Join(err, <-result)
	fmt.Printf("the squares of 1 to %d add up to %d\n", w.sent.Load(), w.sum.Load())
	if lost := w.lost.Load(); lost > 0 {
		err = errors.Join(err, fmt.Errorf("%d jobs were lost", lost))
	}
	return err
}

// killOne kills a sidecar, and waits until its slot is ready again.
func killOne(ctx context.Context, s *swarm.Swarm) error {
	events := s.Events(ctx, swarm.Latest)
	pid := s.Status().Pools[0].Slots[0].PID
	if pid == 0 {
		return errors.New("slot 0 has no process to kill")
	}
	victim, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	if err := victim.Kill(); err != nil {
		return err
	}
	for entry, err := range events {
		if err != nil || entry.Value.Kind == swarm.KindReady {
			return err
		}
	}
	return swarm.ErrShutdown
}

// workload has the numbers from 1 upward squared.
type workload struct {
	*dispatcher
	sent, lost, sum atomic.Int64
}

// during keeps every sidecar busy while step runs, and prints the counts so far.
func (w *workload) during(name string, step func() error) error {
	var over atomic.Bool
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			for !over.Load() {
				if err := w.square(w.sent.Add(1)); err != nil {
					w.lost.Add(1)
					log.Print(err)
				}
			}
		})
	}
	time.Sleep(100 * time.Millisecond) // lets the jobs flow first
	err := step()
	over.Store(true)
	running.Wait()
	fmt.Printf("after %q: %d jobs, %d retried, %d lost\n", name, w.sent.Load(), w.retries.Load(), w.lost.Load())
	return err
}

func (w *workload) square(n int64) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	answer, err := w.do(ctx, strconv.FormatInt(n, 10))
	if err != nil {
		return err
	}
	square, err := strconv.ParseInt(answer, 10, 64)
	if err != nil || square != n*n {
		return fmt.Errorf("job %d got the answer %q", n, answer)
	}
	w.sum.Add(square)
	return nil
}
