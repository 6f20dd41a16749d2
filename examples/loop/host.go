package main

import (
	"context"
	"time"

	"github.com/swarm/swarm"
)

const (
	messagesPerWorker = 10
	maxWorkers        = 4
)

type host struct {
	swarm     *swarm.Swarm
	deliver   func(message int) error
	queue     chan int
	delivered chan int

	// These belong to the goroutine that calls run, so they need no lock.
	backlog int
	workers int
}

// newHost returns a host with a backlog of messages, numbered from 0.
func newHost(o swarm.Options, messages int, deliver func(message int) error) (*host, error) {
	h := &host{
		deliver:   deliver,
		queue:     make(chan int, messages),
		delivered: make(chan int),
		backlog:   messages,
		workers:   1,
	}
	for message := range messages {
		h.queue <- message
	}
	var err error
	h.swarm, err = swarm.New(o, swarm.Pool{Name: "mail", Slots: h.workers, Runner: swarm.Func(h.work)})
	return h, err
}

// run returns when the backlog is empty or ctx has ended, and the workers are
// gone. Tick never waits, so it can share a loop with the host's own business.
func (h *host) run(ctx context.Context) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	interrupted := ctx.Done()
	for h.swarm.Tick() {
		select {
		case <-h.swarm.Wake():
		case <-h.delivered:
			h.backlog--
		case <-ticker.C:
			h.resize()
		case <-interrupted:
			interrupted = nil
			h.swarm.Shutdown() // the loop goes on until the shutdown is over
		}
	}
	return h.swarm.Err()
}

// resize does not wait for Scale's Op: only a later tick of this goroutine can
// end it.
func (h *host) resize() {
	switch want := min((h.backlog+messagesPerWorker-1)/messagesPerWorker, maxWorkers); {
	case want == 0:
		h.swarm.Shutdown()
	case want != h.workers:
		h.workers = want
		h.swarm.Scale("mail", want)
	}
}

// work is one child. It finishes the message in hand before it stops.
func (h *host) work(ctx context.Context) error {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case message := <-h.queue:
			if err := h.deliver(message); err != nil {
				h.queue <- message // there is room for all of them
				return err
			}
			h.delivered <- message
		}
	}
	return nil
}
