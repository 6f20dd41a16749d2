package main

import (
	"context"
	"errors"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/sqlstore"
)

// host supervises a worker that keeps crashing, so that there is a story to tell.
func host(ctx context.Context, journal *sqlstore.Store[swarm.Event], node string, lifetime, keep time.Duration) error {
	worker := func(ctx context.Context) error {
		select {
		case <-time.After(lifetime):
			return errors.New("worn out")
		case <-ctx.Done():
			return nil
		}
	}
	// As a child, a trim that fails is tried again after a backoff.
	trimmer := func(ctx context.Context) error {
		for {
			if _, err := journal.TrimOlderThan(ctx, keep); err != nil {
				return err
			}
			select {
			case <-time.After(time.Minute):
			case <-ctx.Done():
				return nil
			}
		}
	}
	pools := []swarm.Pool{{Name: "worker", Runner: swarm.Func(worker)}}
	if keep != 0 {
		pools = append(pools, swarm.Pool{Name: "trimmer", Runner: swarm.Func(trimmer)})
	}
	s, err := swarm.New(swarm.Options{Journal: journal, Node: node}, pools...)
	if err != nil {
		return err
	}
	return s.Run(ctx)
}
