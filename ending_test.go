package swarm_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

type panicsOnShutdown struct{ swarm.Func }

func (panicsOnShutdown) OnShutdown() { panic("no listener") }

func TestAPanicInOnShutdownIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	s, err := swarm.New(swarm.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))},
		swarm.Pool{Name: "web", Runner: panicsOnShutdown{func(context.Context) error { return nil }}})
	require.NoError(t, err)
	s.Shutdown()
	require.NoError(t, s.Run(t.Context()))
	assert.Equal(t, 1, strings.Count(log.String(), "no listener"), log.String())
}
