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
		var lagging *pool
		var err error
		if current || expired != nil {
			lagging, err = s.core.readiness(pools, expired != nil)
		}
		if current && lagging == nil {
			s.mu.Unlock()
			return err
		}
		news := s.watches.on(lagging)
		s.mu.Unlock()

		switch {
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

// watches holds the channels that are closed for WaitReady to look again. Each
// caller watches one pool that lags, and all are woken only when some may have to
// fail. The nil pool stands for calls that no tick has taken up.
type watches map[*pool]chan struct{}

func (w watches) on(p *pool) <-chan struct{} {
	if w[p] == nil {
		w[p] = make(chan struct{})
	}
	return w[p]
}

// wake follows a step of the core.
func (w watches) wake(c *core, tookCalls bool) {
	end := func(p *pool) {
		if news := w[p]; news != nil {
			close(news)
			delete(w, p)
		}
	}
	if tookCalls {
		end(nil)
	}
	for _, p := range c.readied {
		end(p)
	}
	if c.news {
		for p := range w {
			end(p)
		}
	}
}

func (s *Swarm) condition() (ready, stopping bool, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.core.ready(), s.core.stopping, s.core.failure
}

func (c *core) ready() bool { return c.unready == 0 && !c.stopping }

// readiness answers WaitReady. The answer is final unless it has a pool to wait
// for: the last that lags, since pools tend to become ready in order. The error
// then says why each lags, but only on request.
func (c *core) readiness(names []string, explain bool) (lagging *pool, err error) {
	if c.stopping {
		return nil, joinErrors(fmt.Errorf("swarm: not ready: %w", ErrShutdown), c.failure)
	}
	pools := c.order
	if len(names) > 0 {
		pools = make([]*pool, len(names))
	}
	for i, name := range names {
		if pools[i] = c.pools[name]; pools[i] == nil || pools[i].stopping {
			return nil, poolError(name, ErrUnknownPool)
		}
	}
	var reasons []error
	for _, p := range pools {
		if p.ready || p.stopping {
			continue
		}
		if b := c.blocker(p); b != nil {
			return nil, poolError(b.name, c.whyNotReady(b))
		}
		if lagging = p; explain {
			reasons = append(reasons, fmt.Errorf("pool %q: %w", p.name, c.whyNotReady(p)))
		}
	}
	return lagging, errors.Join(reasons...)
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
