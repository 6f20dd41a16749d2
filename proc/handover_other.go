//go:build !linux

package proc

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/internal/transfer"
)

// On these systems a program inherits nothing, and hands nothing over.
type (
	host       struct{ Sockets newSockets }
	newSockets struct{}
)

func (*host) inherit() error { return nil }

func (*host) Trial() bool { return false }

func (*host) link() transfer.Host[*swarm.Child, swarm.Runner] { return nil }

func (newSockets) Listen(open func(network, address string) (net.Listener, error), network, address string) (net.Listener, error) {
	return open(network, address)
}

func (newSockets) ListenPacket(network, address string) (net.PacketConn, error) {
	return net.ListenPacket(network, address)
}

func (*host) exec(context.Context, *Successor) error {
	return fmt.Errorf("it needs Linux: %w", errors.ErrUnsupported)
}

func (*running) enroll() {}

func (*running) withdraw() {}

func mayHandOver() bool { return false }

func onTrial() bool { return false }
