//go:build linux

package programs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// newLedger returns an empty file, in which servers note the path of each request that they run.
func newLedger(t *testing.T) string {
	dir := t.TempDir()
	write(t, dir, "ledger", "")
	return filepath.Join(dir, "ledger")
}

// tally is what became of the requests of a load.
type tally struct {
	mu     sync.Mutex
	served []string // paths
	lost   []error
}

func (all *tally) add(path string, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if err != nil {
		all.lost = append(all.lost, fmt.Errorf("%s: %w", path, err))
	} else {
		all.served = append(all.served, path)
	}
}

// sendWhile has each client send one request after another while f runs. Each request has a path of
// its own, which starts with its client's name.
func sendWhile(t *testing.T, clients map[string]func(path string) error, f func()) *tally {
	var (
		all     tally
		running sync.WaitGroup
	)
	ctx, stop := context.WithCancel(t.Context())
	for name, send := range clients {
		running.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				path := fmt.Sprintf("/%s/%d", name, i)
				all.add(path, send(path))
				time.Sleep(time.Millisecond) // leaves the processor to children that are starting
			}
		})
	}
	defer running.Wait()
	defer stop()
	f()
	return &all
}

// sendEach has each of several clients send a number of requests, each with a path of its own.
func sendEach(clients, requests int, send func(path string) error) *tally {
	var (
		all     tally
		running sync.WaitGroup
	)
	for c := range clients {
		running.Go(func() {
			for i := range requests {
				path := fmt.Sprintf("/%d/%d", c, i)
				all.add(path, send(path))
			}
		})
	}
	running.Wait()
	return &all
}

func (all *tally) requireNoneLost(t *testing.T) {
	t.Helper()
	t.Logf("%d requests, %d lost", len(all.served)+len(all.lost), len(all.lost))
	require.Empty(t, all.lost)
	require.NotEmpty(t, all.served)
}

func (all *tally) requireEachRanOnce(t *testing.T, ledger string) {
	t.Helper()
	all.requireNoneLost(t)
	text, err := os.ReadFile(ledger)
	require.NoError(t, err)
	runs := map[string]int{}
	for path := range strings.FieldsSeq(string(text)) {
		runs[path]++
	}
	for _, path := range all.served {
		require.Equal(t, 1, runs[path], "runs of %s", path)
	}
}
