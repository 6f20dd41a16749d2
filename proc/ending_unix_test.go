//go:build unix

package proc_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/swarm/swarm"
)

func TestNoRestartCodeCountsThoughTheHookFailsFirst(t *testing.T) {
	exit := newLatch(t)
	cmd := sh(`trap '' TERM; exec >&-`+awaitLatch+`exit 78`, string(exit))
	cmd.Prepare, cmd.NoRestartCodes = openPipes, []int{78}
	h := start(t, swarm.Pool{Runner: cmd, Serve: func(_ context.Context, c *swarm.Child) error {
		_, err := c.Value().(pipes).out.Read(make([]byte, 1))
		return err
	}})
	assert.Equal(t, "Serve: "+io.EOF.Error(), h.first(swarm.KindDying).Error)
	exit.open(t)
	assert.Equal(t, 78, h.first(swarm.KindGaveUp).ExitCode)
}
