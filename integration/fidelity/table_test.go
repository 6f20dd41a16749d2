//go:build linux

package fidelity

import (
	"fmt"
	"strings"
)

// head joins the lines of a head.
func head(lines ...string) string { return strings.Join(lines, "\r\n") + "\r\n\r\n" }

// ask returns the head of an HTTP/1.1 request.
func ask(methodAndTarget string, header ...string) string {
	return head(append([]string{methodAndTarget + " HTTP/1.1", "Host: shop.example:8000"}, header...)...)
}

// reply returns the head of an HTTP/1.1 answer.
func reply(status string, header ...string) string {
	return head(append([]string{"HTTP/1.1 " + status}, header...)...)
}

func length(body string) string { return fmt.Sprint("Content-Length: ", len(body)) }

func post(body string, header ...string) string {
	return ask("POST /", append(header, length(body))...) + body
}

func ok(body string, header ...string) string {
	return reply("200 OK", append(header, length(body))...) + body
}

const inChunks = "Transfer-Encoding: chunked"

// chunks returns a chunked body, up to its trailers.
func chunks(parts ...string) (body string) {
	for _, part := range parts {
		body += fmt.Sprintf("%x\r\n%s\r\n", len(part), part)
	}
	return body + "0\r\n"
}

func target(target string) exchange {
	return exchange{name: "target " + target, request: ask("GET " + target), answer: ok("hello")}
}

func asking(name string, header ...string) exchange {
	return exchange{name: "request with " + name, request: ask("GET /", header...), answer: ok("hello")}
}

func replying(name string, header ...string) exchange {
	return exchange{name: "answer with " + name, request: ask("GET /"), answer: ok("hello", header...)}
}

var (
	get      = ask("GET /")
	get10    = head("GET / HTTP/1.0", "Host: shop.example")
	hello    = ok("hello")
	inParts  = reply("200 OK", inChunks) + chunks("hel", "lo") + "\r\n"
	tooLarge = reply("413 Request Entity Too Large", "Connection: close", length("no")) + "no"
	large    = strings.Repeat("0123456789abcdef", 1<<19) // more than sockets hold
)

var table = []exchange{
	target("/"), target("/a%2Fb|c"), target("/a%2fb"), target("/%41%7e"), target("/a%20b+c"), target("/%25%32%46"),
	target("/é"), target("/%C3%A9%FF"), target("/\xff"), target(`/"<>[\]^{|}` + "`"), target("/a;b=c,d:e@f!$&'()*"),
	target("//"), target("//a//b"), target("//other.example/a|b"), target("/a/./b/../c"), target("/a/%2e%2e/b"), target("/..."),
	target("/?"), target("/??"), target("/?a=1;b=2&a=%zz&&c"), target("/?a=%00&b=/../.."), target("/a#b"), target("/a?b#c"),
	target("http://shop.example:8000/a%2Fb|c?d"), target("http://shop.example:8000"), target("http://shop.example:8000?a"),
	target("http://other.example/a"),
	target("/.."), target("/a/../../b"), target("/%2e%2E/a"), target("/a/..%2F..%2Fb"), target("/a//../../b"),
	target("/a%00b"), target("/a%"), target("/%zz"), target("a"), target("*"),

	{name: "an unknown method", request: ask("PURGE /"), answer: hello},
	{name: "a method in lower case", request: ask("get /"), answer: hello},
	{name: "OPTIONS", request: ask("OPTIONS /"), answer: hello},
	{name: "TRACE", request: ask("TRACE /"), answer: hello},
	{name: "CONNECT to a path", request: ask("CONNECT /"), answer: hello},
	{name: "CONNECT", request: ask("CONNECT shop.example:8000"), answer: hello},

	asking("repeated headers", "X-A: 2", "X-B: b", "X-A: 1", "X-A: 2", "Cookie: a=1", "Cookie: b=2"),
	asking("empty headers", "X-A:", "X-B: ", "X-B: b", "Accept-Encoding:"),
	asking("a User-Agent", "User-Agent: curl/8"),
	asking("an empty User-Agent", "User-Agent:"),
	asking("two User-Agents", "User-Agent: a", "User-Agent: b"),
	asking("odd values", "X-A:   a  \t b  ", "X-B: \xff\"é,;"),
	asking("names in any case", "x-lower: a", "X-UPPER: b", "SOAPAction: c"),
	asking("odd names", "X_User: admin", "X.User: admin", "X~User: admin", "X-User2: guest"),
	asking("Pragma", "Pragma: no-cache"),
	asking("credentials", "Authorization: Basic YTpi", "Accept-Encoding: gzip", "Via: 1.1 a"),
	asking("Connection: close", "Connection: close"),
	asking("hop-by-hop headers", "Connection: keep-alive", "Keep-Alive: timeout=5", "TE: gzip"),
	asking("TE: trailers", "Connection: TE", "TE: trailers"),
	asking("headers for a proxy", "Proxy-Connection: keep-alive", "Proxy-Authorization: Basic YTpi"),
	asking("a header that Connection names", "Connection: X-User, X-Forwarded-For", "X-User: guest"),
	asking("an upgrade to h2c", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"),
	asking("a forged origin", "X-Forwarded-For: 192.0.2.1", "X-Forwarded-Host: a", "X-Forwarded-Proto: https"),
	asking("other claims of origin", "Forwarded: for=192.0.2.1", "X-Real-IP: 192.0.2.1", "X-Forwarded-Port: 1"),
	asking("a large header", "Cookie: "+strings.Repeat("a", 20_000)),
	asking("two Hosts", "Host: other.example"),
	asking("a folded header", "X-A: a", " b"),
	asking("an unknown expectation", "Expect: nothing"),
	{name: "no Host", request: head("GET / HTTP/1.1"), answer: hello},

	replying("repeated headers", "Set-Cookie: b=2", "X-A: a", "Set-Cookie: a=1", "Vary: A", "Vary: B"),
	replying("empty headers", "X-A:", "X-B: ", "X-B: b"),
	replying("odd names and values", "x-lower: a", "X_Under: \xff\"é", "X.Dot:   a  b ", "ETag: \"a\""),
	replying("a Server and a Date", "Server: child", "Date: Mon, 01 Jan 2001 00:00:00 GMT"),
	replying("a Content-Type", "Content-Type: text/plain;charset=latin1"),
	replying("an encoding", "Content-Encoding: gzip"),
	replying("Pragma", "Pragma: no-cache"),
	replying("hop-by-hop headers", "Connection: keep-alive", "Keep-Alive: timeout=5"),
	replying("headers for a proxy", "Proxy-Authenticate: Basic", "Proxy-Connection: keep-alive"),
	replying("an offer to upgrade", "Connection: Upgrade", "Upgrade: h2"),
	replying("only Upgrade", "Upgrade: h2"),
	replying("a header that Connection names", "Connection: X-Private", "X-Private: a"),
	replying("orders for nginx", "X-Accel-Buffering: no"),
	replying("a large header", "Set-Cookie: "+strings.Repeat("a", 20_000)),
	replying("two lengths", "Content-Length: 4"),
	{name: "HTML with no Content-Type", request: get, answer: ok("<!DOCTYPE html><p>")},
	{name: "Connection: close from the child", request: get, answer: ok("hello", "Connection: close"), hangUp: true},
	{name: "Connection: close that also names a header", request: get, answer: ok("hello", "Connection: close, X-Private", "X-Private: a"), hangUp: true},
	{name: "a reason of the child's own", request: get, answer: reply("200 Fine", length(""))},
	{name: "an unknown status", request: get, answer: reply("599 Odd", length(""))},
	{name: "an error", request: get, answer: reply("503 Service Unavailable", "Retry-After: 1", length("later")) + "later"},
	{name: "a relative redirect", request: get, answer: reply("302 Found", "Location: /a%2Fb|c?d", length(""))},
	{name: "a redirect to another site", request: get, answer: reply("302 Found", "Location: https://other.example:1/a", length(""))},

	{name: "HEAD", request: ask("HEAD /"), answer: reply("200 OK", length("hello"))},
	{name: "HEAD with no length", request: ask("HEAD /"), answer: reply("200 OK")},
	{name: "HEAD in chunks", request: ask("HEAD /"), answer: reply("200 OK", inChunks)},
	{name: "HEAD answered with a body", request: ask("HEAD /"), answer: hello},
	{name: "204", request: get, answer: reply("204 No Content", "X-A: a")},
	{name: "204 with a length", request: get, answer: reply("204 No Content", length(""), "Content-Type: text/plain")},
	{name: "204 with a body", request: get, answer: reply("204 No Content", length("hello")) + "hello"},
	{name: "304", request: ask("GET /", `If-None-Match: "a"`), answer: reply("304 Not Modified", `Etag: "a"`)},
	{name: "304 with a length", request: get, answer: reply("304 Not Modified", length("hello"), "Content-Type: text/plain")},
	{name: "a condition that the child ignores", request: ask("GET /", `If-None-Match: "a"`), answer: ok("hello", `Etag: "a"`)},
	{name: "a range", request: ask("GET /", "Range: bytes=1-2", `If-Range: "a"`), answer: reply("206 Partial Content", "Content-Range: bytes 1-2/5", length("el")) + "el"},
	{name: "a range that the child ignores", request: ask("GET /", "Range: bytes=1-2,4-"), answer: ok("hello", "Accept-Ranges: bytes")},
	{name: "a range past the end", request: ask("GET /", "Range: bytes=9-"), answer: reply("416 Requested Range Not Satisfiable", "Content-Range: bytes */5", length(""))},

	{name: "103", request: get, answer: reply("103 Early Hints", "Link: </a.css>") + ok("hello", "X-A: a", "Connection: close"), hangUp: true},
	{name: "102 twice", request: get, answer: reply("102 Processing") + reply("102 Processing") + ok("hello", "Connection: close"), hangUp: true},
	{name: "100 from the child", request: post("hello"), answer: reply("100 Continue") + ok("hello", "Connection: close"), hangUp: true},
	{
		name: "a WebSocket", request: ask("GET /", "Connection: keep-alive, Upgrade", "Upgrade: websocket", "Sec-Websocket-Key: a"),
		answer: reply("101 Switching Protocols", "Connection: upgrade", "Upgrade: websocket", "Sec-Websocket-Accept: b") + "first", hangUp: true,
	},
	asking("a WebSocket that the child declines", "Connection: Upgrade", "Upgrade: websocket"),

	{name: "POST", request: post("hello", "Content-Type: application/x-www-form-urlencoded"), answer: hello},
	{name: "an empty POST", request: post(""), answer: hello},
	{name: "a POST with no length", request: ask("POST /"), answer: hello},
	{name: "a GET with an empty body", request: ask("GET /", length("")), answer: hello},
	{name: "a DELETE with an empty body", request: ask("DELETE /", length("")), answer: hello},
	{name: "a GET with a body", request: ask("GET /", length("hello")) + "hello", answer: hello},
	{name: "large bodies", request: post(large), answer: ok(large)},
	{name: "a request in chunks", request: ask("POST /", inChunks) + "3;a=b\r\nhel\r\n02\r\nlo\r\n0\r\n\r\n", answer: hello},
	{name: "a request in no chunks", request: ask("POST /", inChunks) + chunks() + "\r\n", answer: hello},
	{name: "a request with trailers", request: ask("POST /", inChunks, "Trailer: X-Sum") + chunks("hello") + head("X-Sum: 1"), answer: hello},
	{name: "a request with a bad chunk", request: ask("POST /", inChunks) + "zz\r\nhello\r\n0\r\n\r\n", answer: hello},
	{name: "a request with chunks and a length", request: ask("POST /", inChunks, length("a")) + chunks("hello") + "\r\n", answer: hello},
	{name: "a request with two lengths", request: post("hello", "Content-Length: 4"), answer: hello},
	{name: "a request in an unknown coding", request: ask("POST /", "Transfer-Encoding: gzip"), answer: hello},
	{name: "Expect", request: post("hello", "Expect: 100-continue"), answer: hello},
	{name: "Expect with chunks", request: ask("PUT /", "Expect: 100-Continue", inChunks) + chunks("hello") + "\r\n", answer: hello},
	{name: "Expect with a bad path", request: ask("POST /..", "Expect: 100-continue", length("hello")) + "hello", answer: hello},
	{name: "a streamed POST", request: post("hello"), answer: hello, streamed: true},
	{name: "a streamed POST with Expect", request: post("hello", "Expect: 100-continue"), answer: hello, streamed: true},
	{name: "a streamed request in chunks", request: ask("POST /", inChunks) + chunks("a", large) + head("X-Sum: 1"), answer: hello, streamed: true},

	{name: "an answer in chunks", request: get, answer: inParts},
	{name: "an answer in no chunks", request: get, answer: reply("200 OK", inChunks) + chunks() + "\r\n"},
	{name: "an answer with trailers", request: get, answer: reply("200 OK", inChunks, "Trailer: X-Sum") + chunks("hello") + head("X-Sum: 1", "X-Sum: 2")},
	{name: "an answer with unannounced trailers", request: get, answer: reply("200 OK", inChunks) + chunks("hello") + head("X-Sum: 1")},
	{name: "an answer with only trailers", request: get, answer: reply("200 OK", inChunks) + chunks() + head("X-Sum: 1")},
	{name: "an answer that lasts until the end", request: get, answer: reply("200 OK") + "hello", hangUp: true},
	{name: "an answer that is too long", request: get, answer: hello + hello},
	{name: "an answer that is too short", request: get, answer: reply("200 OK", length("hello")) + "hel", hangUp: true},
	{name: "an answer that ends between chunks", request: get, answer: reply("200 OK", inChunks) + "3\r\nhel\r\n", hangUp: true},
	{name: "an answer that ends in its head", request: post("hello"), answer: "HTTP/1.1 200 OK\r\nX-A: a\r\n", hangUp: true},
	{name: "no answer", request: post("hello"), hangUp: true},

	{name: "HTTP/1.0", request: get10, answer: hello},
	{name: "HTTP/1.0 with no Host", request: head("GET / HTTP/1.0"), answer: hello},
	{name: "HTTP/1.0 kept alive", request: head("GET / HTTP/1.0", "Host: a", "Connection: keep-alive"), answer: hello},
	{name: "HTTP/1.0 answered in chunks", request: get10, answer: inParts},
	{name: "HTTP/1.0 kept alive and answered in chunks", request: head("GET / HTTP/1.0", "Host: a", "Connection: keep-alive"), answer: inParts},
	{name: "HTTP/1.0 with Expect", request: head("POST / HTTP/1.0", "Host: a", "Expect: 100-continue", length("hello")) + "hello", answer: hello},
	{name: "HTTP/1.0 and 103", request: get10, answer: reply("103 Early Hints") + ok("hello", "Connection: close"), hangUp: true},
	{name: "HTTP/1.0 from the child", request: get, answer: head("HTTP/1.0 200 OK") + "hello", hangUp: true},

	{name: "an early refusal", request: post(large), answer: tooLarge, early: true, hangUp: true},
	{name: "an early answer", request: post(large), answer: hello, early: true},
	{name: "an early refusal of half an upload", request: ask("POST /", length("hello")) + "hel", answer: tooLarge, early: true, streamed: true, hangUp: true},
	{name: "an early answer to half an upload", request: ask("POST /", inChunks) + "3\r\nhel\r\n", answer: inParts, early: true, streamed: true},
}
