package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

const clients = 64

// Each request has a fresh connection. Package http retries only on one that it
// has used before, so no failure is hidden.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}

// tally counts requests.
type tally struct {
	requests, failed int
	failure          error          // the first
	answers          map[string]int // by the version that gave them
}

func (t *tally) add(other tally) {
	t.requests += other.requests
	t.failed += other.failed
	t.failure = cmp.Or(t.failure, other.failure)
	if t.answers == nil {
		t.answers = map[string]int{}
	}
	for version, n := range other.answers {
		t.answers[version] += n
	}
}

func (t tally) String() string {
	text := fmt.Sprintf("%d requests: ", t.requests)
	for _, version := range slices.Sorted(maps.Keys(t.answers)) {
		text += fmt.Sprintf("%d answered by %s, ", t.answers[version], version)
	}
	return text + fmt.Sprintf("%d failed.", t.failed)
}

// startLoad sends requests until stop is called, which waits for those in flight.
func startLoad(url string) (stop func() tally) {
	ctx, cancel := context.WithCancel(context.Background())
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		total   tally
	)
	for range clients {
		running.Go(func() {
			for ctx.Err() == nil {
				one := tally{requests: 1}
				if version, err := get(url); err != nil {
					one.failed, one.failure = 1, err
				} else {
					one.answers = map[string]int{version: 1}
				}
				mu.Lock()
				total.add(one)
				mu.Unlock()
			}
		})
	}
	return func() tally {
		cancel()
		running.Wait()
		return total
	}
}

func get(url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %s", response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// keepAsking sends one request after another, whatever becomes of them. stop waits for the last.
func keepAsking(url string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var asking sync.WaitGroup
	asking.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			_, _ = get(url)
		}
	})
	return func() {
		cancel()
		asking.Wait()
	}
}
