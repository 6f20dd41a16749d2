package bench

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const shebang = "#!/bin/sh\n"

// figures is what one supervisor took for one fleet.
type figures struct{ startMS, memoryMB, threads, respawnMS float64 }

// measure treats every supervisor alike, from outside. Each child is one shell
// that writes its pid to a FIFO, and then blocks on another.
func measure(b *testing.B, p peer, n, kills int) (f figures) {
	dir, err := os.MkdirTemp("", "bench")
	require.NoError(b, err)
	defer os.RemoveAll(dir)
	up, hold := fifo(b, dir+"/up"), fifo(b, dir+"/hold")
	defer up.Close()
	defer hold.Close()
	require.NoError(b, up.SetReadDeadline(time.Now().Add(5*time.Minute)))
	reports := bufio.NewScanner(up)
	nextPID := func() int {
		require.True(b, reports.Scan(), "%s: %v", p.name, reports.Err())
		return number(b, reports.Text())
	}
	cmd := p.command(dir, fmt.Sprintf("%secho $$ >>'%s'\nread -r _ <'%s'\n", shebang, up.Name(), hold.Name()), n)
	cmd.Stderr = os.Stderr

	start := time.Now()
	require.NoError(b, cmd.Start())
	defer func() {
		family := tree(b, cmd.Process.Pid)
		assert.NoError(b, cmd.Process.Signal(p.stop))
		_ = cmd.Wait() // runsvdir exits with 111
		assert.Eventually(b, func() bool { return !slices.ContainsFunc(family, alive) }, time.Minute, 50*time.Millisecond)
	}()
	children := make([]int, n)
	for i := range children {
		children[i] = nextPID()
	}
	f.startMS = milliseconds(time.Since(start))

	// runit and s6 delay the restart of a child that lived for under a second.
	time.Sleep(2500 * time.Millisecond)
	for _, pid := range tree(b, cmd.Process.Pid) {
		if !slices.Contains(children, pid) {
			f.memoryMB += float64(field(b, pid, "smaps_rollup", "Pss:")) / 1024
			f.threads += float64(field(b, pid, "status", "Threads:"))
		}
	}

	respawns := make([]float64, kills)
	for i := range respawns {
		start := time.Now()
		require.NoError(b, syscall.Kill(children[i*n/kills], syscall.SIGKILL))
		nextPID()
		respawns[i] = milliseconds(time.Since(start))
		time.Sleep(10 * time.Millisecond)
	}
	f.respawnMS = median(respawns)
	return f
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func fifo(b *testing.B, path string) *os.File {
	require.NoError(b, syscall.Mkfifo(path, 0o600))
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(b, err)
	return f
}

func number(b *testing.B, text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(b, err)
	return n
}

func field(b *testing.B, pid int, file, label string) int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	require.NoError(b, err)
	words := strings.Fields(string(text))
	return number(b, words[slices.Index(words, label)+1])
}

// stat returns a process's state and parent, or nothing if it is gone.
func stat(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
}

func alive(pid int) bool {
	s := stat(pid)
	return len(s) > 0 && s[0] != "Z"
}

// tree returns the process and its descendants.
func tree(b *testing.B, root int) []int {
	dirs, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(b, err)
	children := map[int][]int{}
	for _, dir := range dirs {
		pid := number(b, filepath.Base(dir))
		if s := stat(pid); len(s) > 1 {
			parent := number(b, s[1])
			children[parent] = append(children[parent], pid)
		}
	}
	family := []int{root}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family
}

// beside runs swarm and the other in turn, and reports medians and their ratios.
func beside(b *testing.B, other peer, n, rounds, kills int) {
	peers := []peer{goHost(b, "swarm", "./swarmhost"), other}
	results := make([][]figures, len(peers))
	for b.Loop() {
		for range rounds {
			for i, p := range peers {
				results[i] = append(results[i], measure(b, p, n, kills))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, pick := range map[string]func(figures) float64{
		"start-ms":   func(f figures) float64 { return f.startMS },
		"memory-MB":  func(f figures) float64 { return f.memoryMB },
		"threads":    func(f figures) float64 { return f.threads },
		"respawn-ms": func(f figures) float64 { return f.respawnMS },
	} {
		medians := make([]float64, len(peers))
		for i, p := range peers {
			var values []float64
			for _, f := range results[i] {
				values = append(values, pick(f))
			}
			medians[i] = median(values)
			b.ReportMetric(medians[i], unit+"/"+p.name)
		}
		b.ReportMetric(medians[0]/medians[1], unit+"/ratio")
	}
}

func BenchmarkProcesses(b *testing.B) {
	b.Run("exec-1000", func(b *testing.B) { beside(b, goHost(b, "exec", "./exechost"), 1000, 7, 100) })
	b.Run("exec-5000", func(b *testing.B) { beside(b, goHost(b, "exec", "./exechost"), 5000, 3, 100) })
	b.Run("runit-1000", func(b *testing.B) { beside(b, runit(b), 1000, 3, 100) })
	b.Run("s6-1000", func(b *testing.B) { beside(b, s6(b), 1000, 3, 100) })
	b.Run("supervisord-1000", func(b *testing.B) { beside(b, supervisord(b), 1000, 1, 11) })
}
