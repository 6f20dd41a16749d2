//go:build unix

package proc

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// environment is the host's, then Env, then what describes the child, then
// protocol. The last entry for a key wins.
func (s *Start) environment(protocol ...string) []string {
	own := make([]string, 0, 5+len(s.Env)+len(protocol))
	if s.Dir != "" {
		if dir, err := filepath.Abs(s.Dir); err == nil {
			own = append(own, "PWD="+dir)
		}
	}
	own = append(append(append(own, s.Env...),
		"SWARM_POOL="+s.Child.Pool(),
		"SWARM_SLOT="+strconv.Itoa(s.Child.Slot()),
		"SWARM_INDEX="+strconv.Itoa(s.Child.Index()),
		"SWARM_GENERATION="+strconv.Itoa(s.Child.Generation())),
		protocol...)

	last := map[string]int{} // small enough to stay on the stack, unless Env is long
	for i, entry := range own {
		last[keyOf(entry)] = i
	}
	host := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		_, replaced := last[keyOf(entry)]
		return replaced || isHostProtocol(entry)
	})
	env := append(make([]string, 0, len(host)+len(last)), host...)
	for i, entry := range own {
		if last[keyOf(entry)] == i {
			env = append(env, entry)
		}
	}
	return env
}

func keyOf(entry string) string {
	key, _, _ := strings.Cut(entry, "=")
	return key
}

// isHostProtocol finds what the host's own supervisor meant for the host. Names
// such as LISTEN_ADDR are a user's, and stay.
func isHostProtocol(entry string) bool {
	switch keyOf(entry) {
	case "LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC":
		return true
	}
	return false
}

// splitForShell sets apart the entries that a shell would drop or reset.
func splitForShell(env []string) (safe, fragile []string) {
	notInName := func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	}
	for _, entry := range env {
		key, _, ok := strings.Cut(entry, "=")
		if ok && key != "" && (key[0] <= '9' || strings.ContainsFunc(key, notInName) || slices.Contains(shellOwned, key)) {
			fragile = append(fragile, entry)
		} else {
			safe = append(safe, entry)
		}
	}
	return safe, fragile
}

var shellOwned = []string{"IFS", "LINENO", "OPTIND", "PPID", "PS1", "PS2", "PS4", "RANDOM", "SECONDS"}
