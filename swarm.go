package swarm

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// flushTimeout is how long a shutdown waits for the journal and the log.
	flushTimeout = 5 * time.Second
	// By default an outbox has room for a long outage, and for the burst of
	// events when every slot starts or stops at once.
	outboxBase, outboxPerSlot = 16_384, 8
)

// Options configures a Swarm.
type Options struct {
	// Clock is the system's by default.
	Clock Clock
	// Logger is slog.Default() by default. Crashes warn, rollouts inform, and
	// routine starts and stops are debug.
	Logger *slog.Logger
	// Journal keeps the events. By default the last 10,000 are kept in memory.
	Journal Store[Event]
	// Node names this swarm in its events. It is the host name by default.
	Node string
	// Outbox is how many events may wait for the Journal, and how many for the
	// Logger. By default it is 16,384, and 8 more for each slot.
	Outbox int
}

// Swarm supervises pools of children. Nothing happens until the host calls Run,
// or Tick from a loop of its own. All methods are safe from any goroutine, a
// child's included, before the first tick and after the last.
type Swarm struct {
	clock   Clock
	inbox   inbox
	journal *journal
	log     *outbox // nil if the logger discards everything
	wakeUp  func()
	ring    func() // the timer's
	rang    atomic.Bool

	done   context.Context // ends with the last tick
	finish context.CancelFunc

	// ticking guards the driver's state, and is taken before mu.
	ticking     sync.Mutex
	spare       []input
	outboxLimit int
	autoLimit   bool
	alarmAt     instant
	stopAlarm   func() bool
	flushBy     instant

	// viewing queues the callers of Status, so that a tick waits for one at most.
	viewing sync.Mutex

	// mu guards what other goroutines read. Only Tick writes the core.
	mu      sync.Mutex
	core    *core
	calls   uint64 // that the core has seen
	watches watches
	err     error
}

// New returns a Swarm whose first tick starts the pools, or an error that names
// the pool and the field at fault.
func New(o Options, pools ...Pool) (*Swarm, error) {
	if o.Node == "" {
		name, _ := os.Hostname()
		o.Node = cmp.Or(name, "localhost")
	}
	if err := cmp.Or(checkLabel("Node", o.Node), notNegative("Outbox", o.Outbox)); err != nil {
		return nil, fmt.Errorf("swarm: Options.%w", err)
	}
	s := &Swarm{
		clock:       clockOrSystem(o.Clock),
		inbox:       inbox{wake: make(chan struct{}, 1)},
		watches:     watches{},
		outboxLimit: o.Outbox,
		autoLimit:   o.Outbox == 0,
		alarmAt:     never,
		flushBy:     never,
	}
	s.wakeUp = s.inbox.signal
	s.ring = func() { s.rang.Store(true); s.wakeUp() }

	var err error
	specs := make([]*spec, len(pools))
	for i, p := range pools {
		if specs[i], err = newSpec(p, s.clock); err != nil {
			return nil, err
		}
	}
	if s.core, err = newCore(o.Node, rand.Uint64(), s.clock.Now(), specs); err != nil {
		return nil, err
	}

	s.done, s.finish = context.WithCancel(context.Background())
	if h := cmp.Or(o.Logger, slog.Default()).Handler(); h != slog.DiscardHandler {
		s.log = &outbox{ctx: s.done, deliver: logTo(h)}
	}
	if s.journal, err = newJournal(s.done, o.Journal, s.clock, s.warnOfJournal); err != nil {
		return nil, err
	}
	s.wakeUp()
	return s, nil
}

// Run ticks the swarm until it has shut down, and calls Shutdown when ctx ends.
// It returns Err.
func (s *Swarm) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.Shutdown)()
	defer s.wakeUp() // for any other goroutine in Run
	for stopping := false; ; <-s.inbox.wake {
		if !stopping && ctx.Err() != nil { // AfterFunc may lag, and nothing more is to start
			stopping = true
			s.Shutdown()
		}
		if !s.Tick() {
			return s.Err()
		}
	}
}

// Tick does what is due, and never waits. It returns false once the swarm has
// shut down, with its children gone and its events flushed. A host with a loop
// of its own writes
//
//	for s.Tick() { <-s.Wake() }
//
// or calls Tick from a ticker, and ignores Wake.
func (s *Swarm) Tick() (running bool) {
	s.ticking.Lock()
	defer s.ticking.Unlock()
	if s.done.Err() != nil {
		return false
	}
	c := s.core

	// Take the inbox, then the time: no report is later than its step.
	inputs, calls := s.inbox.take(s.spare)
	now := s.clock.Now()

	// Decide.
	s.mu.Lock()
	c.step(now, inputs)
	if len(s.watches) > 0 {
		s.watches.wake(c, calls != s.calls)
	}
	s.calls = calls
	s.mu.Unlock()

	// Tell, then act: whoever sees an Op end can read the events that led there.
	s.publish(c.events)
	for i := range c.actions {
		s.carryOut(&c.actions[i])
	}
	c.reset()
	s.spare = reuse(inputs)

	if c.stopped {
		return !s.conclude()
	}
	s.setAlarm(c.timers.next())
	return true
}

// Wake receives when Tick has work: an input came, or a deadline fell due. An
// idle swarm sends nothing.
func (s *Swarm) Wake() <-chan struct{} { return s.inbox.wake }

// Shutdown ends every rollout, cancels all retries, and stops all children at
// once, dependants before what they need. It does not wait: Run returns, and
// Tick returns false, when the shutdown is over.
func (s *Swarm) Shutdown() { s.inbox.put(input{call: &call{verb: callShutdown}}) }

// Kill is Shutdown without grace or order: all children are killed at once. It
// also cuts short a Shutdown in progress.
func (s *Swarm) Kill() { s.inbox.put(input{call: &call{verb: callKill}}) }

// Err is nil until the swarm has shut down, and after a clean shutdown.
// Otherwise it holds a *CriticalError, ErrAbandoned or ErrUnflushed, or several.
func (s *Swarm) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *Swarm) publish(events []Event) {
	if s.autoLimit { // it never shrinks: retired slots still have events to come
		s.outboxLimit = max(s.outboxLimit, outboxBase+outboxPerSlot*s.core.slots)
	}
	s.journal.put(events, s.outboxLimit)
	if s.log != nil {
		s.log.put(events, s.outboxLimit)
	}
}

func (s *Swarm) warnOfJournal(reason, text string) {
	if s.log != nil {
		e := Event{Time: s.clock.Now(), Kind: KindWarning, Slot: -1, Reason: reason, Error: text}
		s.log.put([]Event{e}, outboxBase)
	}
}

func (s *Swarm) carryOut(a *action) {
	switch a.order {
	case orderStart:
		ctx, stop := context.WithCancel(context.Background())
		c := &a.child.handle
		c.swarm, c.state, c.stop = s, a.child, stop
		go c.run(ctx)
	case orderServe:
		ctx, drain := context.WithCancel(context.Background())
		a.child.handle.drain = drain
		go a.child.handle.serve(ctx)
	case orderDrain:
		a.child.handle.drain()
	case orderStop:
		a.child.handle.stop()
	case orderKill:
		close(a.child.handle.killedChan())
	case orderSignal:
		select {
		case a.child.handle.signalChan() <- a.signal:
		default:
		}
	case orderEnd:
		a.op.end(a.err)
	}
}

// setAlarm keeps the swarm's one timer on the earliest deadline. A coarse clock
// may ring before it shows that time, and then the timer is set again.
func (s *Swarm) setAlarm(at instant) {
	if at == s.alarmAt && !s.rang.Load() {
		return
	}
	if s.stopAlarm != nil {
		s.stopAlarm()
	}
	s.rang.Store(false)
	s.alarmAt, s.stopAlarm = at, nil
	if at == never {
		return
	}
	left := func() time.Duration { return time.Duration(at) - s.clock.Now().Sub(s.core.epoch) }
	if wait := left(); wait > 0 {
		s.stopAlarm = s.clock.AfterFunc(wait, s.ring)
		if left() > 0 { // or a fake clock has jumped meanwhile, and the timer is late
			return
		}
	}
	s.ring()
}

// conclude follows the end of the last child. It reports whether the events are
// flushed, or have had their time.
func (s *Swarm) conclude() bool {
	c := s.core
	s.flushBy = min(s.flushBy, c.now.add(flushTimeout))
	errs := []error{c.result()}
	for _, sink := range []struct {
		name   string
		outbox *outbox
	}{{"journal", s.journal.outbox}, {"log", s.log}} {
		if sink.outbox == nil || sink.outbox.flushed(s.wakeUp) {
			continue
		}
		if c.now < s.flushBy {
			s.setAlarm(s.flushBy)
			return false
		}
		err := fmt.Errorf("swarm: %w to the %s", ErrUnflushed, sink.name)
		if why := s.journal.failure.Load(); why != nil && sink.outbox == s.journal.outbox {
			err = fmt.Errorf("%w: %w", err, why)
		}
		if pending, _ := sink.outbox.counts(); pending > 0 {
			errs = append(errs, fmt.Errorf("%w (%d left)", err, pending))
		}
	}
	s.setAlarm(never)
	for _, in := range s.inbox.close() {
		if in.call != nil && in.call.op != nil {
			in.call.op.end(poolError(in.call.pool, ErrShutdown))
		}
	}
	s.mu.Lock()
	s.err = joinErrors(errs...)
	s.mu.Unlock()
	s.finish()
	s.wakeUp() // another goroutine may be waiting to tick
	return true
}
