package upstream

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// On a busy host, a dial may be looked at before its goroutine has seen the refusal.
func TestRefusedHandshakeIsNotTakenForAFullQueue(t *testing.T) {
	open := func() (int, syscall.RawConn) {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		file := os.NewFile(uintptr(fd), "socket")
		t.Cleanup(func() { file.Close() })
		raw, err := file.SyscallConn()
		require.NoError(t, err)
		return fd, raw
	}
	server, _ := open() // it holds a port, and does not listen
	require.NoError(t, unix.Bind(server, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	address, err := unix.Getsockname(server)
	require.NoError(t, err)

	client, raw := open()
	require.ErrorIs(t, unix.Connect(client, address), unix.EINPROGRESS)
	for ready := 0; ready <= 0; {
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(client), Events: unix.POLLOUT}}, -1) // a signal may interrupt it
	}
	assert.Equal(t, settled, dropIfPending(raw))
	cause, err := unix.GetsockoptInt(client, unix.SOL_SOCKET, unix.SO_ERROR)
	require.NoError(t, err)
	assert.Equal(t, unix.ECONNREFUSED, unix.Errno(cause), "the dial still learns why")
}
