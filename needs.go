package swarm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// unmetNeed returns a pool that keeps a child of the spec from starting.
func (c *core) unmetNeed(spec *spec) *pool {
	for _, name := range spec.Needs {
		if need := c.pools[name]; need != nil && !need.up {
			return need
		}
	}
	return nil
}

// blocker returns the pool that has given up and keeps p from becoming ready: p
// itself, or one that it waits for.
func (c *core) blocker(p *pool) *pool {
	for ; p != nil && c.broken > 0; p = c.unmetNeed(p.want.spec) {
		if p.broken {
			return p
		}
	}
	return nil
}

// reviewBlockers follows a change in whom p waits for, or who waits for p. That
// matters to WaitReady only while some pool has given up.
func (c *core) reviewBlockers(p *pool) {
	c.news = c.news || c.broken > 0 && len(p.needs)+len(p.dependants) > 0
}

// failStranded ends the Ops that wait for a start which a need that has given up
// will never allow. Their work goes on if the host revives it.
func (c *core) failStranded(p *pool) {
	if c.broken == 0 && !p.stranded {
		return
	}
	if stranded := !p.up && c.blocker(p) != nil; stranded != p.stranded {
		p.stranded = stranded
		for _, d := range p.dependants {
			c.touchPool(d)
		}
	}
	b := c.blocker(c.unmetNeed(p.want.spec))
	rolling := p.rollout != nil && len(p.rollout.waiters) > 0 && p.count[traitMoving] > 0
	scaling := len(p.scaling) > 0 && p.count[traitFresh] > 0
	if b == nil || len(p.blocked) == 0 || !rolling && !scaling {
		return
	}
	err := poolError(p.name, fmt.Errorf("waits for pool %q: %w", b.name, c.whyNotReady(b)))
	if rolling {
		c.endWaiters(&p.rollout.waiters, err)
	}
	if scaling {
		c.endWaiters(&p.scaling, err)
	}
}

func (c *core) checkKnown(spec *spec) error {
	for _, name := range spec.Needs {
		if need := c.pools[name]; name != spec.Name && (need == nil || need.stopping) {
			return poolError(spec.Name, fmt.Errorf("%s names an %w, %q", "Needs", ErrUnknownPool, name))
		}
	}
	return nil
}

// checkNeeds reports whether p, which is nil if it is new, can take on the spec.
func (c *core) checkNeeds(p *pool, spec *spec) error {
	if err := c.checkKnown(spec); err != nil {
		return err
	}
	if p == nil {
		p = &pool{name: spec.Name}
	}
	present := p.needs
	defer func() { p.needs = present }()
	p.needs = nil
	for _, name := range spec.Needs {
		if name == p.name {
			p.needs = append(p.needs, p)
		} else {
			p.needs = append(p.needs, c.pools[name])
		}
	}
	return checkCycles([]*pool{p})
}

func checkCycles(roots []*pool) error {
	var path []*pool
	finished := make(map[*pool]bool) // false while the pool is on the path
	var visit func(p *pool) error
	visit = func(p *pool) error {
		if done, seen := finished[p]; done {
			return nil
		} else if seen {
			cycle := slices.Concat(path[slices.Index(path, p):], []*pool{p})
			return fmt.Errorf("swarm: Needs has a cycle: %s", poolNames(cycle, " → "))
		}
		finished[p], path = false, append(path, p)
		for _, need := range p.needs {
			if err := visit(need); err != nil {
				return err
			}
		}
		finished[p], path = true, path[:len(path)-1]
		return nil
	}
	for _, p := range roots {
		if err := visit(p); err != nil {
			return err
		}
	}
	return nil
}

func poolNames(pools []*pool, separator string) string {
	names := make([]string, len(pools))
	for i, p := range pools {
		names[i] = strconv.Quote(p.name)
	}
	return strings.Join(names, separator)
}

// link adds the spec's needs to the pool's. Those of earlier specs stay until
// no slot can be on them.
func (c *core) link(p *pool, spec *spec) {
	for _, name := range spec.Needs {
		if need := c.pools[name]; !slices.Contains(p.needs, need) {
			p.needs = append(p.needs, need)
			need.dependants = append(need.dependants, p)
		}
	}
}

// relink keeps only the needs of the wanted spec, if no other spec has a child
// left or may get one.
func (c *core) relink(p *pool) {
	spec := p.want.spec
	if len(p.needs) == len(spec.Needs) || p.rollout != nil || p.good.spec != spec || !p.allOn(spec) {
		return
	}
	for _, s := range p.slots {
		for ch := range s.children {
			if ch.spec != spec {
				return
			}
		}
	}
	c.unlink(p, spec.Needs)
}

func (c *core) unlink(p *pool, keep []string) {
	p.needs = slices.DeleteFunc(p.needs, func(need *pool) bool {
		if slices.Contains(keep, need.name) {
			return false
		}
		need.dependants = slices.DeleteFunc(need.dependants, func(d *pool) bool { return d == p })
		c.touchPool(need)
		return true
	})
}
