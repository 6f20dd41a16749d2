package proc

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
)

// maxSocketName is systemd's limit.
const maxSocketName = 255

// sockets lists what the child inherits, in the order of its descriptors.
func (c *Command) sockets() ([]syscall.Conn, error) {
	sockets, err := appendSockets(nil, "Listeners", c.Listeners)
	if err != nil {
		return nil, err
	}
	return appendSockets(sockets, "PacketConns", c.PacketConns)
}

func appendSockets[S any](to []syscall.Conn, field string, sockets []S) ([]syscall.Conn, error) {
	for i, socket := range sockets {
		conn, ok := any(socket).(syscall.Conn)
		if !ok || isNilPointer(conn) {
			return nil, fmt.Errorf("field %s[%d] (%T) has no descriptor to pass: use the socket as package net returned it", field, i, socket)
		}
		to = append(to, conn)
	}
	return to, nil
}

func (c *Command) checkSockets() error {
	sockets, err := c.sockets()
	if err != nil {
		return err
	}
	if n := len(c.SocketNames); n > 0 && n != len(sockets) {
		return fmt.Errorf("field SocketNames has %d names for %d sockets", n, len(sockets))
	}
	refused := func(r rune) bool { return r < ' ' || r > '~' || r == ':' }
	for i, name := range c.SocketNames {
		if name == "" || len(name) > maxSocketName || strings.ContainsFunc(name, refused) {
			return fmt.Errorf("field SocketNames[%d] must be 1 to %d printable ASCII characters, with no colon", i, maxSocketName)
		}
	}
	return nil
}

// checkProbesAvoid refuses a probe that goes to a listener which children share.
func (c *Command) checkProbesAvoid(shared []net.Listener) error {
	for _, l := range shared {
		const why = "a listener that children share, where another child or the kernel's queue would answer"
		if reaches(c.Ready, l.Addr()) {
			return fmt.Errorf("field Ready probes %v, %s: use Notify, Line, or a port of the child's own", l.Addr(), why)
		}
		if reaches(c.Heartbeat, l.Addr()) {
			return fmt.Errorf("field Heartbeat probes %v, %s: use WATCHDOG=1, or a port of the child's own", l.Addr(), why)
		}
	}
	return nil
}

// reaches reports whether r is known to connect to the listener at addr. It
// resolves no names, so a name that is not localhost only matches a listener on
// every address.
func reaches(r Readiness, addr net.Addr) bool {
	probe, dials := r.(interface{ address() string })
	listener, isTCP := addr.(*net.TCPAddr)
	if !dials || !isTCP {
		return false
	}
	host, service, _ := net.SplitHostPort(probe.address())
	if port, err := parsePort(service); err != nil || port != listener.Port {
		return false
	}
	bound := listener.AddrPort().Addr().Unmap()
	ip, err := netip.ParseAddr(host)
	if host == "" || strings.EqualFold(host, "localhost") || ip.IsUnspecified() {
		return bound.IsUnspecified() || bound.IsLoopback()
	}
	return bound.IsUnspecified() || err == nil && ip.Unmap() == bound
}
