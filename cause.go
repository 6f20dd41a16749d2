package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Events and status are kept and sent, so the text in them is bounded.
const (
	maxText  = 4 << 10
	maxStack = 16 << 10
)

// cause is an error whose facts were read off the loop. An error's methods are
// the host's code, so the core handles errors only in this form.
type cause struct {
	err    error
	text   string
	stack  string
	code   int
	signal string

	canceled bool // it says no more than that a context was cancelled
	ofHook   bool // it came from Serve
}

// cleanExit stands in where a clean exit has to be told as a failure.
var cleanExit = &cause{text: "exited cleanly, unasked"}

func (c *cause) Error() string { return c.text }

func (c *cause) Unwrap() error { return c.err }

func describe(err error) *cause {
	if err == nil {
		return nil
	}
	c := &cause{err: err, code: -1}
	c.read()
	return c
}

func (c *cause) read() {
	defer func() {
		if recover() != nil { // such as a nil pointer in an error value, which fmt copes with
			c.text = clip(fmt.Sprint(c.err), maxText)
		}
	}()
	c.text, c.canceled = clip(c.err.Error(), maxText), onlyCanceled(c.err)
	if e, ok := errors.AsType[*PanicError](c.err); ok {
		c.stack, c.canceled = clip(e.Stack, maxStack), false
	} else if e, ok := errors.AsType[*ExitError](c.err); ok {
		c.code, c.signal = e.Code, clip(e.Signal, maxLabel)
	}
}

func onlyCanceled(err error) bool {
	if inner := errors.Unwrap(err); inner != nil {
		return onlyCanceled(inner)
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !onlyCanceled(err) })
	}
	return errors.Is(err, context.Canceled)
}

// then tells of c and of the exit that followed it.
func (c *cause) then(exit *cause) *cause {
	return &cause{
		err: errors.Join(c, exit), text: clip(c.text+"; then "+exit.text, maxText),
		stack: cmp.Or(c.stack, exit.stack), code: exit.code, signal: exit.signal,
	}
}

// ownCause is describe for an error that holds none of the host's code.
func ownCause(err error) *cause { return &cause{err: err, text: err.Error(), code: -1} }

// clip returns valid UTF-8 of about limit bytes at most.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
