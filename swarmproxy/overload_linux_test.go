package swarmproxy_test

import (
	"context"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
)

// fullListener has a queue of one connection, which is taken.
func fullListener(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	raw, err := l.(*net.TCPListener).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, syscall.Listen(int(fd), 0)) }))
	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return l
}

// at is a child that is ready, and leaves its listener to the test.
func at(l net.Listener) swarm.RunnerFunc {
	return func(ctx context.Context, c *swarm.Child) error {
		c.SetAddress(l.Addr().Network(), l.Addr().String())
		c.Ready()
		<-ctx.Done()
		return nil
	}
}

func TestChildThatAcceptsNothingDoesNotEndTheHost(t *testing.T) {
	s := open(t, swarmproxy.Options{HoldTimeout: time.Second}, swarm.Pool{Runner: at(fullListener(t))})
	var clients sync.WaitGroup
	for range 300 {
		clients.Go(func() { assert.Equal(t, "503 Service Unavailable", s.get("/")) })
	}
	clients.Wait()
}
