package proc_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

func init() {
	roles["hasty host"] = func() {
		runHost(swarm.Pool{Slots: 500, Runner: sh(`sleep 60 >/dev/null 2>&1 & echo grandchild $!; wait`)})
	}
	roles["limits' host"] = func() { runHost(swarm.Pool{Runner: sh(`echo limit $(ulimit -Sn)`)}) }
	roles["masked host"] = func() {
		signal.Ignore(syscall.SIGHUP, syscall.SIGINT)
		runHost(swarm.Pool{Runner: proc.Command{Path: "grep", Args: []string{"^Sig[BI]", "/proc/self/status"}}})
	}
	roles["jailed host"] = func() {
		cmd := role("listen pid")
		cmd.Path, cmd.Listeners = "/proc/self/exe", []net.Listener{must(net.Listen("tcp", "127.0.0.1:0"))}
		cmd.Env = append(cmd.Env, "LISTEN_PID=1")
		must(0, unix.Mount(os.DevNull, "/bin/sh", "", unix.MS_BIND, "")) // in its own namespace
		runHost(swarm.Pool{Runner: cmd})
	}
	roles["listen pid"] = func() { fmt.Println("own pid", os.Getenv("LISTEN_PID") == strconv.Itoa(os.Getpid())) }
}

func needScripts(t *testing.T) {
	if proc.ArmsBeforeExec() {
		return
	}
	if os.Getenv("CI") != "" && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64") {
		t.Fatal("children do not start by a script, and CI must not skip")
	}
	t.Skip("this system starts children through package syscall")
}

func TestNoGrandchildSurvivesAHostKilledWhileItStartsChildren(t *testing.T) {
	needScripts(t)
	for round := range 25 {
		h := startHost(t, role("hasty host"), nil)
		eventually(t, "children are starting", func() bool { return len(h.numbers("grandchild")) > round })
		require.NoError(t, h.Process.Kill())
		require.Error(t, h.Wait())
		eventually(t, "no descendant is left", func() bool { return len(h.survivors()) == 0 })
	}
}

func TestAChildGetsTheFileLimitThatTheHostWasStartedWith(t *testing.T) {
	onBothBackEnds(t, func(t *testing.T) {
		h := startHost(t, wrapped(`ulimit -Sn 321; exec "$@"`, role("limits' host")), nil)
		assert.Equal(t, 321, h.awaitNumber(t, "limit"))
		h.stop(t)
	})
}

func TestAChildHasNoSignalBlockedOrIgnored(t *testing.T) {
	needScripts(t)
	h := startHost(t, role("masked host"), nil)
	h.await(t, "event exited")
	assert.Contains(t, h.stop(t), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
}

func TestSocketsNeedNoShell(t *testing.T) {
	needScripts(t)
	h := startHost(t, role("jailed host"), &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
	})
	h.await(t, "own pid true")
	h.stop(t)
}

// With many files, the host's copies have numbers that the child's are to take.
func TestManyFilesEachReachTheirPlace(t *testing.T) {
	onBothBackEnds(t, func(t *testing.T) {
		cmd, want := proc.Command{Path: "cat"}, new(strings.Builder)
		for n := 3; n < 80; n++ {
			if n%7 != 0 {
				cmd.Args = append(cmd.Args, fmt.Sprint("/proc/self/fd/", n))
				fmt.Fprintln(want, n)
			}
		}
		cmd.Prepare = func(_ context.Context, s *proc.Start) error {
			s.ExtraFiles = make([]*os.File, 80-3)
			for i := len(s.ExtraFiles) - 1; i >= 0; i-- {
				if n := i + 3; n%7 != 0 {
					s.ExtraFiles[i] = os.NewFile(uintptr(must(unix.MemfdCreate("", unix.MFD_CLOEXEC))), "")
					must(io.WriteString(s.ExtraFiles[i], fmt.Sprintln(n)))
					s.CloseAfterStart(s.ExtraFiles[i])
				}
			}
			return nil
		}
		assert.Equal(t, want.String(), outputOf(t, cmd))
	})
}
