//go:build linux

package programs

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/need"
	"github.com/swarm/swarm/proc"
)

// Every path is relative, and so in the test's folder.
const nginxConfig = `
daemon off;
worker_processes 2;
pid nginx.pid;
error_log stderr notice;
events {}
http {
	access_log off;
	client_body_temp_path tmp;
	proxy_temp_path tmp;
	fastcgi_temp_path tmp;
	uwsgi_temp_path tmp;
	scgi_temp_path tmp;
	server {
		listen %s;
		return %s;
	}
}
`

type nginx struct {
	*swarm.Swarm
	*output
	dir, address string
}

// startNginx runs a master that answers "first".
func startNginx(t *testing.T) *nginx {
	program := need.Program(t, "nginx")
	l, err := proc.ListenNonBlocking("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	n := &nginx{output: newOutput(t), dir: folder(t), address: l.Addr().String()}
	n.configure("first")
	n.Swarm = run(t, swarm.Pool{
		Name: "nginx", Backoff: swarm.BackoffOptions{Base: 10 * time.Millisecond},
		Runner: proc.Command{
			Path: program, Args: []string{"-p", n.dir, "-c", "nginx.conf", "-e", "stderr"},
			Stdout: n.LineWriter, Stderr: n.LineWriter,
			Listeners: []net.Listener{l}, Env: []string{"NGINX=3;"}, // nginx's own way to inherit a socket
			Ready: proc.Line("start worker processes"), StopSignal: syscall.SIGQUIT,
		},
	})
	return n
}

func (n *nginx) configure(answer string) {
	write(n.t, n.dir, "nginx.conf", fmt.Sprintf(nginxConfig, n.address, "200 "+answer))
}

// workers returns the pids of the next two workers that a master starts.
func (n *nginx) workers() []string {
	const started = `start worker process (\d+)`
	return []string{n.await(started)[1], n.await(started)[1]}
}

// alive is false for a zombie, which an orphan stays until PID 1 reaps it.
func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestNginxReloadsOnARelayedSignal(t *testing.T) {
	t.Parallel()
	n := startNginx(t)
	master, old := pids(n.Swarm), n.workers()
	assert.Equal(t, "first", answer(t, n.address))

	n.configure("second")
	require.NoError(t, n.Signal("nginx", syscall.SIGHUP).Wait(patient(t)))
	require.Eventually(t, func() bool { return !alive(old[0]) && !alive(old[1]) }, patience, 10*time.Millisecond)
	assert.Equal(t, "second", answer(t, n.address))
	assert.Equal(t, master, pids(n.Swarm))
}

func TestNoNginxWorkerSurvivesItsMaster(t *testing.T) {
	t.Parallel()
	n := startNginx(t)
	workers := n.workers()
	for _, pid := range workers {
		require.True(t, alive(pid))
	}

	require.NoError(t, syscall.Kill(pids(n.Swarm)[0], syscall.SIGKILL))
	assert.Equal(t, "SIGKILL", awaitEvent(t, n.Swarm, swarm.KindCrashed).Signal)
	for _, pid := range workers {
		assert.False(t, alive(pid), "worker %s is alive, and its slot has moved on", pid)
	}
	assert.Equal(t, "first", answer(t, n.address), "the next master serves")
}

// nginx makes a redirect absolute, with the name in Host and the port that it listens on, if any.
func TestNginxRedirectsToThePublicAddress(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		address proc.AddressKind
		listen  string
	}{"TCP": {proc.FreePort, "127.0.0.1:@"}, "Unix socket": {proc.UnixSocket, "unix:@"}} {
		t.Run(name, func(t *testing.T) {
			program, dir, out := need.Program(t, "nginx"), folder(t), newOutput(t)
			write(t, dir, "template", fmt.Sprintf(nginxConfig, c.listen, "301 /admin/"))
			front := proxyFor(t, run(t, swarm.Pool{Name: "web", Runner: proc.Command{
				Path: "sh", Args: []string{"-c", `sed "s|@|$PORT|" template >nginx.conf && exec "$0" -p . -c nginx.conf -e stderr`, program},
				Dir: dir, Address: c.address, Stderr: out.LineWriter,
			}}))
			for _, public := range []string{front.Listener.Addr().String(), "shop.example", "shop.example:8000", "[::1]:8000"} {
				request := must(http.NewRequest(http.MethodGet, front.URL+"/admin", nil))
				request.Host = public
				response, err := client.Transport.RoundTrip(request)
				require.NoError(t, err)
				response.Body.Close()
				to, err := must(url.Parse("http://" + public + "/admin")).Parse(response.Header.Get("Location"))
				require.NoError(t, err)
				assert.Equal(t, "http://"+public+"/admin/", to.String())
			}
		})
	}
}
