package pool

import (
	"cmp"
	"slices"

	"github.com/swarm/swarm/internal/core/step"
)

// limit is the pools on demand that share a swarm.Limit.
type limit struct {
	name    string
	members []*demand // as their pools were added
}

// joinLimit moves the pool to the limit of that name, or out of any.
func (d *demand) joinLimit(name string) {
	limits := d.pool.set.limits
	if l := d.limit; l != nil && l.name != name {
		d.limit, l.members = nil, slices.DeleteFunc(l.members, func(other *demand) bool { return other == d })
		for _, other := range l.members {
			if other.phase == queued {
				other.pool.Touch()
			}
		}
		if len(l.members) == 0 {
			delete(limits, l.name)
		}
	}
	if d.limit == nil && name != "" {
		l := cmp.Or(limits[name], &limit{name: name})
		i, _ := slices.BinarySearchFunc(l.members, d, func(a, b *demand) int { return bySerial(a.pool, b.pool) })
		d.limit, limits[name], l.members = l, l, slices.Insert(l.members, i, d)
	}
}

// review wakes the queued pools in turn while there is room, and has as many others
// make way as still wait.
func (l *limit) review() {
	var waiting, running []*demand
	room, ending := len(l.members), 0
	for _, d := range l.members {
		room = min(room, d.pool.want().Limit.Pools)
		switch {
		case d.phase == queued && d.use() == step.UseWaiting && d.canWake():
			waiting = append(waiting, d)
		case d.phase == retiring || d.phase == awake && d.pool.Ending():
			ending++
		case d.phase == awake:
			running = append(running, d)
		}
	}
	room -= len(running) + ending
	slices.SortFunc(waiting, func(a, b *demand) int { return cmp.Compare(a.turn, b.turn) })
	for ; room > 0 && len(waiting) > 0; room, waiting = room-1, waiting[1:] {
		waiting[0].wake()
	}
	if lacking := len(waiting) - room - ending; lacking > 0 {
		running = slices.DeleteFunc(running, func(d *demand) bool { return !d.mayMakeWay() })
		slices.SortFunc(running, byClaim)
		for _, d := range running[:min(lacking, len(running))] {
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
