package swarm_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func TestHandoffDeliversTheLogAndWhatFollows(t *testing.T) {
	store, err := swarm.NewMemoryStore[int](0)
	require.NoError(t, err)
	h, err := swarm.NewHandoff(store, swarm.HandoffOptions{})
	require.NoError(t, err)
	_, err = h.Append(t.Context(), 1, 2)
	require.NoError(t, err)
	want := 1
	for e, err := range h.Tail(t.Context(), 0) {
		require.NoError(t, err)
		require.Equal(t, swarm.Entry[int]{Seq: uint64(want), Value: want}, e)
		if want++; want > 5000 {
			break
		}
		_, err = h.Append(t.Context(), want+1)
		require.NoError(t, err)
	}
}
