package swarmproxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/swarm/swarm/swarmproxy/internal/upstream"
)

// compose makes the request that a child is to get, and refuses one that is unsafe to pass on.
func (x *exchange) compose() (err error) {
	offers := x.classify()
	header := x.requestHeader()
	x.setOrigin(header)
	if x.kind == upgrade {
		header["Connection"], header["Upgrade"] = []string{"Upgrade"}, []string{offers}
	} else if x.protocol == HTTP2 && hasToken(x.in.Header["Te"], "trailers") {
		header["Te"] = []string{"trailers"}
	}
	r := x.in
	if x.options.Rewrite != nil {
		r = x.rewrite(header)
		header = r.Header
	}
	x.out = upstream.Request{Context: r.Context(), Method: r.Method, Host: r.Host, Header: header, Informer: x}
	if r.Body != nil && r.ContentLength != 0 {
		x.upload = x.newUpload(r)
	} else if _, announced := x.in.Header["Content-Length"]; announced {
		x.out.Body = http.NoBody
	}

	if r.Method == http.MethodConnect || r.Method == http.MethodTrace {
		return statusError{http.StatusMethodNotAllowed, fmt.Errorf("the method %s is not passed on", r.Method)}
	}
	if x.out.Target, err = target(r); err != nil {
		return statusError{http.StatusBadRequest, err}
	}
	if r.Method == "" || breaksLine(r.Method) || breaksLine(r.Host) {
		return statusError{http.StatusBadRequest, errors.New("the method or the host is malformed")}
	}
	return nil
}

// classify sets the kind and the protocol. For an upgrade it returns the protocols on offer.
func (x *exchange) classify() (offers string) {
	in := x.in
	if offers = upgradeOffers(in); offers != "" {
		x.kind, x.protocol = upgrade, HTTP1
		return offers
	}
	x.protocol = x.options.Protocol
	if x.protocol == HTTP1 || x.protocol == Auto && in.ProtoMajor != 2 {
		x.protocol = HTTP1
		return ""
	}
	// What is taken for gRPC goes only over HTTP/2, so that no client can use its exemptions on another child.
	switch media := in.Header.Get("Content-Type"); {
	case strings.HasPrefix(media, "application/grpc") && !strings.HasPrefix(media, "application/grpc-web"):
		x.kind, x.protocol = grpc, HTTP2
	case x.protocol == Auto && in.TLS != nil:
		x.protocol = HTTP1
	}
	return ""
}

// upgradeOffers leaves out HTTP itself, and TLS. Requests in such a tunnel would escape the host's rules.
func upgradeOffers(r *http.Request) string {
	if r.ProtoMajor != 1 || r.ProtoMinor == 0 || r.Header["Upgrade"] == nil || !hasToken(r.Header["Connection"], "upgrade") {
		return ""
	}
	return strings.Join(slices.DeleteFunc(slices.Collect(tokens(r.Header["Upgrade"])), func(offer string) bool {
		name, _, _ := strings.Cut(strings.ToLower(offer), "/")
		return name == "http" || name == "tls" || name == "h2" || strings.HasPrefix(name, "h2c")
	}), ", ")
}

// requestHeader keeps a header that Connection merely names, as nginx does. A client could
// otherwise remove one that the host's middleware has set.
func (x *exchange) requestHeader() http.Header {
	anyName := x.options.KeepUnderscores || x.kind == grpc
	x.origin.trusted = x.trusts(x.in.RemoteAddr)
	header := make(http.Header, len(x.in.Header)+3)
	for name, values := range x.in.Header {
		switch plain := isPlain(name); {
		case isHopByHop(name), name == "Expect", isFraming(name):
		case !plain && !anyName:
		case claimsAnOrigin(name) && (!plain || !x.origin.trusted):
		default:
			header[name] = values
		}
	}
	return header
}

// rewrite gives the host a request of its own to edit.
func (x *exchange) rewrite(header http.Header) *http.Request {
	out := x.in.WithContext(x.in.Context())
	out.URL, out.Header, out.Body, out.Close = new(*x.in.URL), header.Clone(), nil, false
	if out.URL.Scheme = "http"; x.in.Body != nil && x.in.ContentLength != 0 {
		out.Body = clientsBody{x.in.Body}
	}
	r := &httputil.ProxyRequest{In: x.in, Out: out}
	x.options.Rewrite(r)
	out = r.Out
	if out.Header == nil {
		out.Header = http.Header{}
	}
	for name := range out.Header {
		if isFraming(http.CanonicalHeaderKey(name)) {
			delete(out.Header, name)
		}
	}
	if out.ContentLength == 0 && out.Body != nil && out.Body != http.NoBody {
		out.ContentLength = -1 // as for any request of a client
	}
	return out
}

// clientsBody is the body that Rewrite is given. It is for the server to close.
type clientsBody struct{ io.Reader }

func (clientsBody) Close() error { return nil }

// target returns the path and the query as the client wrote them, unless the host has changed them.
func target(r *http.Request) (string, error) {
	u, path := r.URL, sentPath(r.URL)
	switch {
	case r.RequestURI == "*" && r.Method == http.MethodOptions:
	case r.RequestURI == "*" || u.Opaque != "" && !strings.HasPrefix(u.Opaque, "/"):
		return "", errors.New("the target is not a path")
	case u.Opaque != "":
		path = u.Opaque
	case strings.IndexByte(u.Path, 0) >= 0 || climbsAboveRoot(u.Path):
		return "", errors.New("the path has a NUL, or leads above its root")
	case !strings.HasPrefix(path, "/"): // http.StripPrefix has taken the slash
		path = "/" + path
	}
	if u.RawQuery != "" || u.ForceQuery {
		path += "?" + u.RawQuery
	}
	if breaksLine(path) {
		return "", errors.New("the target has a space or a control character")
	}
	return path, nil
}

// sentPath differs from EscapedPath, which escapes the whole path anew if it has a byte such as "|".
func sentPath(u *url.URL) string {
	if u.RawPath != "" && !breaksLine(u.RawPath) && !strings.Contains(u.RawPath, "?") {
		if path, err := url.PathUnescape(u.RawPath); err == nil && path == u.Path {
			return u.RawPath
		}
	}
	return u.EscapedPath()
}

func climbsAboveRoot(path string) bool {
	if !strings.Contains(path, "..") {
		return false
	}
	depth := 0
	for segment := range strings.SplitSeq(path, "/") {
		switch segment {
		case "", ".":
		case "..":
			depth--
		default:
			depth++
		}
		if depth < 0 {
			return true
		}
	}
	return false
}

func breaksLine(text string) bool {
	for i := range len(text) {
		if text[i] <= ' ' || text[i] == 0x7f {
			return true
		}
	}
	return false
}
