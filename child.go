package swarm

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const signalBuffer = 16

// Child is a runner's link to the swarm: through it the runner learns which
// child it is, reports on it, and gets its orders. The methods never block and
// are safe from any goroutine. Reports that come after the child has ended are
// ignored.
type Child struct {
	swarm *Swarm
	state *child // the core's; only its fixed fields may be read here

	stop        context.CancelFunc
	drain       context.CancelFunc // used by Tick alone
	ready, died atomic.Bool

	mu      sync.Mutex
	killed  chan struct{} // the channels are made on first use: most children need neither
	signals chan os.Signal
	value   any
}

// Pool is the name of the child's pool.
func (c *Child) Pool() string { return c.state.spec.Name }

// Slot is the number of the child's slot, from 0.
func (c *Child) Slot() int { return c.state.slot.n }

// Index is the smallest number that no other live child of the pool had when
// this one started. A child and its replacement share a slot but never an
// index, so derive ports and file names from it.
func (c *Child) Index() int { return c.state.index }

// Generation is the pool's generation that the child belongs to, from 1.
func (c *Child) Generation() int { return c.state.generation }

// Version is the Version of the child's spec.
func (c *Child) Version() string { return c.state.spec.Version }

// HeartbeatTimeout is the pool's; 0 means that no heartbeats are expected.
func (c *Child) HeartbeatTimeout() time.Duration { return c.state.spec.HeartbeatTimeout }

// MaxMemory is the pool's; 0 means that no reports of memory are expected.
func (c *Child) MaxMemory() int64 { return c.state.spec.MaxMemory }

// Clock is the swarm's clock.
func (c *Child) Clock() Clock { return c.swarm.clock }

// Ready reports that the child can do its work. Only the first call counts.
func (c *Child) Ready() {
	if !c.ready.Swap(true) {
		c.report(input{report: reportReady})
	}
}

// Heartbeat reports that the child is alive and well.
func (c *Child) Heartbeat() { c.measure(input{report: reportHeartbeat}) }

// SetPID reports the child's process id, for status and events.
func (c *Child) SetPID(pid int) { c.report(input{report: reportPID, number: int64(pid)}) }

// SetMemory reports the memory that the child uses now.
func (c *Child) SetMemory(bytes int64) { c.measure(input{report: reportMemory, number: bytes}) }

// SetStatus reports what the child is doing. The text shows in Status, and in
// the cause if the child then misses its ReadyTimeout or HeartbeatTimeout.
func (c *Child) SetStatus(text string) {
	c.measure(input{report: reportStatus, text: clip(text, maxText)})
}

// Extend gives a child that is starting or stopping at least d more to finish.
func (c *Child) Extend(d time.Duration) { c.measure(input{report: reportExtend, number: int64(d)}) }

// Died reports that the child is dead or unfit while Run still has to clean up.
// The child stops being ready at once, its context ends, and StopTimeout
// starts. Unless it was already asked to stop, the cause, or else Run's error,
// decides whether it crashed. Only the first call counts.
func (c *Child) Died(cause error) {
	if !c.died.Swap(true) {
		c.report(input{report: reportDied, cause: describe(cause)})
	}
}

// Warn reports trouble that does not end the child, as an event.
func (c *Child) Warn(err error) {
	if err != nil {
		c.report(input{report: reportWarning, cause: describe(err)})
	}
}

// Killed is closed when the child must end at once; its context has ended by
// then. A child that runs 5 s longer is abandoned.
func (c *Child) Killed() <-chan struct{} { return c.killedChan() }

// Signals carries what [Swarm.Signal] relays. It holds 16 unread signals, and
// drops any more.
func (c *Child) Signals() <-chan os.Signal { return c.signalChan() }

// SetValue attaches something of the host's to the child, such as the pipes
// that a runner opened and the pool's Serve hook will use.
func (c *Child) SetValue(v any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value = v
}

// Value returns what SetValue attached, or nil.
func (c *Child) Value() any {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value
}

func (c *Child) killedChan() chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.killed == nil {
		c.killed = make(chan struct{})
	}
	return c.killed
}

func (c *Child) signalChan() chan os.Signal {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.signals == nil {
		c.signals = make(chan os.Signal, signalBuffer)
	}
	return c.signals
}

func (c *Child) report(in input) {
	in.child = c.state
	c.swarm.inbox.put(in)
}

func (c *Child) measure(in input) {
	in.child = c.state
	c.swarm.inbox.putLatest(in)
}

// run is the child's goroutine.
func (c *Child) run(ctx context.Context) {
	guard(func() error { return c.state.spec.Runner.Run(ctx, c) }, func(err error) {
		why := outcome(ctx, err)
		c.stop()
		c.report(input{report: reportExit, cause: why})
	})
}

// serve is the goroutine of the child's Serve hook.
func (c *Child) serve(ctx context.Context) {
	guard(func() error { return c.state.spec.Serve(ctx, c) }, func(err error) {
		c.report(input{report: reportServed, cause: outcome(ctx, err)})
	})
}

// outcome describes err, unless it only says that ctx has ended.
func outcome(ctx context.Context, err error) *cause {
	why := describe(err)
	if why != nil && why.canceled && ctx.Err() != nil {
		return nil
	}
	return why
}
