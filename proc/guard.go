package proc

import (
	"runtime/debug"

	"github.com/swarm/swarm"
)

// guard turns a panic in the host's code into an error, with its stack.
func guard(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &swarm.PanicError{Value: value, Stack: string(debug.Stack())}
		}
	}()
	return f()
}
