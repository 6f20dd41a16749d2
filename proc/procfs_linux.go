package proc

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// readStat reads /proc/PID/stat. It reports false for a process that is gone.
func readStat(pid int) (processInfo, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return processInfo{}, false
	}
	defer unix.Close(fd)
	var buffer [1024]byte
	n, _ := unix.Read(fd, buffer[:])
	return parseStat(pid, buffer[:max(n, 0)])
}

func parseStat(pid int, stat []byte) (processInfo, bool) {
	// These count from the field after the name, which may hold any character.
	const state, parent, group, threads, residentPages = 0, 1, 2, 17, 21
	var fields [residentPages + 1][]byte
	rest := bytes.TrimSpace(stat[bytes.LastIndexByte(stat, ')')+1:])
	for i := range fields {
		if fields[i], rest, _ = bytes.Cut(rest, []byte(" ")); len(fields[i]) == 0 {
			return processInfo{}, false
		}
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(string(fields[i]))
		return n
	}
	return processInfo{
		pid: pid, parent: number(parent), group: number(group),
		memory: int64(number(residentPages)) * int64(os.Getpagesize()),
		// A process whose first thread alone has ended shows as a zombie too.
		dead: (fields[state][0] == 'Z' || fields[state][0] == 'X') && number(threads) <= 1,
	}, true
}

func listPIDs() ([]int, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	pids := make([]int, 0, len(names))
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func listProcesses(ctx context.Context) ([]processInfo, error) {
	if portableOnly.Load() {
		return listWithPS(ctx)
	}
	pids, err := listPIDs()
	list := make([]processInfo, 0, len(pids))
	for _, pid := range pids {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if info, ok := readStat(pid); ok {
			list = append(list, info)
		}
	}
	return list, err
}

// census is a scan for the members of groups. All who ask while the last scan
// runs share the next, so a thousand lingering groups do not cost a thousand.
type census struct {
	members map[int][]int // by group; only those asked for
	done    chan struct{}
}

var censuses struct {
	sync.Mutex
	next    *census
	running sync.Mutex
}

func groupMembers(group int) []int {
	censuses.Lock()
	c, first := censuses.next, censuses.next == nil
	if first {
		c = &census{members: map[int][]int{}, done: make(chan struct{})}
		censuses.next = c
	}
	c.members[group] = nil
	censuses.Unlock()
	if first {
		c.take()
	}
	<-c.done
	return c.members[group]
}

func (c *census) take() {
	defer close(c.done)
	censuses.running.Lock()
	defer censuses.running.Unlock()
	censuses.Lock()
	censuses.next = nil
	censuses.Unlock()
	pids, _ := listPIDs() // with no /proc no member is seen, and the group counts as alive
	for _, pid := range pids {
		group, err := unix.Getpgid(pid)
		if members, asked := c.members[group]; asked && err == nil {
			c.members[group] = append(members, pid)
		}
	}
}

// zombieGrace is the time that a group gets to empty before /proc is consulted.
const zombieGrace = 50 * time.Millisecond

// onlyZombies reports whether a group that still takes signals holds only
// zombies that nobody reaps, as under a container's PID 1 that is no init.
func (p *process) onlyZombies(error) bool {
	if time.Since(p.exitedAt) < zombieGrace || p.isLivingMember(p.witness) {
		return false
	}
	// A member may fork and exit during a scan; then the next scan differs.
	members := groupMembers(p.pid)
	for _, pid := range members {
		info, ok := readStat(pid)
		if !ok || info.group != p.pid {
			return false
		}
		if !info.dead {
			p.witness = pid
			return false
		}
	}
	return len(members) > 0 && slices.Equal(members, groupMembers(p.pid))
}

func (p *process) isLivingMember(pid int) bool {
	info, ok := readStat(pid)
	return ok && info.group == p.pid && !info.dead
}
