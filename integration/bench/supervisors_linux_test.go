package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/integration/internal/need"
)

// peer is a supervisor of processes.
type peer struct {
	name string
	stop syscall.Signal
	// command writes its configuration into dir, for n copies of the script.
	command func(dir, script string, n int) *exec.Cmd
}

func write(b *testing.B, path, text string) string {
	require.NoError(b, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(b, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// build compiles the package, and returns the path of its program in dir.
func build(b *testing.B, dir, pkg string) string {
	program := filepath.Join(dir, filepath.Base(pkg))
	out, err := exec.Command("go", "build", "-o", program, pkg).CombinedOutput()
	require.NoError(b, err, "%s", out)
	return program
}

func goHost(b *testing.B, name, pkg string, more ...string) peer {
	program := build(b, b.TempDir(), pkg)
	return peer{name, syscall.SIGTERM, func(dir, script string, n int) *exec.Cmd {
		return exec.Command(program, append([]string{strconv.Itoa(n), write(b, dir+"/run", script)}, more...)...)
	}}
}

// withoutCgroups measures what a host gets where it can make no cgroup.
const withoutCgroups = "without-cgroups"

func swarmHost(b *testing.B, more ...string) peer { return goHost(b, "swarm", "./swarmhost", more...) }

func serviceDirs(b *testing.B, dir string, n int, files map[string]string) string {
	for i := range n {
		for name, text := range files {
			write(b, fmt.Sprintf("%s/services/%d/%s", dir, i, name), text)
		}
	}
	return dir + "/services"
}

func runit(b *testing.B) peer {
	program := need.Program(b, "runsvdir")
	return peer{"runit", syscall.SIGHUP, func(dir, script string, n int) *exec.Cmd {
		return exec.Command(program, serviceDirs(b, dir, n, map[string]string{"run": script}))
	}}
}

// s6 has readiness on: without it, s6 waits a second before every restart.
func s6(b *testing.B) peer {
	program := need.Program(b, "s6-svscan")
	return peer{"s6", syscall.SIGTERM, func(dir, script string, n int) *exec.Cmd {
		script = shebang + "echo >&3\n" + script[len(shebang):]
		services := serviceDirs(b, dir, n, map[string]string{"run": script, "notification-fd": "3\n"})
		return exec.Command(program, "-c", strconv.Itoa(n+1), services)
	}}
}

func supervisord(b *testing.B) peer {
	program := need.Program(b, "supervisord")
	return peer{"supervisord", syscall.SIGTERM, func(dir, script string, n int) *exec.Cmd {
		return exec.Command(program, "-c", write(b, dir+"/conf", fmt.Sprintf(`[supervisord]
nodaemon=true
silent=true
logfile=%[1]s/log
pidfile=%[1]s/pid
[program:p]
command=%[2]s
numprocs=%[3]d
process_name=%%(process_num)d
autorestart=true
startsecs=0
redirect_stderr=true
stdout_logfile=NONE
`, dir, write(b, dir+"/run", script), n)))
	}}
}
