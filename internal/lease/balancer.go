package lease

// balancer finds the child that has the least load, in constant time. Among those that
// tie it takes turns.
type balancer[C any] struct {
	queues []queue[C] // by load
	fewest int        // no queue before this one has an entry
	size   int
}

// queue is a doubly linked list.
type queue[C any] struct{ first, last *entry[C] }

func (b *balancer[C]) add(e *entry[C]) {
	for e.load >= len(b.queues) {
		b.queues = append(b.queues, queue[C]{})
	}
	q := &b.queues[e.load]
	if e.in, e.before, e.after = b, q.last, nil; q.last == nil {
		q.first = e
	} else {
		q.last.after = e
	}
	if q.last = e; b.size == 0 || e.load < b.fewest {
		b.fewest = e.load
	}
	b.size++
}

func (b *balancer[C]) remove(e *entry[C]) {
	q := &b.queues[e.load]
	if e.before == nil {
		q.first = e.after
	} else {
		e.before.after = e.after
	}
	if e.after == nil {
		q.last = e.before
	} else {
		e.after.before = e.before
	}
	e.in, e.before, e.after = nil, nil, nil
	b.size--
}

// least returns nil if the balancer is empty.
func (b *balancer[C]) least() *entry[C] {
	if b.size == 0 {
		return nil
	}
	for b.queues[b.fewest].first == nil {
		b.fewest++
	}
	return b.queues[b.fewest].first
}

func (e *entry[C]) addLoad(by int) {
	b := e.in
	if b != nil {
		b.remove(e)
	}
	e.load += by
	if b != nil {
		b.add(e)
	}
}

func (e *entry[C]) moveTo(b *balancer[C]) {
	if e.in != nil {
		e.in.remove(e)
	}
	if b != nil {
		b.add(e)
	}
}
