package swarmhttp_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
)

func TestEveryMount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := swarmhttp.Handler(run(t, nil))
		for _, prefix := range []string{"", "/swarm", "/a/b", "/status", "/events/readyz"} {
			plain, stripped := http.NewServeMux(), http.NewServeMux()
			plain.Handle("GET "+prefix+"/", h)
			stripped.Handle(prefix+"/", http.StripPrefix(prefix, h))
			for i, mount := range []http.Handler{plain, stripped, http.StripPrefix(prefix+"/", h)} {
				for path, want := range map[string]string{
					"/": "text/html", "/status": "application/json", "/readyz": "text/plain", "/readyz/": "text/plain",
					"/events": "text/event-stream", "/events/": "text/event-stream",
				} {
					w := ask(mount, http.MethodHead, prefix+path)
					assert.Equal(t, http.StatusOK, w.Code, "mount %d, %s%s", i, prefix, path)
					assert.Contains(t, w.Header().Get("Content-Type"), want, "mount %d, %s%s", i, prefix, path)
				}
				assert.Equal(t, http.StatusNotFound, ask(mount, http.MethodGet, prefix+"/healthz").Code)
			}
		}
	})
}

func TestPageWithoutTrailingSlash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := swarmhttp.Handler(run(t, nil))
		mux := http.NewServeMux()
		mux.Handle("/swarm", h)
		assert.Contains(t, ask(mux, http.MethodGet, "/swarm", "Accept", "text/html").Body.String(), "<html")
		assert.Contains(t, ask(http.StripPrefix("/swarm", h), http.MethodGet, "/swarm").Body.String(), "<html")
		assert.Contains(t, ask(h, http.MethodGet, "/swarm", "Accept", "text/html,*/*").Body.String(), "<html")
	})
}

func TestMountOnAHealthChecksPathIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		mux.Handle("/healthz", swarmhttp.Handler(run(t, nil)))
		assert.Equal(t, http.StatusNotFound, ask(mux, http.MethodGet, "/healthz").Code)
	})
}

func TestOnlyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := swarmhttp.Handler(run(t, nil))
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions} {
			w := ask(h, method, "/status")
			assert.Equal(t, http.StatusMethodNotAllowed, w.Code)
			assert.Equal(t, "GET, HEAD", w.Header().Get("Allow"))
		}
	})
}

func TestStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, nil, swarm.Pool{Name: "<web>", Slots: 2, Runner: steady})
		w := ask(swarmhttp.Handler(s), http.MethodGet, "/status")
		var got swarm.Status
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &got))
		assert.Equal(t, s.Status(), got)
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	})
}

func TestPageIsSelfContained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := ask(swarmhttp.Handler(run(t, nil)), http.MethodGet, "/")
		policy := w.Header().Get("Content-Security-Policy")
		assert.Contains(t, policy, "default-src 'none'")
		assert.NotContains(t, policy, "unsafe")
		assert.NotContains(t, w.Body.String(), "://")
	})
}
