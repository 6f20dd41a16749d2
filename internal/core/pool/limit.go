package pool

import (
	"cmp"
	"container/list"
	"maps"
	"math"
	"slices"

	"github.com/swarm/swarm/internal/core/step"
)

// limit is the pools on demand that share a swarm.Limit. Those that sleep cost it nothing.
type limit struct {
	name    string
	sizes   map[int]int // how many of its pools give each number for Limit.Pools
	queue   list.List   // of the *demand that are queued, by their turn
	running []*demand   // that are awake or retiring
}

// joinLimit moves the pool to that limit, or with the zero Limit out of any.
func (d *demand) joinLimit(to step.Limit) {
	limits := d.pool.set.limits
	if to == d.share {
		return
	}
	if l := d.limit; l != nil {
		l.unlist(d)
		l.sizes[d.share.Pools]--
		maps.DeleteFunc(l.sizes, func(_, pools int) bool { return pools == 0 })
		if len(l.sizes) == 0 {
			delete(limits, l.name)
		}
		for other := range l.queued {
			if !other.pool.Ending() {
				other.pool.Touch() // which has the limit reviewed
				break
			}
		}
	}
	d.limit, d.share = nil, to
	if to.Name != "" {
		d.limit = cmp.Or(limits[to.Name], &limit{name: to.Name, sizes: map[int]int{}})
		limits[to.Name] = d.limit
		d.limit.sizes[to.Pools]++
		d.limit.list(d)
	}
}

// list enters a pool by its phase, and unlist takes it out. Both may be called on nil.
func (l *limit) list(d *demand) {
	switch {
	case l == nil:
	case d.phase == awake || d.phase == retiring:
		l.running = append(l.running, d)
	case d.phase == queued:
		d.inQueue = l.queue.PushBack(d)
		for before := d.inQueue.Prev(); before != nil && before.Value.(*demand).turn > d.turn; before = d.inQueue.Prev() {
			l.queue.MoveBefore(d.inQueue, before)
		}
	}
}

func (l *limit) unlist(d *demand) {
	switch {
	case l == nil:
	case d.phase == awake || d.phase == retiring:
		l.running = slices.DeleteFunc(l.running, func(other *demand) bool { return other == d })
	case d.phase == queued:
		l.queue.Remove(d.inQueue)
	}
}

func (l *limit) queued(yield func(*demand) bool) {
	for e := l.queue.Front(); e != nil && yield(e.Value.(*demand)); {
		e = e.Next()
	}
}

// review wakes the queued pools in turn while there is room, and has as many others
// make way as still wait.
func (l *limit) review() {
	size := math.MaxInt
	for n := range l.sizes {
		size = min(size, n)
	}
	var waiting []*demand
	for d := range l.queued {
		if d.use() == step.UseWaiting && d.canWake() {
			waiting = append(waiting, d)
		}
		if len(waiting) == size { // more could not run if all the others made way
			break
		}
	}
	lacking := len(l.running) + len(waiting) - size
	var staying []*demand
	if lacking > 0 {
		staying = slices.DeleteFunc(slices.Clone(l.running), func(d *demand) bool { return d.phase == retiring || d.pool.Ending() })
		lacking -= len(l.running) - len(staying)
	}
	for i := 0; i < len(waiting) && len(l.running) < size; i++ {
		waiting[i].wake()
	}
	if lacking > 0 {
		staying = slices.DeleteFunc(staying, func(d *demand) bool { return !d.mayMakeWay() })
		slices.SortFunc(staying, byClaim)
		for _, d := range staying[:min(lacking, len(staying))] {
			d.retire(stopMakeRoom)
		}
	}
}

// mayMakeWay is false while the pool's first child starts for callers, so each turn serves
// those who waited for it.
func (d *demand) mayMakeWay() bool {
	slots := d.pool.wantedSlots()
	starting := !slices.ContainsFunc(slots, func(s *slot) bool { return s.child.serving() }) &&
		slices.ContainsFunc(slots, func(s *slot) bool { return s.child.inService() || s.dirty })
	return d.mayRetire() && (d.use() != step.UseWaiting || !starting)
}

// byClaim puts first the pool that has been idle for longest and, among busy ones, the one
// that has been awake for longest.
func byClaim(a, b *demand) int {
	idleSince := func(d *demand) step.Instant {
		if d.use() != step.UseNone {
			return step.Never
		}
		return d.idleSince
	}
	return cmp.Or(cmp.Compare(idleSince(a), idleSince(b)), cmp.Compare(a.turn, b.turn))
}
