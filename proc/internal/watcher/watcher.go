//go:build unix

// Package watcher keeps one shell running that outlives the host, and then ends
// the host's trees. It finds tagged processes by itself. Whatever else it is to
// end or remove, the host tells it through a pipe, whose closing is its cue.
package watcher

import (
	_ "embed"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/swarm/swarm/proc/internal/fdio"
	"github.com/swarm/swarm/proc/internal/fork"
)

//go:embed watcher.sh
var script string

// Name is the watcher's name in the list of processes.
const Name = "swarm-watcher"

const (
	shellPath = "/bin/sh"
	// patience is how long the shell may leave its pipe full before it is replaced.
	patience = 5 * time.Second
	// restartPause keeps a shell that cannot run from taking a core.
	restartPause, maxRestartPause = 10 * time.Millisecond, time.Minute
)

// Watcher is the host's handle on the shell. Its methods are safe from any
// goroutine, and do nothing on nil.
type Watcher struct {
	tagPrefix string
	stop      chan struct{}
	done      chan struct{}

	mu      sync.Mutex
	pid     int      // 0 while no shell runs
	pipe    *os.File // likewise nil
	entries map[Entry]string
	serial  int
}

// Entry is something that the watcher has been told of. The zero Entry is nothing.
type Entry string

// Start starts a watcher for the tags that begin with tagPrefix. It returns nil
// on a system that has no shell to run.
func Start(tagPrefix string) (*Watcher, error) { return start(tagPrefix, map[Entry]string{}, 0) }

func start(tagPrefix string, entries map[Entry]string, serial int) (*Watcher, error) {
	w := &Watcher{tagPrefix: tagPrefix, stop: make(chan struct{}), done: make(chan struct{}), entries: entries, serial: serial}
	started := make(chan error)
	go w.keep(started)
	err := <-started
	switch {
	case err == nil:
		return w, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, unix.ENOEXEC):
		return nil, nil
	default:
		return nil, err
	}
}

// keep replaces a shell that something has killed. It holds its thread, since
// the signal for a parent's death comes when the forking thread ends.
func (w *Watcher) keep(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(w.done)
	pid, alive, err := w.spawn()
	if started <- err; err != nil {
		return
	}
	for pause := restartPause; ; pause = min(2*pause, maxRestartPause) {
		if err == nil {
			began := time.Now()
			w.await(pid, alive)
			if time.Since(began) > time.Second {
				pause = restartPause
			}
		}
		select {
		case <-w.stop:
			return
		case <-time.After(pause):
		}
		pid, alive, err = w.spawn()
	}
}

// spawn returns a pipe that ends when the shell does.
func (w *Watcher) spawn() (pid int, alive *os.File, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.stop:
		return 0, nil, os.ErrClosed
	default:
	}
	input, pipe, err := fdio.Pipe()
	if err != nil {
		return 0, nil, err
	}
	var files fdio.Table
	defer files.Close()
	files.Own(input)
	files.FDs = append(files.FDs, uintptr(input))
	_ = unix.SetNonblock(pipe, true) // cannot fail on a pipe; it lets writes have a deadline
	toShell := os.NewFile(uintptr(pipe), "watcher")
	// What fits goes in before the shell starts, in case the host dies just then.
	var backlog []byte
	for entry, value := range w.entries {
		backlog = append(backlog, string(entry)+" "+value+"\n"...)
	}
	written, _ := unix.Write(pipe, backlog)
	alive, held, err := os.Pipe()
	if err == nil {
		defer held.Close()
		err = errors.Join(files.AddNull(), files.AddNull(), files.AddFile(held))
	}
	if err == nil {
		pid, err = syscall.ForkExec(shellPath, []string{"sh", "-c", `eval "$script"`, Name, strconv.Itoa(os.Getpid()), w.tagPrefix},
			&syscall.ProcAttr{
				Dir: "/", Files: files.FDs, Sys: attributes(),
				Env: []string{"script=" + script, "LC_ALL=C", strings.TrimSuffix("PATH=/usr/bin:/bin:"+os.Getenv("PATH"), ":")},
			})
	}
	if err != nil {
		toShell.Close()
		alive.Close()
		return 0, nil, err
	}
	markIfInner(pid)
	w.pid, w.pipe = pid, toShell
	w.tell(string(backlog[max(written, 0):]))
	return pid, alive, nil
}

// await reaps the shell only after its pid is forgotten, so no kill goes astray.
func (w *Watcher) await(pid int, alive *os.File) {
	_, _ = alive.Read(make([]byte, 1)) // nothing is ever written
	alive.Close()
	w.mu.Lock()
	w.pipe.Close()
	w.pid, w.pipe = 0, nil
	w.mu.Unlock()
	reap(pid)
}

func reap(pid int) {
	_, _, _ = fork.Wait(pid, 0) // fails only if something else in the host has reaped it
}

// tell sends lines. A shell that does not take it is killed, and the next one
// is told everything anew.
func (w *Watcher) tell(lines string) {
	if w.pid == 0 {
		return
	}
	_ = w.pipe.SetWriteDeadline(time.Now().Add(patience)) // without it, the write just waits
	if _, err := w.pipe.WriteString(lines); errors.Is(err, os.ErrDeadlineExceeded) {
		w.kill()
	}
}

func (w *Watcher) kill() {
	if w.pid != 0 {
		_ = unix.Kill(w.pid, unix.SIGKILL) // it may have just died
		w.pid = 0
	}
}

// AddGroup has a process group signaled.
func (w *Watcher) AddGroup(group int, sig syscall.Signal) Entry {
	return w.add("group", strconv.Itoa(int(sig))+" "+strconv.Itoa(group))
}

// AddCgroups has the cgroups in a folder signaled, and then removed along with it.
func (w *Watcher) AddCgroups(folder string) Entry { return w.add("cgroup", folder) }

// AddFolder has the folder of a child's socket removed.
func (w *Watcher) AddFolder(folder string) Entry { return w.add("folder", folder) }

func (w *Watcher) add(kind, value string) Entry {
	if w == nil || value == "" || strings.Contains(value, "\n") {
		return ""
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.serial++
	entry := Entry(kind + strconv.Itoa(w.serial))
	w.entries[entry] = value
	w.tell(string(entry) + " " + value + "\n")
	return entry
}

// Remove takes an entry back.
func (w *Watcher) Remove(entry Entry) {
	if w == nil || entry == "" {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.entries, entry)
	w.tell(string(entry) + "\n")
}

// Stop ends the shell, which then ends nothing.
func (w *Watcher) Stop() {
	if w == nil {
		return
	}
	w.mu.Lock()
	close(w.stop)
	w.kill()
	w.mu.Unlock()
	<-w.done
}
