package swarmproxy_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
)

func TestARedirectStaysUnderAStrippedPrefix(t *testing.T) {
	s := open(t, swarmproxy.Options{}, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Told"] = r.Header["X-Forwarded-Prefix"]
		w.Header().Set("Location", r.URL.Query().Get("to"))
		w.WriteHeader(http.StatusFound)
	})})
	ask := func(prefix, path, to string) http.Header {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path+"?to="+url.QueryEscape(to), nil)
		r.Header.Set("X-Forwarded-Prefix", "/forged")
		http.StripPrefix(prefix, s.Config.Handler).ServeHTTP(w, r)
		return w.Header()
	}
	for to, want := range map[string]string{
		"/sub/?a=%2F#b":          "/maps/sub/?a=%2F#b",
		"/":                      "/maps/",
		"/a%2Fb":                 "/maps/a%2Fb",
		"/mapsake":               "/maps/mapsake",
		"http://example.com/sub": "http://example.com/maps/sub",
		"/maps/sub/":             "/maps/sub/",
		"sub/":                   "sub/",
		"https://other.test/sub": "https://other.test/sub",
		"//other.test/sub":       "//other.test/sub",
	} {
		got := ask("/maps", "/maps/caf%C3%A9", to)
		assert.Equal(t, want, got.Get("Location"))
		assert.Equal(t, []string{"/maps"}, got["Told"])
	}
	for _, prefix := range []string{"", "//other.test"} {
		got := ask(prefix, prefix+"/maps/", "/sub")
		assert.Equal(t, "/sub", got.Get("Location"))
		assert.Empty(t, got["Told"])
	}
}

func TestARedirectToTheChildsPortLeadsToThePublicAddress(t *testing.T) {
	s := open(t, swarmproxy.Options{}, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		port := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).Port
		w.Header().Set("Location", strings.ReplaceAll(r.URL.Query().Get("to"), "PORT", strconv.Itoa(port)))
		w.Header().Set("Port", strconv.Itoa(port))
		w.WriteHeader(http.StatusFound)
	})})
	for to, want := range map[string]string{
		"http://shop.test:PORT/admin/?a|b": "https://shop.test:8443/admin/?a|b",
		"http://127.0.0.1:PORT":            "https://shop.test:8443",
		"http://localhost:PORT/":           "https://shop.test:8443/",
		"http://shop.test:1/":              "http://shop.test:1/",
		"http://other.test:PORT/":          "http://other.test:PORT/",
		"mailto:a@shop.test":               "mailto:a@shop.test",
	} {
		w := httptest.NewRecorder()
		s.Config.Handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "https://shop.test:8443/?to="+url.QueryEscape(to), nil))
		assert.Equal(t, strings.ReplaceAll(want, "PORT", w.Header().Get("Port")), w.Header().Get("Location"))
	}
}
