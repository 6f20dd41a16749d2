//go:build unix

package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// closedFile stands in launch.files for a descriptor that stays closed.
const closedFile = ^uintptr(0)

// launch is what one fork needs.
type launch struct {
	program         string // as the host named it, for errors
	path, dir       string
	argv, env       []string
	user            *User
	hostDeathSignal syscall.Signal
	listenPID       bool // LISTEN_PID is to be the child's pid

	files []uintptr // the child's descriptors, from 0
	owned []int     // closed after the fork
	null  uintptr   // the null device plus one, once it is open
}

func (l *launch) setProgram(s *Start, path string, args []string) error {
	l.program, l.path, l.dir, l.user = path, path, s.Dir, s.User
	l.argv = append([]string{path}, args...)
	l.hostDeathSignal = unix.SIGKILL
	if strings.Contains(path, "/") {
		return nil
	}
	var err error
	l.path, err = exec.LookPath(path)
	return err
}

// explain finds the cause of a failed fork. The system has one error number for
// a missing folder, a missing program and a missing interpreter, and another for
// a folder and a program that are forbidden.
func (l *launch) explain(err error) error {
	if l.dir != "" {
		if info, statErr := os.Stat(l.dir); statErr != nil {
			return fmt.Errorf("field Dir: %w", statErr)
		} else if !info.IsDir() {
			return fmt.Errorf("field Dir: %s: %w", l.dir, unix.ENOTDIR)
		} else if _, statErr := os.Stat(l.dir + "/."); errors.Is(statErr, fs.ErrPermission) {
			return fmt.Errorf("field Dir: %s: %w", l.dir, unix.EACCES)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		if _, statErr := os.Stat(l.pathFromHost()); statErr == nil {
			return fmt.Errorf("start %s: its interpreter or loader is missing: %w", l.program, err)
		}
	}
	if errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("start %s: the limit on processes is reached: %w", l.program, err)
	}
	if l.user != nil && l.dir != "" && errors.Is(err, unix.EACCES) {
		// The host cannot try the folder in that user's place.
		return fmt.Errorf("start %s as user %d: the program or Dir %s: %w", l.program, l.user.UID, l.dir, err)
	}
	if l.user != nil {
		return fmt.Errorf("start %s as user %d: %w", l.program, l.user.UID, err)
	}
	return fmt.Errorf("start %s: %w", l.program, err)
}

func (l *launch) pathFromHost() string {
	if l.dir == "" || filepath.IsAbs(l.path) {
		return l.path
	}
	return l.dir + "/" + l.path
}

const (
	shellPath = "/bin/sh"
	envPath   = "/usr/bin/env"
)

// throughShell starts the program through a shell that sets LISTEN_PID and then
// becomes the program, since ForkExec cannot. Everything travels as an argument
// of the shell's script, never as its text.
func (l *launch) throughShell() error {
	// The shell would turn these faults into an exit status.
	if _, err := exec.LookPath(l.pathFromHost()); err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno
		}
		return l.explain(err)
	}
	program := l.path
	if !filepath.IsAbs(program) {
		program = "./" + program // never an option
	}
	argv := []string{"sh", "-c", `export LISTEN_PID=$$; exec "$@"`, "sh"}
	var fragile []string
	if l.env, fragile = splitForShell(l.env); len(fragile) > 0 {
		if strings.Contains(program, "=") {
			return fmt.Errorf("start %s: a path with = cannot be given both sockets and variables that a shell drops", l.program)
		}
		argv = append(append(argv, envPath, "--"), fragile...)
	}
	l.argv = append(append(argv, program), l.argv[1:]...)
	l.path = shellPath
	l.program += " through " + shellPath + ", which passing sockets needs"
	return nil
}

func (l *launch) addOwned(fd int) {
	l.owned = append(l.owned, fd)
	l.files = append(l.files, uintptr(fd))
}

func (l *launch) addNull() error {
	if l.null == 0 {
		fd, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: os.DevNull, Err: err}
		}
		l.owned, l.null = append(l.owned, fd), uintptr(fd)+1
	}
	l.files = append(l.files, l.null-1)
	return nil
}

// addCopy passes a copy of the descriptor, so the host may close its own at any
// time. It leaves the mode alone, which the host and all children share.
func (l *launch) addCopy(c syscall.Conn) error {
	conn, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	if closed := conn.Control(func(original uintptr) { fd, err = duplicate(original) }); closed != nil {
		return closed
	}
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	l.addOwned(fd)
	return nil
}

// addFile passes f in blocking mode, as programs expect, unless it is a
// listener: the host's Accept would then block a thread and outlast Close.
func (l *launch) addFile(f *os.File) error {
	if f == nil {
		l.files = append(l.files, closedFile)
		return nil
	}
	if err := l.addCopy(f); err != nil {
		return err
	}
	if listens, _ := unix.GetsockoptInt(l.owned[len(l.owned)-1], unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 0 {
		f.Fd() // undoes a non-blocking mode that Go itself has set
	}
	return nil
}

func (l *launch) closeFiles() {
	for _, fd := range l.owned {
		unix.Close(fd)
	}
}
