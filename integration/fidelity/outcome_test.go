//go:build linux

package fidelity

import (
	"bufio"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// An outcome is what one exchange looked like through each proxy.
type outcome struct {
	exchange
	nginx, ours view

	asked        message   // the head that the client sent
	interim      []message // what the child sent, as is final
	final        message
	childAddress string
}

func newOutcome(x exchange, nginx, ours view, childAddress string) outcome {
	o := outcome{exchange: x, nginx: nginx, ours: ours, asked: x.requestHead(), childAddress: childAddress}
	r := bufio.NewReader(strings.NewReader(x.answer))
	for o.final = readHead(r); o.final.interim(); o.final = readHead(r) {
		o.interim = append(o.interim, o.final)
	}
	o.final.readBody(r, true)
	return o
}

func allEdits() (all []edit) {
	for _, d := range differences {
		all = append(all, d.edits...)
	}
	return all
}

// after returns the two views as text, once the edits have been made.
func (o outcome) after(edits []edit) (nginx, ours string) {
	o.nginx, o.ours = o.nginx.clone(), o.ours.clone()
	for _, edit := range edits {
		edit(&o)
	}
	return o.nginx.String(), o.ours.String()
}

func (o outcome) agrees() bool {
	nginx, ours := o.after(allEdits())
	return nginx == ours
}

func (o outcome) check(t *testing.T) {
	t.Helper()
	nginx, ours := o.after(allEdits())
	assert.Equal(t, nginx, ours, "%s: expected is by nginx, and actual by the proxy\nrequest: %.1000q\nanswer:  %.1000q", o.name, o.request, o.answer)
}
