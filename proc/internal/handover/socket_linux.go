package handover

import (
	"errors"
	"net"
	"os"
	"reflect"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/swarm/swarm/proc/internal/fdio"
)

// Socket is one of the host's own.
type Socket struct {
	Key      string // what the host asked for
	Addr     Addr   // what it got
	FD       int    // 0 in a trial
	Blocking bool   `json:",omitempty"`
}

// Addr is a [net.Addr].
type Addr struct{ Net, Text string }

// AddrOf returns a as JSON can hold it.
func AddrOf(a net.Addr) Addr { return Addr{a.Network(), a.String()} }

// Network is Net.
func (a Addr) Network() string { return a.Net }

func (a Addr) String() string { return a.Text }

// typed returns the address in the type that package net has for it. All are numeric.
func (a Addr) typed() net.Addr {
	var addr net.Addr
	var err error
	switch a.Net {
	case "tcp":
		addr, err = net.ResolveTCPAddr(a.Net, a.Text)
	case "udp":
		addr, err = net.ResolveUDPAddr(a.Net, a.Text)
	default:
		addr, err = net.ResolveUnixAddr(a.Net, a.Text)
	}
	if err != nil {
		return a
	}
	return addr
}

// describe leaves FD out. It reports false for a socket that is closed.
func describe(key string, addr Addr, socket syscall.Conn) (s Socket, open bool) {
	fd, err := fdio.Descriptor(socket)
	return Socket{Key: key, Addr: addr, Blocking: err == nil && blocks(fd)}, err == nil
}

func blocks(fd int) bool {
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0) // if it is not open, using it says so
	return flags&unix.O_NONBLOCK == 0
}

// Listener takes the socket over. Children share its mode, and package net would change that
// of one that blocks. In a trial, the listener has the same type and address, and gets no connection.
func (s *Socket) Listener() (net.Listener, error) {
	if s.FD == 0 {
		l, err := net.Listen(s.Addr.Net, s.Addr.nowhere())
		if err != nil {
			return nil, err
		}
		if s.Addr.disguise(l.Addr()); s.Blocking {
			return &blocking{socket: l.(closableConn), addr: s.Addr}, nil
		}
		return l, nil
	}
	file := os.NewFile(uintptr(s.FD), s.Key)
	if s.Blocking {
		return &blocking{socket: file, addr: s.Addr, unlinks: true}, nil
	}
	defer file.Close()
	l, err := net.FileListener(file)
	if onFile, ok := l.(*net.UnixListener); ok {
		onFile.SetUnlinkOnClose(true)
	}
	return l, err
}

// PacketConn is Listener for a socket of packets.
func (s *Socket) PacketConn() (net.PacketConn, error) {
	if s.FD == 0 {
		conn, err := net.ListenPacket(s.Addr.Net, s.Addr.nowhere())
		if err == nil {
			s.Addr.disguise(conn.LocalAddr())
		}
		return conn, err
	}
	file := os.NewFile(uintptr(s.FD), s.Key)
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	if s.Blocking { // a child has made it so
		_ = unix.SetNonblock(s.FD, false) // cannot fail on an open descriptor
	}
	return conn, err
}

// nowhere is an address on the same network that no client knows.
func (a Addr) nowhere() string {
	if strings.HasPrefix(a.Net, "unix") {
		return ""
	}
	return "127.0.0.1:0"
}

// disguise makes a socket claim to be at a. Package net has no other way to that, and gives each
// caller the one address that it keeps.
func (a Addr) disguise(kept net.Addr) {
	if wanted := reflect.ValueOf(a.typed()); wanted.Type() == reflect.TypeOf(kept) {
		reflect.ValueOf(kept).Elem().Set(wanted.Elem())
	}
}

// Close is for a socket that the program does not ask for.
func (s *Socket) Close() {
	if s.FD != 0 {
		unix.Close(s.FD)
		s.Addr.Unlink()
	}
}

// Unlink removes the file of a Unix socket.
func (a Addr) Unlink() {
	if strings.HasPrefix(a.Net, "unix") && !strings.HasPrefix(a.Text, "@") {
		os.Remove(a.Text)
	}
}

type closableConn interface {
	syscall.Conn
	Close() error
}

// blocking is a listener for children.
type blocking struct {
	socket  closableConn
	addr    Addr
	unlinks bool
}

func (l *blocking) Accept() (net.Conn, error) {
	return nil, errors.New("the listener is in blocking mode, which is for children")
}

func (l *blocking) Addr() net.Addr { return l.addr.typed() }

func (l *blocking) SyscallConn() (syscall.RawConn, error) { return l.socket.SyscallConn() }

func (l *blocking) SetUnlinkOnClose(unlinks bool) { l.unlinks = unlinks }

func (l *blocking) Close() error {
	err := l.socket.Close()
	if err == nil && l.unlinks {
		l.addr.Unlink()
	}
	return err
}
