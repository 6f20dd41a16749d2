package bench

import (
	"context"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/integration/internal/need"
	"github.com/swarm/swarm/proc"
)

var profiles = flag.String("proxy.profiles", "", "write CPU profiles of the proxies in proxyhost to this `folder`")

// backend is the server behind a proxy.
type backend struct {
	address string
	grpc    bool
}

// proxy is a program that passes requests on to a back end.
type proxy struct {
	name    string
	command func(*testing.B, backend) proc.Command
}

// runningProxy is a proxy that listens at an address.
type runningProxy struct {
	address string
	pid     int
	stop    func()
}

func (p proxy) start(b *testing.B, to backend) runningProxy {
	command := p.command(b, to)
	command.Address = proc.FreePort
	s, stop := running(b, swarm.Pool{Name: "p", Runner: command, GiveUpAfter: 1})
	b.Cleanup(stop)
	l, err := s.Acquire(b.Context(), "p")
	require.NoError(b, err)
	defer l.Release()
	require.NoError(b, s.WaitReady(b.Context()))
	_, address := l.Child().Address()
	return runningProxy{address, s.Status().Pools[0].Slots[0].PID, stop}
}

// processorTime is what the processes have used, with their threads that have ended.
func processorTime(b *testing.B, pids []int) (sum time.Duration) {
	for _, pid := range pids {
		clock := ^pid<<3 | 2 // as clock_getcpuclockid makes it
		var used syscall.Timespec
		_, _, errno := syscall.Syscall(syscall.SYS_CLOCK_GETTIME, uintptr(clock), uintptr(unsafe.Pointer(&used)), 0)
		require.Zero(b, errno)
		sum += time.Duration(used.Nano())
	}
	return sum
}

// goProxies returns the two proxies of the program proxyhost.
func goProxies(b *testing.B) (own, bare proxy) {
	program := build(b, b.TempDir(), "./proxyhost")
	with := func(name string, flags ...string) proxy {
		return proxy{name, func(b *testing.B, to backend) proc.Command {
			args := append([]string{}, flags...)
			if to.grpc {
				args = append(args, "-h2c")
			}
			if *profiles != "" {
				require.NoError(b, os.MkdirAll(*profiles, 0o700))
				_, run, _ := strings.Cut(b.Name(), "/")
				args = append(args, "-cpuprofile", filepath.Join(*profiles, strings.ReplaceAll(run, "/", "-")+"."+name+".pprof"))
			}
			return proc.Command{Path: program, Args: append(args, to.address)}
		}}
	}
	return with("swarmproxy"), with("ReverseProxy", "-bare")
}

// configured runs a program whose configuration has $LISTEN and $BACKEND, and is in the file "config".
func configured(b *testing.B, to backend, config, program string, args ...string) proc.Command {
	dir := b.TempDir()
	return proc.Command{
		Path: need.Program(b, program), Args: args, Dir: dir, Env: []string{"HOME=" + dir}, Stdout: io.Discard, Stderr: io.Discard,
		Prepare: func(_ context.Context, s *proc.Start) error {
			_, address := s.Child.Address()
			text := strings.NewReplacer("$LISTEN", address, "$BACKEND", to.address).Replace(config)
			return os.WriteFile(filepath.Join(dir, "config"), []byte(text), 0o600)
		},
	}
}

var nginx = proxy{"nginx", func(b *testing.B, to backend) proc.Command {
	server := `listen $LISTEN backlog=4096; location / { proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection ""; }`
	if to.grpc {
		server = `listen $LISTEN backlog=4096 http2; location / { grpc_pass grpc://backend; }`
	}
	// Root's workers would otherwise be nobody, who cannot write here. Other users' ignore the directive.
	return configured(b, to, `user root; daemon off; pid pid; worker_processes auto; worker_rlimit_nofile 8192;
events { worker_connections 4096; }
http {
	access_log off; keepalive_requests 1000000; client_max_body_size 0;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	upstream backend { server $BACKEND; keepalive 1024; keepalive_requests 1000000; }
	server { `+server+` }
}`, "nginx", "-p", ".", "-c", "config", "-e", "stderr")
}}

var caddy = proxy{"caddy", func(b *testing.B, to backend) proc.Command {
	version := "1.1"
	if to.grpc {
		version = "h2c"
	}
	return configured(b, to, `{
	admin off
	auto_https off
	servers {
		protocols h1 h2c
	}
}
http://$LISTEN {
	bind 127.0.0.1
	reverse_proxy $BACKEND {
		transport http {
			versions `+version+`
			keepalive_idle_conns_per_host 4096
		}
	}
}`, "caddy", "run", "--adapter", "caddyfile", "--config", "config")
}}
