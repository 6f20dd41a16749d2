package swarm

import (
	"errors"
	"fmt"
)

// These errors arrive wrapped; test for them with errors.Is.
var (
	// ErrUnknownPool means that no pool has the name, or that it is being removed.
	ErrUnknownPool = errors.New("unknown pool")
	// ErrSuperseded ends an Op whose aim a later call replaced.
	ErrSuperseded = errors.New("superseded")
	// ErrShutdown ends an Op or a WaitReady that a shutdown cut short.
	ErrShutdown = errors.New("shut down")
	// ErrGaveUp means that a slot has failed and will not be restarted.
	ErrGaveUp = errors.New("gave up")
	// ErrReadyTimeout is the cause when a child missed its ReadyTimeout.
	ErrReadyTimeout = errors.New("not ready in time")
	// ErrHeartbeatTimeout is the cause when a child missed its HeartbeatTimeout.
	ErrHeartbeatTimeout = errors.New("no heartbeat in time")
	// ErrAbandoned means that a child or its Serve hook did not end when it had to.
	ErrAbandoned = errors.New("abandoned")
	// ErrUnflushed means that the journal or the log had not taken all events
	// 5 s after the last child ended.
	ErrUnflushed = errors.New("events not flushed")
)

var errGoexit = errors.New("the goroutine called runtime.Goexit")

func poolError(pool string, err error) error {
	return fmt.Errorf("swarm: pool %q: %w", pool, err)
}

// ExitError is how a Runner tells that a process failed.
type ExitError struct {
	Code   int    // -1 if a signal ended it
	Signal string // such as "SIGKILL"
}

func (e *ExitError) Error() string {
	if e.Signal != "" {
		return "signal " + e.Signal
	}
	return fmt.Sprintf("exit code %d", e.Code)
}

// PanicError is the cause when a Runner or a hook panicked.
type PanicError struct {
	Value any
	Stack string
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// Unwrap returns the panic's value, if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// RolloutError ends an Op whose new children kept failing.
type RolloutError struct {
	Pool     string
	Slot     int
	Attempts int   // how often the slot failed
	Err      error // why it failed the last time
	// RolledBack is true if the pool is back on its last good spec.
	RolledBack bool
	// Rollback is why going back failed too, if it did.
	Rollback error
}

func (e *RolloutError) Error() string {
	text := fmt.Sprintf("swarm: pool %q: %s", e.Pool, e.summary())
	switch {
	case e.RolledBack:
		text += "; rolled back"
	case e.Rollback != nil:
		text += "; the rollback failed too: " + e.Rollback.Error()
	}
	return text
}

func (e *RolloutError) summary() string {
	return fmt.Sprintf("slot %d failed on attempt %d: %v", e.Slot, e.Attempts, e.Err)
}

// Unwrap returns Err.
func (e *RolloutError) Unwrap() error { return e.Err }

// CriticalError is Run's error when a critical pool gave up. It matches ErrGaveUp.
type CriticalError struct {
	Pool string
	Slot int
	// ExitCode is the last child's: 0 if it exited cleanly but unasked, and -1
	// if it failed without one.
	ExitCode int
	Signal   string
	Err      error
}

func (e *CriticalError) Error() string {
	return fmt.Sprintf("swarm: critical pool %q: slot %d gave up: %v", e.Pool, e.Slot, e.Err)
}

// Unwrap returns ErrGaveUp and Err.
func (e *CriticalError) Unwrap() []error { return []error{ErrGaveUp, e.Err} }
