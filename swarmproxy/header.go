package swarmproxy

import (
	"iter"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
)

// isHopByHop reports whether a header concerns only the connection that it came on.
func isHopByHop(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings",
		"Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization":
		return true
	}
	return false
}

// isFraming reports whether a header of a request is written from its other fields.
func isFraming(name string) bool {
	return name == "Host" || name == "Content-Length" || name == "Transfer-Encoding"
}

// isPlain reports whether a name has only letters, digits and hyphens.
func isPlain(name string) bool {
	for i := range len(name) {
		if !isAlphanumeric(rune(name[i])) && name[i] != '-' {
			return false
		}
	}
	return true
}

func isAlphanumeric(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// tokens yields the items of a header that is a list.
func tokens(values []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, value := range values {
			for token := range strings.SplitSeq(value, ",") {
				if token = textproto.TrimString(token); token != "" && !yield(token) {
					return
				}
			}
		}
	}
}

func hasToken(values []string, wanted string) bool {
	for token := range tokens(values) {
		if strings.EqualFold(token, wanted) {
			return true
		}
	}
	return false
}

// passHeader adds an answer's headers to those that the host's middleware has set. Package http
// removes a Connection that says "close", so the headers which that names stay, as in nginx.
func passHeader(to, from http.Header) {
	connection := from["Connection"]
	for name, values := range from {
		if isHopByHop(name) || hasToken(connection, name) {
			continue
		}
		if set := to[name]; len(set) > 0 && name != "Content-Length" {
			values = slices.Concat(set, values)
		}
		to[name] = values
	}
}
