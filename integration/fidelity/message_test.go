//go:build linux

package fidelity

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
)

// A message is a request or an answer as it was on the wire, but for the sizes of its chunks.
// Package http would tidy away what is to be compared.
type message struct {
	start           string // the first line; empty if no message came
	header, trailer fields
	body            string
	sum             uint32 // of the body
	broken          bool   // the connection ended before the message did
}

type (
	field  struct{ name, value string }
	fields []field
)

func (f field) is(name string) bool { return strings.EqualFold(f.name, name) }

func (all fields) has(name string) bool {
	return slices.ContainsFunc(all, func(f field) bool { return f.is(name) })
}

// get joins the values of a name.
func (all fields) get(name string) string {
	var values []string
	for _, f := range all {
		if f.is(name) {
			values = append(values, f.value)
		}
	}
	return strings.Join(values, ",")
}

func (all *fields) drop(names ...string) {
	*all = slices.DeleteFunc(*all, func(f field) bool { return slices.ContainsFunc(names, f.is) })
}

func (all *fields) set(name, value string) {
	all.drop(name)
	*all = append(*all, field{name, value})
}

// word returns a part of the first line.
func (m message) word(i int) string {
	return append(strings.SplitN(m.start, " ", 3), "", "")[i]
}

func (m message) status() int {
	status, _ := strconv.Atoi(m.word(1))
	return status
}

func (m message) interim() bool { return m.status()/100 == 1 && m.status() != 101 }

func (m message) chunked() bool {
	return strings.EqualFold(m.header.get("Transfer-Encoding"), "chunked")
}

// old reports whether a request is in HTTP/1.0.
func (m message) old() bool { return m.word(2) == "HTTP/1.0" }

func (m message) expects100() bool { return strings.EqualFold(m.header.get("Expect"), "100-continue") }

func readHead(r *bufio.Reader) (m message) {
	line, _ := r.ReadString('\n')
	m.start = strings.TrimSuffix(line, "\r\n")
	m.header, m.broken = readFields(r)
	return m
}

func readFields(r *bufio.Reader) (all fields, broken bool) {
	for {
		line, err := r.ReadString('\n')
		if err != nil || line == "\r\n" {
			return all, err != nil
		}
		name, value, _ := strings.Cut(line, ":")
		all = append(all, field{name, strings.Trim(value, " \t\r\n")})
	}
}

// readBody reads the body that the header announces. If it announces none, and toEnd is set, the
// body lasts until the connection ends.
func (m *message) readBody(r *bufio.Reader, toEnd bool) {
	var (
		body strings.Builder
		err  error
	)
	switch length, invalid := strconv.ParseInt(m.header.get("Content-Length"), 10, 64); {
	case m.chunked():
		if _, err = io.Copy(&body, httputil.NewChunkedReader(r)); err == nil {
			m.trailer, m.broken = readFields(r)
		}
	case invalid == nil:
		_, err = io.CopyN(&body, r, length)
	case toEnd:
		_, err = io.Copy(&body, r)
	}
	m.body, m.broken = body.String(), m.broken || err != nil
	m.sum = crc32.ChecksumIEEE([]byte(m.body))
}

func (m message) clone() message {
	m.header, m.trailer = slices.Clone(m.header), slices.Clone(m.trailer)
	return m
}

func (m message) String() string {
	if m.start == "" {
		return "  nothing\n"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "  %q\n", m.start)
	for _, f := range m.header {
		fmt.Fprintf(&b, "  %s: %q\n", f.name, f.value)
	}
	fmt.Fprintf(&b, "  body %.60q, length %d, sum %x\n", m.body, len(m.body), m.sum)
	for _, f := range m.trailer {
		fmt.Fprintf(&b, "  trailer %s: %q\n", f.name, f.value)
	}
	if m.broken {
		b.WriteString("  broken off\n")
	}
	return b.String()
}
