package swarm

import "sync"

// inbox collects calls and reports until the next tick.
type inbox struct {
	wake chan struct{} // holds one token

	mu      sync.Mutex
	inputs  []input
	latest  map[gauge]int // where in inputs each gauge's reading stands
	calls   uint64        // accepted so far
	closing bool          // calls that return an Op are refused
	closed  bool          // everything is refused
}

// gauge is a kind of report of which only the newest matters.
type gauge struct {
	child  *child
	report report
}

// put reports whether the input was accepted.
func (b *inbox) put(in input) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	if in.call != nil {
		if b.closing && in.call.op != nil {
			return false
		}
		b.closing = b.closing || in.call.op == nil
		b.calls++
	}
	b.add(in)
	return true
}

// putLatest overwrites the child's unread report of the same kind, so that a
// chatty child cannot make the inbox grow.
func (b *inbox) putLatest(in input) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	key := gauge{in.child, in.report}
	if i, ok := b.latest[key]; ok {
		if in.report == reportExtend {
			in.number = max(in.number, b.inputs[i].number)
		}
		b.inputs[i] = in
		return
	}
	if b.latest == nil {
		b.latest = make(map[gauge]int)
	}
	b.latest[key] = len(b.inputs)
	b.add(in)
}

func (b *inbox) add(in input) {
	b.inputs = push(b.inputs, in)
	if len(b.inputs) == 1 {
		b.signal()
	}
}

func (b *inbox) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// take returns the inputs, and the count of calls up to them. The inbox fills
// spare next.
func (b *inbox) take(spare []input) ([]input, uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-b.wake:
	default:
	}
	inputs := b.inputs
	b.inputs = spare
	if len(b.latest) > 8 { // clearing a map costs as much as its largest size
		b.latest = nil
	}
	clear(b.latest)
	return inputs, b.calls
}

func (b *inbox) callCount() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.calls
}

// close refuses all later inputs, and returns those that were not taken.
func (b *inbox) close() []input {
	b.mu.Lock()
	defer b.mu.Unlock()
	inputs := b.inputs
	b.closed, b.inputs, b.latest = true, nil, nil
	return inputs
}
