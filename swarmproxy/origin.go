package swarmproxy

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// origin is how the public reaches the site: what a child is told, and where its redirects are to lead.
type origin struct {
	trusted      bool // the request comes from one of TrustedProxies
	scheme, host string
	prefix       string // that the host has stripped

	values [3]string // spares the headers an allocation each
}

func (p *proxy) trusts(remote string) bool {
	if len(p.options.TrustedProxies) == 0 {
		return false
	}
	from, err := netip.ParseAddrPort(remote)
	address := from.Addr().WithZone("")
	return err == nil && slices.ContainsFunc(p.options.TrustedProxies, func(p netip.Prefix) bool {
		return p.Contains(address) || p.Contains(address.Unmap())
	})
}

// claimsAnOrigin also knows the names with other punctuation, which CGI and WSGI take for the same.
func claimsAnOrigin(name string) bool {
	if name == "Forwarded" {
		return true
	}
	if len(name) < len("X-Real-Ip") || name[0] != 'X' && name[0] != 'x' {
		return false
	}
	name = strings.Map(func(c rune) rune {
		if isAlphanumeric(c) {
			return c
		}
		return '-'
	}, name)
	const forwarded = "X-Forwarded-"
	return strings.EqualFold(name, "X-Real-Ip") || len(name) >= len(forwarded) && strings.EqualFold(name[:len(forwarded)], forwarded)
}

// setOrigin adds to the headers of a trusted proxy. Anyone else's are gone by now.
func (x *exchange) setOrigin(header http.Header) {
	o, in := &x.origin, x.in
	o.values[0], o.values[1] = "http", in.Host
	if in.TLS != nil {
		o.values[0] = "https"
	}
	o.scheme = firstOrSet(header, "X-Forwarded-Proto", o.values[0:1:1])
	o.host = firstOrSet(header, "X-Forwarded-Host", o.values[1:2:2])

	if client, _, err := net.SplitHostPort(in.RemoteAddr); err == nil {
		if earlier := header["X-Forwarded-For"]; len(earlier) > 0 {
			client = strings.Join(earlier, ", ") + ", " + client
		}
		o.values[2] = client
		header["X-Forwarded-For"] = o.values[2:]
	}
	if o.prefix = strippedPrefix(in); o.prefix != "" {
		header.Set("X-Forwarded-Prefix", strings.TrimSuffix(header.Get("X-Forwarded-Prefix"), "/")+o.prefix)
	}
}

// firstOrSet returns the first item of a header, which it sets if there is none.
func firstOrSet(header http.Header, name string, own []string) string {
	for first := range tokens(header[name]) {
		return first
	}
	if own[0] != "" {
		header[name] = own
	}
	return own[0]
}

// strippedPrefix is what the host has taken off the start of the request's path, as
// http.StripPrefix does, without a slash at its end.
func strippedPrefix(r *http.Request) string {
	sent, _, _ := strings.Cut(r.RequestURI, "?")
	if sent == r.URL.Path {
		return ""
	}
	prefix, found := strings.CutSuffix(sent, sentPath(r.URL))
	// A browser takes a path that starts with two slashes for another host.
	if !found || !strings.HasPrefix(prefix, "/") || strings.HasPrefix(prefix, "//") || strings.Contains(prefix, `\`) {
		return ""
	}
	return strings.TrimSuffix(prefix, "/")
}

// relocate makes a redirect within the site lead to its public address, under the stripped prefix.
// A child that knows of those has done so already.
func (x *exchange) relocate(location string) string {
	to, err := url.Parse(location)
	if err != nil || to.Host == "" && to.Scheme != "" {
		return location
	}
	o, site, path := &x.origin, "", location
	if to.Host != "" {
		_, path, _ = strings.Cut(location, "//")
		path = path[strings.IndexAny(path+"/", "/?#"):]
		site = strings.TrimSuffix(location, path)
		switch {
		case strings.EqualFold(to.Host, o.host):
		case o.host != "" && x.isChild(to):
			site = o.scheme + "://" + o.host
		case !strings.EqualFold(to.Host, x.in.Host):
			return location
		}
	}
	if escaped := sentPath(to); strings.HasPrefix(escaped, "/") && !strings.HasPrefix(escaped+"/", o.prefix+"/") {
		path = o.prefix + path
	}
	return site + path
}

// isChild reports whether a URL has the child's own address. nginx makes one from the name in the
// request's Host and the port that it listens on, or no port if that is a Unix socket.
func (x *exchange) isChild(to *url.URL) bool {
	network, address := x.lease.Child().Address()
	own, name := url.URL{Host: address}, to.Hostname()
	asked := strings.EqualFold(name, (&url.URL{Host: cmp.Or(x.out.Host, address)}).Hostname())
	if network == "unix" {
		return asked && to.Scheme == "http" && to.Port() == ""
	}
	ip, _ := netip.ParseAddr(name)
	return to.Port() == own.Port() && (asked || name == own.Hostname() || name == "localhost" || ip.IsLoopback() || ip.IsUnspecified())
}
