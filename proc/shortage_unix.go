//go:build unix

package proc

import (
	"errors"
	"net"
	"syscall"
)

// isShortage reports whether the host has run out of descriptors, memory or processes.
func isShortage(err error) bool {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS:
		return true
	case syscall.EAGAIN:
		_, dialed := errors.AsType[*net.OpError](err) // then the child's listen queue is full
		return !dialed
	default:
		return false
	}
}
