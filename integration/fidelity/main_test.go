//go:build linux

// Package fidelity sends the same bytes through package swarmproxy and through nginx, and compares
// what the child and the client see. All that may differ is listed in differences_test.go.
package fidelity

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

var (
	seed   = flag.Uint64("fidelity.seed", 1, "the seed of the generated exchanges")
	rounds = flag.Int("fidelity.rounds", 500, "how many exchanges to generate")
)

// patience bounds the wait for something that must happen.
const patience = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTable(t *testing.T) {
	r := newRig(t)
	var outcomes []outcome
	for _, x := range table {
		t.Run(x.name, func(t *testing.T) {
			o := r.play(t, x)
			o.check(t)
			outcomes = append(outcomes, o)
		})
	}
	if len(outcomes) < len(table) {
		return // -run chose some
	}
	outcomes = slices.DeleteFunc(outcomes, func(o outcome) bool { return !o.agrees() })
	all, i := allEdits(), 0
	for _, d := range differences {
		for part := range d.edits {
			others := slices.Delete(slices.Clone(all), i, i+1)
			i++
			assert.True(t, slices.ContainsFunc(outcomes, func(o outcome) bool {
				nginx, ours := o.after(others)
				return nginx != ours
			}), "no exchange needs edit %d of this difference: %s", part, d.name)
		}
	}
}

func TestGenerated(t *testing.T) {
	r := newRig(t)
	for round := 0; round < *rounds && !t.Failed(); round++ {
		x := generator{rand.New(rand.NewPCG(*seed, uint64(round)))}.exchange()
		x.name = fmt.Sprintf("seed %d, round %d", *seed, round)
		r.play(t, x).check(t)
	}
}
