package swarmproxy_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmproxy"
)

func TestTargetPassesAsItWasSent(t *testing.T) {
	strip := func(h http.Handler) http.Handler { return http.StripPrefix("/app/", h) }
	s := openBehind(t, strip, defaults, swarm.Pool{Runner: server(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.RequestURI, " ", r.Header.Get("X-Forwarded-Prefix"))
	})})
	for target, want := range map[string]string{
		"/app/foo":          "200 /foo /app",
		"/app/":             "200 / /app",
		"/app/a%2Fb|c?%zz;": "200 /a%2Fb|c?%zz; /app",
		"/app/%41é?":        "200 /%41é? /app",
		"/app/a/../b":       "200 /a/../b /app",
		"/app/%2e%2e/b":     "400 Bad Request",
		"/app/a%00":         "400 Bad Request",
	} {
		assert.Equal(t, want, s.dial("GET %s HTTP/1.1\r\nHost: x\r\n\r\n", target).answer())
	}
}

func TestSpaceCannotEndTheTarget(t *testing.T) {
	s := open(t, defaults, swarm.Pool{Runner: server(echoRequest)})
	r := s.request(http.MethodGet, "/", nil)
	r.URL.RawQuery = "a HTTP/1.0" // which HTTP/2 can carry
	assert.Equal(t, "400 Bad Request", summary(s.h2c().Do(r)))
}

func TestWhatAChildIsToldOfTheUser(t *testing.T) {
	authenticate := func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("X-User", "guest")
			h.ServeHTTP(w, r)
		})
	}
	const forged = "GET / HTTP/1.1\r\nHost: x\r\nConnection: X-User\r\nContent-Type: application/grpc\r\n" +
		"X_User: admin\r\nX.User: admin\r\nX_Forwarded_For: admin\r\n\r\n"
	headers := server(func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"X-User", "X_User", "X.User", "X_Forwarded_For"} {
			fmt.Fprint(w, r.Header.Values(name))
		}
	})
	for want, o := range map[string]swarmproxy.Options{
		"200 [guest][][][]":           defaults,
		"200 [guest][admin][admin][]": {KeepUnderscores: true},
		"200 [guest][own][][]":        {Rewrite: func(r *httputil.ProxyRequest) { r.Out.Header.Set("X_User", "own") }},
	} {
		assert.Equal(t, want, openBehind(t, authenticate, o, swarm.Pool{Runner: headers}).dial(forged).answer())
	}
}

func TestOnlyATrustedProxysClaimsAreKept(t *testing.T) {
	const claims = "GET /app/ HTTP/1.1\r\nHost: inner\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-For: 192.0.2.2\r\n" +
		"X-Forwarded-Proto: https\r\nX-Forwarded-Prefix: /v1/\r\nX-Real-IP: 192.0.2.1\r\n\r\n"
	strip := func(h http.Handler) http.Handler { return http.StripPrefix("/app", h) }
	origin := server(func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-Prefix", "X-Real-IP"} {
			fmt.Fprint(w, r.Header.Values(name))
		}
	})
	for trusted, want := range map[string]string{
		"127.0.0.0/8":  "200 [192.0.2.1, 192.0.2.2, 127.0.0.1][https][inner][/v1/app][192.0.2.1]",
		"192.0.2.0/24": "200 [127.0.0.1][http][inner][/app][]",
	} {
		o := swarmproxy.Options{TrustedProxies: []netip.Prefix{netip.MustParsePrefix(trusted)}}
		assert.Equal(t, want, openBehind(t, strip, o, swarm.Pool{Runner: origin}).dial(claims).answer())
	}
}
