//go:build unix

package proc

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// isShortage reports whether the host has run out of descriptors, memory or processes.
func isShortage(err error) bool {
	if _, lookup := errors.AsType[*net.DNSError](err); lookup { // a resolver that cannot open its files finds no such host
		var null *os.File
		if null, err = os.Open(os.DevNull); err == nil {
			null.Close()
		}
	}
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
