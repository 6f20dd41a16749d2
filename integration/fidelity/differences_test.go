//go:build linux

package fidelity

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// A difference is a way in which the proxy is meant to differ from nginx. TestTable fails if one of
// its edits is not needed.
type difference struct {
	name  string
	edits []edit
}

// An edit turns what was seen through nginx into what must be seen through the proxy. It changes the
// latter only to take out what is not promised.
type edit func(*outcome)

// The edits are made in this order.
var differences = []difference{
	{"a header may be larger than nginx's buffers", []edit{
		func(o *outcome) { o.onlyOursServesIf(slices.ContainsFunc(o.asked.header, isLong)) },
		func(o *outcome) { o.onlyOursServesIf(slices.ContainsFunc(o.final.header, isLong)) },
	}},
	{"package http accepts a method in lower case, a folded header, and chunks with a length", []edit{
		func(o *outcome) { o.onlyOursServesIf(o.asked.word(0) == "get") },
		func(o *outcome) { o.onlyOursServesIf(slices.ContainsFunc(o.asked.header, isFolded)) },
		func(o *outcome) { o.onlyOursServesIf(o.asked.chunked() && o.asked.header.has("Content-Length")) },
	}},
	{"package http refuses an unknown expectation, and an answer with two lengths", []edit{
		func(o *outcome) {
			if o.asked.header.has("Expect") && !o.asked.expects100() {
				o.nginx = view{answer: message{start: "HTTP/1.1 417"}}
			}
		},
		func(o *outcome) {
			if strings.Contains(o.final.header.get("Content-Length"), ",") {
				o.nginx.answer = message{start: "HTTP/1.1 502"}
			}
		},
	}},
	{"CONNECT to a host gets 405, as any other does, and not 400", []edit{func(o *outcome) {
		if o.asked.word(0) == http.MethodConnect && o.nginx.answer.status() == http.StatusBadRequest {
			o.nginx.answer.start = "HTTP/1.1 405"
		}
	}}},
	{"each has its own error pages, and may keep the connection after one", []edit{func(o *outcome) {
		if status := o.nginx.answer.status(); status >= 400 && (o.nginx.request.start == "" || status != o.final.status()) {
			for _, v := range o.both() {
				v.answer, v.next = message{start: v.answer.start}, 0
			}
		}
	}}},

	{"Host comes from an absolute target, and is the child's address if the client gives none", []edit{
		func(o *outcome) {
			if strings.HasPrefix(o.asked.word(1), "http://other.example/") {
				o.nginx.request.header.set("Host", "other.example")
				o.nginx.request.header.set("X-Forwarded-Host", "other.example")
			}
		},
		func(o *outcome) {
			if o.nginx.request.start != "" && !o.asked.header.has("Host") {
				o.nginx.request.header.set("Host", o.childAddress)
			}
		},
	}},
	{"all of a client's claims about its origin are dropped", []edit{
		notAsked("Forwarded"), notAsked("X-Real-IP"), notAsked("X-Forwarded-Port"),
	}},
	{"more hop-by-hop headers are dropped", []edit{
		notAsked("Trailer"), notAsked("HTTP2-Settings"), notAsked("Proxy-Connection"), notAsked("Proxy-Authorization"),
		notAnswered("Upgrade"), notAnswered("Proxy-Connection"), notAnswered("Proxy-Authenticate"),
		func(o *outcome) {
			// Package http hides a Connection that says "close", so what that names passes, as in nginx.
			if names := o.final.header.get("Connection"); !strings.Contains(names, "close") {
				for name := range strings.SplitSeq(names, ",") {
					notAnswered(strings.TrimSpace(name))(o)
				}
			}
		},
	}},
	{"package http adds Cache-Control: no-cache to a lone Pragma: no-cache", []edit{
		func(o *outcome) { addNoCache(&o.nginx.request.header) },
		func(o *outcome) { addNoCache(&o.nginx.answer.header) },
	}},

	// nginx takes the first such answer for the final one, and passes on the rest as its body.
	{"102 and 103 pass, except to HTTP/1.0, and a child's 100 does not", []edit{func(o *outcome) {
		if len(o.interim) == 0 {
			return
		}
		o.nginx.interim, o.nginx.answer = nil, o.final.clone()
		o.nginx.answer.header.drop("Connection")
		if !o.asked.old() {
			o.nginx.interim = slices.DeleteFunc(slices.Clone(o.interim), func(m message) bool { return m.status() == http.StatusContinue })
			o.nginx.next = http.StatusAccepted
		}
	}}},
	{"the child's Server, Date and X-Accel headers pass, and the proxy does not name itself", []edit{
		asTheChildSent("Server"), asTheChildSent("Date"), asTheChildSent("X-Accel-Buffering"),
		func(o *outcome) {
			if !o.final.header.has("Date") {
				o.ours.answer.header.drop("Date") // each adds the time
			}
		},
	}},
	{"an answer's trailers pass", []edit{func(o *outcome) {
		if o.nginx.answer.chunked() {
			o.nginx.answer.trailer = slices.Clone(o.final.trailer)
		}
	}}},
	{"a short answer of unknown length that comes all at once may be given a length", []edit{func(o *outcome) {
		nginx := &o.nginx.answer
		if nginx.header.has("Content-Length") || !o.ours.answer.header.has("Content-Length") || o.asked.word(0) == http.MethodHead {
			return
		}
		nginx.header.drop("Transfer-Encoding")
		nginx.header.set("Content-Length", strconv.Itoa(len(nginx.body)))
		if o.asked.old() && o.asked.header.get("Connection") == "keep-alive" {
			nginx.header.set("Connection", "keep-alive")
			o.nginx.next = http.StatusAccepted
		}
	}}},
	{"package http takes Content-Length from 204 and 304, and Content-Type from 304", []edit{
		notWith(http.StatusNoContent, "Content-Length"),
		notWith(http.StatusNotModified, "Content-Length"), notWith(http.StatusNotModified, "Content-Type"),
	}},
	{"an answer that comes before a streamed upload has ended closes the connection", []edit{func(o *outcome) {
		if o.early && o.streamed {
			o.nginx.answer.header.set("Connection", "close")
		}
	}}},

	{"the status line has the client's version and the standard reason", []edit{func(o *outcome) {
		for _, v := range o.both() {
			v.answer.start = v.answer.word(1)
		}
	}}},
	{"Connection is spelt otherwise, and left out where it says only what is the default", []edit{
		func(o *outcome) {
			if o.nginx.answer.header.get("Connection") == "upgrade" {
				o.nginx.answer.header.set("Connection", "Upgrade")
			}
		},
		func(o *outcome) {
			byDefault := "keep-alive"
			if o.asked.old() {
				byDefault = "close"
			}
			if o.nginx.answer.header.get("Connection") == byDefault && !o.ours.answer.header.has("Connection") {
				o.nginx.answer.header.drop("Connection")
			}
		},
	}},
	{"header names change their case and order, though the values of one name keep theirs", []edit{func(o *outcome) {
		for _, v := range o.both() {
			for _, all := range []fields{v.request.header, v.answer.header, v.answer.trailer} {
				for i, f := range all {
					all[i].name = http.CanonicalHeaderKey(f.name)
				}
				slices.SortStableFunc(all, func(a, b field) int { return strings.Compare(a.name, b.name) })
			}
		}
	}}},
}

func (o *outcome) both() []*view { return []*view{&o.nginx, &o.ours} }

// onlyOursServesIf passes an exchange that nginx refused for the cause, if the proxy served it.
func (o *outcome) onlyOursServesIf(cause bool) {
	if cause && o.nginx.answer.status() >= 400 && o.ours.answer.body == o.final.body {
		o.nginx, o.ours = view{}, view{}
	}
}

func isLong(f field) bool   { return len(f.value) > 8<<10 }
func isFolded(f field) bool { return strings.HasPrefix(f.name, " ") }

func addNoCache(header *fields) {
	if header.get("Pragma") == "no-cache" && !header.has("Cache-Control") {
		header.set("Cache-Control", "no-cache")
	}
}

func notAsked(name string) edit {
	return func(o *outcome) { o.nginx.request.header.drop(name) }
}

func notAnswered(name string) edit {
	return func(o *outcome) {
		if o.final.status() != http.StatusSwitchingProtocols {
			o.nginx.answer.header.drop(name)
		}
	}
}

func notWith(status int, name string) edit {
	return func(o *outcome) {
		if o.nginx.answer.status() == status {
			o.nginx.answer.header.drop(name)
		}
	}
}

func asTheChildSent(name string) edit {
	return func(o *outcome) {
		passed := len(o.nginx.answer.header) > 0 // an error page has been emptied
		o.nginx.answer.header.drop(name)
		if passed && o.final.header.has(name) {
			o.nginx.answer.header.set(name, o.final.header.get(name))
		}
	}
}
