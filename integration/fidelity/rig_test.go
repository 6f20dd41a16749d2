//go:build linux

package fidelity

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/need"
	"github.com/swarm/swarm/proc"
	"github.com/swarm/swarm/swarmproxy"
)

// nginx is configured as is usual before an application that has WebSockets. Its worker keeps the
// test's user, and so can write to the test's folder: only root's nginx heeds the directive.
const nginxConfig = `
daemon off;
user root;
pid nginx.pid;
error_log stderr notice;
events {}
http {
	access_log off;
	error_log stderr crit;
	client_body_temp_path tmp;
	proxy_temp_path tmp;
	fastcgi_temp_path tmp;
	uwsgi_temp_path tmp;
	scgi_temp_path tmp;

	map $http_upgrade $websocket { default ""; websocket $http_upgrade; }
	map $websocket $connection_upgrade { default Upgrade; "" ""; }
	client_max_body_size 0;
	proxy_http_version 1.1;
	proxy_set_header Host $http_host;
	proxy_set_header X-Forwarded-For $remote_addr;
	proxy_set_header X-Forwarded-Host $http_host;
	proxy_set_header X-Forwarded-Proto $scheme;
	proxy_set_header Upgrade $websocket;
	proxy_set_header Connection $connection_upgrade;

	server {
		listen %[2]s;
		location / { proxy_pass http://%[1]s; }
	}
	server {
		listen %[3]s;
		proxy_request_buffering off;
		location / { proxy_pass http://%[1]s; }
	}
}
`

// A rig has both proxies before one child. Each has two addresses, and streams bodies at the second.
type rig struct {
	child       child
	behind      string // the child's address
	nginx, ours [2]string
}

func newRig(t *testing.T) *rig {
	program, dir, r := need.Program(t, "nginx"), t.TempDir(), new(rig)
	listen := func() net.Listener {
		l, err := proc.ListenNonBlocking("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { l.Close() })
		return l
	}
	behind, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r.behind = behind.Addr().String()
	fronts := []net.Listener{listen(), listen()}
	r.nginx = [2]string{fronts[0].Addr().String(), fronts[1].Addr().String()}
	config := fmt.Appendf(nil, nginxConfig, r.behind, r.nginx[0], r.nginx[1])
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), config, 0o600))

	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	s, err := swarm.New(swarm.Options{Logger: log},
		swarm.Pool{Name: "child", Runner: serving(behind, r.child.serve)},
		swarm.Pool{Name: "nginx", Runner: proc.Command{
			Path: program, Args: []string{"-p", dir, "-c", "nginx.conf", "-e", "stderr"}, Stderr: t.Output(),
			Listeners: fronts, Env: []string{"NGINX=3;4;"}, Ready: proc.Line("start worker processes"),
		}})
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- s.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-result) })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, s.WaitReady(ctx))

	for i := range r.ours {
		proxy, err := swarmproxy.New(s, "child", swarmproxy.Options{Logger: log, StreamBodies: i == 1})
		require.NoError(t, err)
		front := httptest.NewServer(proxy)
		t.Cleanup(front.Close)
		r.ours[i] = front.Listener.Addr().String()
	}
	return r
}

// serving returns a runner that calls serve for each connection to l.
func serving(l net.Listener, serve func(net.Conn)) swarm.RunnerFunc {
	return func(ctx context.Context, c *swarm.Child) error {
		var conns sync.WaitGroup
		defer conns.Wait()
		context.AfterFunc(ctx, func() { l.Close() })
		c.SetAddress("tcp", l.Addr().String())
		c.Ready()
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			conns.Go(func() {
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				serve(conn)
			})
		}
	}
}

func (r *rig) play(t *testing.T, x exchange) outcome {
	i := 0
	if x.streamed {
		i = 1
	}
	return newOutcome(x, r.child.play(t, r.nginx[i], x), r.child.play(t, r.ours[i], x), r.behind)
}
