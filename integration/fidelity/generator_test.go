//go:build linux

package fidelity

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
)

// A generator makes exchanges that mix what the table tries one thing at a time.
type generator struct{ *rand.Rand }

var (
	pathParts = []string{
		"/", "/", "/", "a", "B", ".", "..", "%2e", "%2F", "%2f", "%5C", "%20", "%25", "%3F", "%23", "%41", "%0A", "%C3%A9", "%FF",
		"é", "|", "+", ";", ":", "@", "=", "*", "~", `\`, `"`, "[", "}", "^",
	}
	queryParts    = append([]string{"&", "&", "?", "%", "%zz", "%00"}, pathParts...)
	freeNames     = []string{"X-A", "x-a", "X-B", "X-LONGER-2", "X_A", "X.A", "Accept", "Cookie", "Set-Cookie", "Cache-Control", "Link", "Via"}
	freeValues    = []string{"", "", "a", "b", "a, b", "a=1; b=2", `"a,\"b"`, "a  \tb", "  a ", "é\xff", "no-cache"}
	requestFields = []string{
		"Keep-Alive: 5", "TE: trailers", "Upgrade: h2c",
		"Proxy-Connection: close", "Proxy-Authorization: a", "X-Forwarded-For: 192.0.2.1", "Forwarded: for=192.0.2.1", "User-Agent: a",
		"Range: bytes=0-1", `If-None-Match: "a"`, "Accept-Encoding: gzip", "Content-Type: text/plain", "Authorization: a",
	}
	answerFields = []string{
		"Connection: X-B", "Keep-Alive: timeout=5", "Proxy-Authenticate: a", "Server: child", "Content-Type: text/html", `ETag: "a"`,
		"Content-Range: bytes 0-1/5", "Accept-Ranges: bytes", "Location: /a|b", "Content-Encoding: gzip",
		"Last-Modified: Mon, 01 Jan 2001 00:00:00 GMT",
	}
)

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) join(parts []string) (text string) {
	for range g.IntN(8) {
		text += pick(g, parts...)
	}
	return text
}

// header returns some of the fixed lines, each once at most, among lines that may repeat.
func (g generator) header(fixed []string) (lines []string) {
	for _, line := range fixed {
		if g.oneIn(8) {
			lines = append(lines, line)
		}
	}
	for range g.IntN(6) {
		lines = append(lines, pick(g, freeNames...)+pick(g, ":", ": ")+pick(g, freeValues...))
	}
	g.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return lines
}

// body returns random bytes, in sizes about those of common buffers.
func (g generator) body() string {
	body := make([]byte, pick(g, 0, 0, 10, 10, 512, 2<<10, 4<<10, 32<<10, 64<<10)+g.IntN(2))
	for i := range body {
		body[i] = byte(g.Uint32())
	}
	return string(body)
}

// framed returns the lines that announce a body, and the body as it is sent.
func (g generator) framed(chunked bool) (header []string, wire string) {
	body := g.body()
	if !chunked {
		return []string{length(body)}, body
	}
	var parts []string
	for body != "" {
		n := 1 + g.IntN(len(body))
		parts, body = append(parts, body[:n]), body[n:]
	}
	if g.oneIn(3) {
		return []string{inChunks, pick(g, "Trailer: X-Sum", "X-No-Trailer: a")}, chunks(parts...) + head("X-Sum: 1")
	}
	return []string{inChunks}, chunks(parts...) + "\r\n"
}

func (g generator) exchange() (x exchange) {
	method := pick(g, "GET", "GET", "GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
	x.request = g.request(method)
	x.answer, x.hangUp = g.answer(method)
	x.streamed = !x.requestHead().chunked() && g.oneIn(4) // how nginx streams chunks depends on when they come
	return x
}

func (g generator) request(method string) string {
	target, old := "/"+g.join(pathParts), g.oneIn(6)
	if g.oneIn(2) {
		target += "?" + g.join(queryParts)
	}
	start := method + " " + target + " HTTP/1.1"
	if old {
		start = method + " " + target + " HTTP/1.0"
	}
	lines := append([]string{start, "Host: " + pick(g, "shop.example", "Shop.Example:8000", "[::1]:80")}, g.header(requestFields)...)
	if g.oneIn(2) {
		lines = append(lines, "Connection: "+pick(g, "close", "keep-alive", "X-A, TE"))
	}
	if !strings.HasPrefix(method, "P") && !g.oneIn(8) {
		return head(lines...)
	}
	framing, body := g.framed(!old && g.oneIn(2))
	if body != "" && g.oneIn(4) {
		lines = append(lines, "Expect: 100-continue")
	}
	return head(append(lines, framing...)...) + body
}

func (g generator) answer(method string) (answer string, hangUp bool) {
	status := pick(g, 200, 200, 200, 201, 204, 206, 301, 304, 404, 416, 500)
	lines, body := g.header(answerFields), ""
	if g.oneIn(8) {
		lines, hangUp = append(lines, "Connection: close"), true
	}
	switch {
	case status == http.StatusNoContent || status == http.StatusNotModified:
	case hangUp && g.oneIn(2):
		body = g.body()
	default:
		var framing []string
		framing, body = g.framed(g.oneIn(2))
		lines = append(lines, framing...)
	}
	if method == http.MethodHead {
		body = ""
	}
	return reply(fmt.Sprint(status, " ", http.StatusText(status)), lines...) + body, hangUp
}
