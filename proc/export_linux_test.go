package proc

import (
	"errors"
	"runtime"
)

// ArmsBeforeExec reports whether children start by a script of system calls.
func ArmsBeforeExec() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_, err := forkArmed(&launch{path: "\x00"}, lifeline{}) // refused before any fork
	return !errors.Is(err, errNoScript)
}
