package proc

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"
)

const defaultProbeTimeout = 5 * time.Second

// readinessPause is a small part of the time that the child has had so far, so that a quick program is
// noticed at once and a slow one is seldom asked.
func readinessPause(elapsed time.Duration) time.Duration {
	return min(max(elapsed/25, 8*time.Millisecond), 250*time.Millisecond)
}

// finding is what one try of a probe has shown.
type finding uint8

const (
	probeFailed finding = iota
	probePassed
	probeNotMade // the host lacks what that takes, which is not held against the child
)

// prober tries one child's probes, on a goroutine of its own.
type prober struct {
	*running
	last    finding
	failure string // what the child's status was last set to
}

// probe returns when ctx ends or nothing is left to probe. The host's code may
// end its goroutine instead, which is a crash of the child.
func (p *prober) probe(ctx context.Context) {
	cause := errGoexit
	defer func() {
		if cause != nil {
			p.Child.Died(fmt.Errorf("probe: %w", cause))
		}
	}()
	cause = guard(func() error {
		timeout := cmp.Or(p.ProbeTimeout, defaultProbeTimeout)
		if probe, ok := p.Ready.(Probe); ok {
			p.awaitReady(ctx, probe, timeout)
		}
		if p.Heartbeat != nil {
			p.beat(ctx, min(timeout, p.Child.HeartbeatTimeout()/2))
		}
		return nil
	})
}

func (p *prober) awaitReady(ctx context.Context, probe Probe, timeout time.Duration) {
	clock := p.Child.Clock()
	for began := clock.Now(); p.try(ctx, "readiness", probe, timeout) != probePassed; {
		if p.last == probeNotMade {
			p.Child.Extend(timeout + time.Second)
		}
		if !p.sleep(ctx, readinessPause(clock.Now().Sub(began))) {
			return
		}
	}
	p.health.reportReady()
}

func (p *prober) beat(ctx context.Context, timeout time.Duration) {
	if !p.health.awaitReady(ctx) {
		return
	}
	clock, interval := p.Child.Clock(), p.Child.HeartbeatTimeout()/3
	for pause := interval; p.sleep(ctx, pause); {
		began := clock.Now()
		if p.try(ctx, "heartbeat", p.Heartbeat, timeout) != probeFailed {
			p.health.beat()
		}
		pause = max(0, interval-clock.Now().Sub(began))
	}
}

// try makes one attempt, and keeps the child's status in step with the result.
func (p *prober) try(ctx context.Context, purpose string, probe Probe, timeout time.Duration) finding {
	err := probe.try(ctx, p.running, timeout)
	if ctx.Err() != nil {
		return probeFailed
	}
	found, failure := probePassed, ""
	if err != nil {
		found, failure = probeFailed, purpose+" probe: "+err.Error()
	}
	if isShortage(err) {
		if found = probeNotMade; p.last != probeNotMade {
			p.Child.Warn(fmt.Errorf("the host cannot make the %s probe, so the child is not judged for now: %w", purpose, err))
		}
	}
	p.last = found
	if failure != p.failure {
		p.failure = failure
		p.Child.SetStatus(failure)
	}
	return found
}

// sleep reports false if ctx ends first.
func (p *prober) sleep(ctx context.Context, d time.Duration) bool {
	due := make(chan struct{})
	stop := p.Child.Clock().AfterFunc(d, func() { close(due) })
	defer stop()
	select {
	case <-due:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// checkNobodyAnswers tries the probe for readiness before the child has started.
// If that succeeds, the probe could not tell whether the child is ready.
func (r *running) checkNobodyAnswers(ctx context.Context) error {
	probe, dials := r.Ready.(dialer)
	if !dials || !onLoopback(probe.address()) ||
		slices.ContainsFunc(r.Listeners, func(l net.Listener) bool { return reaches(probe, l.Addr()) }) {
		return nil
	}
	if probe.try(ctx, r, cmp.Or(r.ProbeTimeout, defaultProbeTimeout)) != nil {
		return nil
	}
	return fmt.Errorf("field Ready: something answers at %s before the child has started: "+
		"end it, set StopFirst if it is the old child, give each child its own port, or allow it with AnyServer", probe.address())
}
