package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/examples/internal/program"
)

func TestAnUpgradeKeepsTheCopiesAndLosesNoRequest(t *testing.T) {
	t.Parallel()
	p := program.Start(t, "-n", "2", "-proxy", "127.0.0.1:0", "-http", "127.0.0.1:0", "-settle", "1ms", "--", program.Backend(t))
	url := p.Await(`proxy url=(\S+)\n`)[1]
	w := findWeb(p)
	p.Await(`ready copies=2`)
	pids := w.pids(t)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var answered atomic.Int64
	load := func(method, target string, transport *http.Transport) {
		defer transport.CloseIdleConnections()
		client := http.Client{Transport: transport, Timeout: program.Patience}
		for ctx.Err() == nil {
			request, _ := http.NewRequest(method, target, strings.NewReader("order")) // both are valid
			response, err := client.Do(request)
			if !assert.NoError(t, err) {
				return
			}
			_, err = io.Copy(io.Discard, response.Body)
			if !assert.NoError(t, errors.Join(err, response.Body.Close())) || !assert.Equal(t, http.StatusOK, response.StatusCode) {
				return
			}
			answered.Add(1)
		}
	}
	var http2 http.Protocols
	http2.SetUnencryptedHTTP2(true)
	clients.Go(func() { load(http.MethodGet, string(w)+"/status", &http.Transport{DisableKeepAlives: true}) })
	clients.Go(func() { load(http.MethodGet, url, &http.Transport{DisableKeepAlives: true}) })
	clients.Go(func() { load(http.MethodGet, string(w)+"/status", &http.Transport{Protocols: &http2}) })
	for range 8 { // these keep their connections, and do not repeat a POST that gets no answer
		clients.Go(func() { load(http.MethodPost, url, &http.Transport{}) })
	}
	for range 10 {
		p.Signal(syscall.SIGUSR2)
		p.Await(`handed over`)
		require.Equal(t, pids, w.pids(t))
	}

	p.Replace("#!/bin/sh\necho a broken build; exit 1\n")
	p.Signal(syscall.SIGUSR2)
	p.Await(`the upgrade is refused .*a broken build`)
	assert.Equal(t, pids, w.pids(t))
	p.Signal(syscall.SIGHUP)
	p.Await(`rollout done`)

	stop()
	clients.Wait()
	t.Log("requests answered:", answered.Load())
	p.Signal(syscall.SIGTERM)
	assert.Zero(t, p.Wait())
}
