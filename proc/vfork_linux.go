//go:build amd64 || arm64

package proc

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// syscall.ForkExec lets a child do only a fixed list of things before its exec,
// and that list lacks three:
//
//   - Arming the lifeline. If the host does that once the fork returns, a host
//     that is killed in between leaves whatever the child has forked by then.
//   - Not copying the host's descriptors, which makes each start of a large fleet
//     slower than the one before.
//   - Setting LISTEN_PID without a shell.
//
// So the host writes a script of system calls, and a few lines of assembly run
// it in the child. No Go code runs there, and nothing of the runtime's is used.

// step is one system call. The assembly relies on this layout.
type step struct {
	trap   uintptr
	args   [4]uintptr
	result int
}

// vfork clones the calling thread, and returns the pid or a negative errno once
// the child has left the shared memory. The kernel writes the pid to *pid before
// the child runs. The child makes the calls from *steps on, and exits with 127 at
// the first that fails; the last must not return.
//
// The signals in *mask are blocked meanwhile, and stay so in the child. Go code
// must not do that: it can be preempted, and syscall.Setuid waits, with the world
// stopped, until every thread has taken a signal.
func vfork(flags uintptr, pid *int32, steps *step, mask *uint64) int

type script struct {
	steps []step
	held  []unsafe.Pointer // what the steps point to, kept alive and off the stack, which may move
	text  []byte           // the strings that they point to
	lists []*byte          // and the lists of those strings
	owner struct{ kind, pid int32 }
}

// A script is most of what a start allocates, and a heap keeps the size that a
// burst of starts gave it.
var scripts = sync.Pool{New: func() any { return new(script) }}

func (s *script) release() {
	clear(s.held)
	clear(s.text)
	clear(s.lists)
	s.steps, s.held, s.text, s.lists = s.steps[:0], s.held[:0], s.text[:0], s.lists[:0]
	scripts.Put(s)
}

// cStrings returns the texts as the kernel takes them, with a nil at the end.
func (s *script) cStrings(texts ...string) ([]*byte, error) {
	start := len(s.lists)
	s.lists = append(s.lists, make([]*byte, len(texts)+1)...)
	list := slices.Clip(s.lists[start:])
	for i, text := range texts {
		if hasNUL(text) {
			return nil, unix.EINVAL
		}
		s.text = append(append(s.text, text...), 0) // if this moves, list keeps the old array alive
		list[i] = &s.text[len(s.text)-len(text)-1]
	}
	return list, nil
}

func (s *script) add(trap uintptr, args ...uintptr) {
	s.steps = append(s.steps, step{trap: trap})
	copy(s.steps[len(s.steps)-1].args[:], args)
}

func hold[T any](s *script, p *T) uintptr {
	s.held = append(s.held, unsafe.Pointer(p))
	return uintptr(unsafe.Pointer(p))
}

// run starts the child with all signals blocked. Until the child unshares it, it
// has the host's own descriptor table.
func (s *script) run() (pid int, err error) {
	const flags = unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_FILES | unix.CLONE_PARENT_SETTID
	pid = vfork(flags|uintptr(unix.SIGCHLD), &s.owner.pid, &s.steps[0], new(^uint64(0)))
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	for _, step := range s.steps {
		if step.result < 0 {
			for _, err = unix.Wait4(pid, nil, 0, nil); errors.Is(err, unix.EINTR); {
				_, err = unix.Wait4(pid, nil, 0, nil)
			}
			return 0, syscall.Errno(-step.result)
		}
	}
	return pid, nil
}

const lastFD = ^uintptr(0) >> 32

var scriptsWork atomic.Pointer[error] // what checkScripts has found out

// checkScripts returns errNoScript before Linux 5.9, and under sandboxes and
// emulators that lack close_range or do not share a child's memory. Any other
// error is a shortage, which says nothing of the system.
func checkScripts() error {
	if known := scriptsWork.Load(); known != nil {
		return *known
	}
	s := new(script)
	s.add(unix.SYS_CLOSE_RANGE, 0, lastFD, unix.CLOSE_RANGE_UNSHARE)
	s.add(unix.SYS_CLOSE, 0) // fails, which ends the child
	pid, err := s.run()
	if err == nil {
		_, _ = unix.Wait4(pid, nil, 0, nil) // its failure went unseen
	}
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.ENOMEM):
		return err
	case errors.Is(err, unix.EBADF):
		err = nil
	default:
		err = errNoScript
	}
	scriptsWork.Store(new(err))
	return err
}

// forkArmed starts a child whose lifeline is armed before its program runs. It
// returns errNoScript where that cannot be done.
func forkArmed(l *launch, line lifeline) (pid int, err error) {
	if portableOnly.Load() || l.listenPID && !procShowsSelf() {
		return 0, errNoScript
	}
	if err := checkScripts(); err != nil {
		return 0, err
	}
	s := scripts.Get().(*script)
	defer s.release()

	const ownerIsGroup = 2 // F_OWNER_PGRP
	s.owner.kind = ownerIsGroup
	s.add(unix.SYS_SETPGID, 0, 0)
	// What was sent to the host's group until now is pending, and ignoring drops it.
	// Ctrl-Z would else suspend the child for good, and the host that waits for it.
	s.setActions(ignoreAction)
	for _, fd := range line {
		s.add(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, hold(s, &s.owner))
	}
	if err := s.placeFiles(l); err != nil {
		return 0, err
	}
	if limit := childFileLimit(); limit != nil {
		s.add(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, hold(s, limit), 0)
	}
	if u := l.user; u != nil {
		s.add(unix.SYS_SETGROUPS, uintptr(len(u.Groups)), hold(s, unsafe.SliceData(u.Groups)))
		s.add(unix.SYS_SETGID, uintptr(u.GID))
		s.add(unix.SYS_SETUID, uintptr(u.UID))
	}
	// This reaches a leader that moves to another group. A change of user clears it.
	s.add(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(l.hostDeathSignal))
	s.resetSignals()
	if err := s.exec(l); err != nil {
		return 0, err
	}
	return s.run()
}

// placeFiles leaves the child with its own files and no others. Only the part of
// the table up to the highest of them is copied, which park keeps small.
func (s *script) placeFiles(l *launch) error {
	count := len(l.files)
	sources, end := slices.Clone(l.files), uintptr(0)
	for i, fd := range sources {
		if fd == closedFile {
			continue
		}
		if fd < uintptr(count) { // it could be overwritten before its turn
			moved, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, count)
			if err != nil {
				return err
			}
			l.owned, sources[i] = append(l.owned, moved), uintptr(moved)
		}
		end = max(end, sources[i]+1)
	}
	s.add(unix.SYS_CLOSE_RANGE, end, lastFD, unix.CLOSE_RANGE_UNSHARE)
	for i, fd := range sources {
		if fd == closedFile {
			s.add(unix.SYS_CLOSE_RANGE, uintptr(i), uintptr(i), 0)
		} else {
			s.add(unix.SYS_DUP3, fd, uintptr(i), 0)
		}
	}
	s.add(unix.SYS_CLOSE_RANGE, uintptr(count), lastFD, 0)
	return nil
}

const (
	defaultAction, ignoreAction = 0, 1 // SIG_DFL, SIG_IGN
	signalSetSize               = maxSignal / 8
)

func (s *script) setActions(handler uint64) {
	action := hold(s, &[4]uint64{handler})
	for sig := syscall.Signal(1); sig <= maxSignal; sig++ {
		if sig != unix.SIGKILL && sig != unix.SIGSTOP {
			s.add(unix.SYS_RT_SIGACTION, uintptr(sig), action, 0, signalSetSize)
		}
	}
}

// resetSignals lets signals in only once each has its default action: the host's
// handlers must never run in the child, and what the host ignores, it does not.
func (s *script) resetSignals() {
	s.setActions(defaultAction)
	s.add(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, hold(s, new(uint64)), 0, signalSetSize)
}

func (s *script) exec(l *launch) error {
	const listenPID = "LISTEN_PID="
	env := l.env
	if l.listenPID {
		env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, listenPID) })
	}
	names, err1 := s.cStrings(l.path, l.dir, "/proc/self")
	argv, err2 := s.cStrings(l.argv...)
	envp, err3 := s.cStrings(env...)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return err
	}
	if l.listenPID {
		// The link's target is the pid in decimal, and the zeros after it end the entry.
		const room = 16
		entry := append([]byte(listenPID), make([]byte, room)...)
		s.add(unix.SYS_READLINKAT, 0, hold(s, names[2]), hold(s, &entry[len(listenPID)]), room-1)
		envp = slices.Insert(envp, 0, &entry[0])
	}
	if l.dir != "" {
		s.add(unix.SYS_CHDIR, hold(s, names[1]))
	}
	s.add(unix.SYS_EXECVE, hold(s, names[0]), hold(s, &argv[0]), hold(s, &envp[0]))
	return nil
}

// procShowsSelf is false without /proc, or with that of another pid namespace.
func procShowsSelf() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
}
