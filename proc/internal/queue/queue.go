// Package queue decides when each start may run, and on which thread.
package queue

import (
	"container/list"
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc/internal/backend"
)

const (
	maxWidth = 4
	// leastDelay is the shortest wait that is worth reporting.
	leastDelay = 10 * time.Millisecond
)

// Queue runs starts on a few threads, since each blocks its thread and a
// thousand at once would leave a thousand. Lanes take turns. A start that is stuck
// no longer counts against the queue's width, so it holds up only its own lane.
//
// The threads stay until Close, since Linux sends the signal for a parent's death
// when the forking thread ends.
type Queue struct {
	width      int // how many starts run at once, in all and in each lane
	stuckAfter time.Duration

	mu      sync.Mutex
	lanes   map[backend.Lane]*lane
	turns   list.List // the lanes that have a waiter and room for it
	running int       // the starts that are not stuck
	idle    []*Thread
}

type lane struct {
	key     backend.Lane
	waiters list.List
	running int
	turn    *list.Element // in Queue.turns, or nil
	delays  *time.Timer   // runs while there are waiters
	period  time.Duration // of delays
}

// waiter is one call of Do.
type waiter struct {
	job     func(*Thread) error
	done    chan struct{}
	err     error // set before done closes
	delayed func(time.Duration)
	since   time.Time // the wait until then has been reported

	lane   *lane
	place  *list.Element // nil once it has left the lane's list
	thread *Thread       // while it runs
}

// Thread is a thread that runs starts.
type Thread struct {
	jobs  chan *waiter
	timer *time.Timer
	began time.Time // guarded by the queue; zero unless it runs a start that counts against the width

	mu      sync.Mutex
	onAbort func()
}

// New returns a queue that has no thread yet. A start that has run for stuckAfter is
// taken to wait for a disk, and not for a core.
func New(stuckAfter time.Duration) *Queue {
	return &Queue{width: min(maxWidth, runtime.GOMAXPROCS(0)), stuckAfter: stuckAfter, lanes: map[backend.Lane]*lane{}}
}

// Close frees the threads. No process that they started may be left.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.idle {
		close(t.jobs)
	}
}

// Do runs job when its turn has come, unless ctx ends first.
func (q *Queue) Do(ctx context.Context, turn *backend.Turn, job func(*Thread) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &waiter{job: job, done: make(chan struct{}), delayed: turn.Delayed, since: time.Now()}
	q.enter(w, turn)
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return q.giveUp(w, ctx.Err())
	}
}

func (q *Queue) enter(w *waiter, turn *backend.Turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[turn.Lane]
	if l == nil {
		l = &lane{key: turn.Lane, period: max(turn.Interval, leastDelay)}
		q.lanes[l.key] = l
	}
	w.lane, w.place = l, l.waiters.PushBack(w)
	q.update(l)
	if l.waiters.Len() > 0 && l.delays == nil {
		l.delays = time.AfterFunc(l.period, func() { q.reportDelays(l) })
	}
}

// giveUp takes a waiter out of its lane. If it runs already, giveUp waits for it,
// and aborts it once it is stuck.
func (q *Queue) giveUp(w *waiter, cause error) error {
	q.mu.Lock()
	if w.place != nil {
		defer q.mu.Unlock()
		w.lane.waiters.Remove(w.place)
		q.update(w.lane)
		return cause
	}
	q.mu.Unlock()
	for {
		select {
		case <-w.done:
			return w.err
		case <-time.After(q.stuckAfter):
			q.mu.Lock()
			w.thread.abort()
			q.mu.Unlock()
		}
	}
}

// update follows each change of a lane, and starts whatever can now run.
func (q *Queue) update(l *lane) {
	q.file(l)
	q.dispatch()
}

func (q *Queue) dispatch() {
	for q.running < q.width && q.turns.Len() > 0 {
		next := q.turns.Remove(q.turns.Front()).(*lane)
		w := next.waiters.Remove(next.waiters.Front()).(*waiter)
		next.turn, w.place, w.thread = nil, nil, q.thread()
		next.running++
		q.running++
		w.thread.began = time.Now()
		w.thread.timer.Reset(q.stuckAfter)
		w.thread.jobs <- w
		q.file(next)
	}
}

// file puts a lane where its state says.
func (q *Queue) file(l *lane) {
	waiting := l.waiters.Len() > 0
	if due := waiting && l.running < q.width; due && l.turn == nil {
		l.turn = q.turns.PushBack(l)
	} else if !due && l.turn != nil {
		q.turns.Remove(l.turn)
		l.turn = nil
	}
	if !waiting && l.delays != nil {
		l.delays.Stop()
		l.delays = nil
	}
	if !waiting && l.running == 0 {
		delete(q.lanes, l.key)
	}
}

func (q *Queue) reportDelays(l *lane) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for place := l.waiters.Front(); place != nil; place = place.Next() {
		place.Value.(*waiter).reportDelay()
	}
	if l.delays != nil {
		l.delays.Reset(l.period)
	}
}

func (w *waiter) reportDelay() {
	if waited := time.Since(w.since); waited >= leastDelay && w.delayed != nil {
		w.since = w.since.Add(waited)
		w.delayed(waited)
	}
}

func (q *Queue) thread() *Thread {
	if last := len(q.idle) - 1; last >= 0 {
		t := q.idle[last]
		q.idle = q.idle[:last]
		return t
	}
	t := &Thread{jobs: make(chan *waiter, 1)}
	t.timer = time.AfterFunc(q.stuckAfter, func() { q.onStuck(t) })
	go q.serve(t)
	return t
}

func (q *Queue) onStuck(t *Thread) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !t.began.IsZero() && time.Since(t.began) >= q.stuckAfter {
		t.began = time.Time{}
		q.running--
		q.dispatch()
	}
}

func (q *Queue) onDone(t *Thread, w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.timer.Stop(); !t.began.IsZero() {
		t.began = time.Time{}
		q.running--
	}
	q.idle, w.thread = append(q.idle, t), nil
	w.lane.running--
	q.update(w.lane)
}

// serve hands its thread back to the runtime rather than ending it: the host
// may once have started a process with Pdeathsig from that same thread.
func (q *Queue) serve(t *Thread) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for w := range t.jobs {
		w.reportDelay()
		w.err = t.guard(w.job)
		q.onDone(t, w)
		close(w.done)
	}
}

// guard catches a panic in the host's code, such as a listener's SyscallConn.
func (t *Thread) guard(job func(*Thread) error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &swarm.PanicError{Value: value, Stack: string(debug.Stack())}
		}
	}()
	return job(t)
}

func (t *Thread) abort() {
	if t == nil { // the start has just ended
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.onAbort != nil {
		t.onAbort()
	}
}

// OnAbort sets the function that cuts the running start short, if that is stuck and its
// context has ended. The start must set nil before it returns.
func (t *Thread) OnAbort(abort func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onAbort = abort
}
