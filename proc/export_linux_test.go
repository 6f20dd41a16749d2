package proc

import "errors"

// ArmsBeforeExec reports whether children start by a script of system calls.
func ArmsBeforeExec() bool {
	_, err := forkArmed(&launch{path: "\x00"}, lifeline{}) // refused before any fork
	return !errors.Is(err, errNoScript)
}
