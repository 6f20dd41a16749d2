package proc_test

import (
	"io"
	"runtime/pprof"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func init() {
	one("profiled", func(p *programEnv) swarm.Pool {
		if !p.Trial() {
			must(0, pprof.StartCPUProfile(io.Discard))
			go func() {
				for n := uint(0); ; n++ { // so that samples are due at any moment
					_ = n
				}
			}()
		}
		return swarm.Pool{Runner: p.script(sleeps)}
	})
}

func TestAHostHandsOverUnderACPUProfile(t *testing.T) {
	h := startHandingHost(t, "profiled", nil)
	h.awaitReady()
	pids := h.pids()
	for range 25 {
		h.handOver("profiled")
		h.awaitReady()
	}
	require.Equal(t, pids, h.pids())
}
