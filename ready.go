package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// WaitReady waits until every slot of the named pools, or of all pools, is
// ready or has finished. Calls made before it are taken into account. If ctx
// ends first, the error wraps the context's, and says who is not ready and why.
//
// It fails at once when waiting cannot help: with ErrUnknownPool, ErrShutdown,
// or ErrGaveUp for a slot of those pools or of one that they wait for.
func (s *Swarm) WaitReady(ctx context.Context, pools ...string) error {
	calls := s.inbox.callCount()
	for {
		expired := ctx.Err()
		s.mu.Lock()
		current := s.calls >= calls || s.core.stopping
		var final bool
		var err error
		if current || expired != nil {
			final, err = s.core.readiness(pools, expired != nil)
		}
		if s.news == nil {
			s.news = make(chan struct{})
		}
		news := s.news
		s.mu.Unlock()

		switch {
		case current && final:
			return err
		case expired != nil && !current:
			return fmt.Errorf("swarm: not ready: no tick has taken up the latest calls: %w", expired)
		case expired != nil:
			return fmt.Errorf("swarm: not ready: %w: %w", expired, err)
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
}

func (s *Swarm) condition() (ready, stopping bool, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.core.ready(), s.core.stopping, s.core.failure
}

func (c *core) ready() bool { return c.unready == 0 && !c.stopping }

// readiness answers WaitReady. If the answer is not final, the error says why,
// but only on request.
func (c *core) readiness(names []string, explain bool) (final bool, err error) {
	if c.stopping {
		return true, joinErrors(fmt.Errorf("swarm: not ready: %w", ErrShutdown), c.failure)
	}
	var pools []*pool
	for _, name := range names {
		p := c.pools[name]
		if p == nil || p.stopping {
			return true, poolError(name, ErrUnknownPool)
		}
		pools = append(pools, p)
	}
	lags := func(p *pool) bool { return !p.ready && !p.stopping }
	if len(names) == 0 {
		if c.broken == 0 && !explain { // the usual case, at each change in each pool
			return !slices.ContainsFunc(c.order, lags), nil
		}
		pools = slices.Clone(c.order)
	}
	pools = slices.DeleteFunc(pools, func(p *pool) bool { return !lags(p) })
	for _, p := range pools {
		if b := c.blocker(p); b != nil {
			return true, poolError(b.name, c.whyNotReady(b))
		}
	}
	if len(pools) == 0 || !explain {
		return len(pools) == 0, nil
	}
	var reasons []error
	for _, p := range pools {
		reasons = append(reasons, fmt.Errorf("pool %q: %w", p.name, c.whyNotReady(p)))
	}
	return false, errors.Join(reasons...)
}

// whyNotReady tells of the slot that has given up, or else the first that lags.
func (c *core) whyNotReady(p *pool) error {
	i := slices.IndexFunc(p.slots[:p.size], func(s *slot) bool {
		return s.rest == Failed || !s.traits[traitSatisfied] && p.count[traitFailed] == 0
	})
	switch {
	case p.stopping:
		return errors.New("it is stopping or has stopped")
	case i < 0:
		return errors.New("it is being restarted after a crash")
	}
	s := p.slots[i]
	var why error
	switch state, need := s.state(), c.unmetNeed(s.nextRelease().spec); {
	case state == Failed:
		why = ErrGaveUp
	case state == InBackoff:
		why = errors.New("is in backoff")
	case state == Ready:
		why = errors.New("is running its task")
	case state == Waiting && p.paused:
		why = errors.New("is paused")
	case state == Waiting && need != nil:
		why = fmt.Errorf("is waiting for pool %q", need.name)
	case s.cur != nil && s.cur.note != "":
		why = fmt.Errorf("is %s (%s)", state, s.cur.note)
	default:
		why = fmt.Errorf("is %s", state)
	}
	if s.lastErr != nil {
		why = fmt.Errorf("%w; last exit: %w", why, s.lastErr)
	}
	return fmt.Errorf("%d of %d slots ready; slot %d %w", p.count[traitSatisfied], p.size, s.n, why)
}
