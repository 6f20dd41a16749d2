// Loop is a host that has a loop of its own, and ticks the swarm from it.
//
//	go run ./examples/loop
//
// It delivers a backlog of messages with a pool of goroutines, and fits the pool
// to the backlog once a second. A worker whose delivery fails crashes, and comes
// back after a delay. host_test.go takes the same host through an hour's outage
// on a fake clock.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/swarm/swarm"
)

const messages = 40

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var tries atomic.Int64
	deliver := func(int) error {
		time.Sleep(200 * time.Millisecond)
		if tries.Add(1)%15 == 0 {
			return errors.New("the mail server hung up")
		}
		return nil
	}
	h, err := newHost(swarm.Options{}, messages, deliver)
	if err != nil {
		return err
	}
	err = h.run(ctx)
	fmt.Printf("delivered %d of %d messages\n", messages-h.backlog, messages)
	return err
}
