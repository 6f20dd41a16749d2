package upstream

import (
	"encoding/binary"
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// This file asks sock_diag(7) about the child's end of a connection, which needs no privilege.

// lyingUnread reports whether the child has not accepted the connection, or has read none of the
// last bytes that were sent on it.
func lyingUnread(s socket, sent int64) (bool, error) {
	inode, unread, err := otherEnd(s)
	return err == nil && (inode == 0 || int64(unread) >= sent), err
}

// otherEnd returns inode 0 for a socket that is still in the listen queue.
func otherEnd(s socket) (inode, unread uint32, err error) {
	if theirs, ok := s.RemoteAddr().(*net.TCPAddr); ok {
		return tcpSocket(theirs, s.LocalAddr().(*net.TCPAddr))
	}
	raw, err := s.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var ours unix.Stat_t
	if closed := raw.Control(func(fd uintptr) { err = unix.Fstat(int(fd), &ours) }); closed != nil || err != nil {
		return 0, 0, errors.Join(closed, err)
	}
	const showPeer, showQueues = 0x04, 0x10
	if inode, err = unixSocket(uint32(ours.Ino), showPeer); err != nil || inode == 0 {
		return 0, 0, err
	}
	unread, err = unixSocket(inode, showQueues)
	return inode, unread, err
}

const anything = ^uint32(0) // as states, and as a cookie

// inetID is struct inet_diag_sockid.
type inetID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

func tcpSocket(local, remote *net.TCPAddr) (inode, unread uint32, err error) {
	request := struct { // inet_diag_req_v2
		Family, Protocol uint8
		_                uint16
		States           uint32
		ID               inetID
	}{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anything, ID: inetID{Cookie: [2]uint32{anything, anything}}}
	from, to := local.IP, remote.IP
	if from.To4() != nil {
		request.Family, from, to = unix.AF_INET, from.To4(), to.To4()
	}
	copy(request.ID.Local[:], from)
	copy(request.ID.Remote[:], to)
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], uint16(local.Port))
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], uint16(remote.Port))
	answer, err := diagnose[struct { // inet_diag_msg
		_, State               uint8
		_                      uint16
		_                      inetID
		_, Unread, _, _, Inode uint32
	}](request)
	if err == nil && answer.State != unix.BPF_TCP_ESTABLISHED && answer.State != unix.BPF_TCP_SYN_RECV {
		err = errors.New("the other end is closing, or is not on this machine")
	}
	return answer.Inode, answer.Unread, err
}

// unixSocket returns the first number of the attribute that is asked for.
func unixSocket(inode, show uint32) (uint32, error) {
	answer, err := diagnose[struct { // unix_diag_msg, and an attribute
		_      [16]byte
		Header unix.RtAttr
		Value  uint32
	}](struct { // unix_diag_req
		Family              uint8
		_                   [3]byte
		States, Inode, Show uint32
		Cookie              [2]uint32
	}{Family: unix.AF_UNIX, States: anything, Inode: inode, Show: show, Cookie: [2]uint32{anything, anything}})
	if err == nil && answer.Header.Len < unix.SizeofRtAttr+4 {
		err = errors.New("the socket has no such attribute")
	}
	return answer.Value, err
}

// diagnose sends a struct, and returns the kernel's.
func diagnose[Answer, Request any](request Request) (answer Answer, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return answer, err
	}
	defer unix.Close(fd)
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	message, _ := binary.Append(nil, binary.NativeEndian, header) // neither fails, as their sizes are fixed
	message, _ = binary.Append(message, binary.NativeEndian, request)
	if _, err := unix.Write(fd, message); err != nil {
		return answer, err
	}
	message = make([]byte, 1024)
	n, err := unix.Read(fd, message)
	if err != nil {
		return answer, err
	}
	if _, err := binary.Decode(message[:n], binary.NativeEndian, &header); err != nil || header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return answer, errors.New("the kernel knows no such socket")
	}
	_, err = binary.Decode(message[unix.SizeofNlMsghdr:n], binary.NativeEndian, &answer)
	return answer, err
}
