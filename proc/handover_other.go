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
type handover struct{}

func (*handover) inherit() error { return nil }

func (*handover) Trial() bool { return false }

func (*handover) link() transfer.Host[*swarm.Child, swarm.Runner] { return nil }

func (*handover) listen(open func(network, address string) (net.Listener, error), network, address string) (net.Listener, error) {
	return open(network, address)
}

func (*handover) listenPacket(network, address string) (net.PacketConn, error) {
	return net.ListenPacket(network, address)
}

func (*handover) exec(context.Context, *Successor) error {
	return fmt.Errorf("it needs Linux: %w", errors.ErrUnsupported)
}

func (*running) enroll() {}

func (*running) withdraw() {}

func beginHelper(func()) (end func()) { return func() {} }

func mayHandOver() bool { return false }

func onTrial() bool { return false }
