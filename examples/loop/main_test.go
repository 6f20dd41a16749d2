//go:build unix

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/swarm/swarm/examples/internal/program"
)

func TestMain(m *testing.M) { program.Main(m) }

func TestTheProgramDeliversEveryMessage(t *testing.T) {
	p := program.Start(t)
	p.Await(`crashed .*the mail server hung up`)
	p.Await(`delivered 40 of 40 messages`)
	assert.Zero(t, p.Wait())
}
