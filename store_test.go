package swarm_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

func memoryStoreOf[T any](tb testing.TB, keep int) *swarm.MemoryStore[T] {
	tb.Helper()
	s, err := swarm.NewMemoryStore[T](keep)
	require.NoError(tb, err)
	return s
}

func TestMemoryStoreConforms(t *testing.T) {
	swarmtest.TestStore(t, swarmtest.StoreOptions[string]{
		Open:  func(t *testing.T) swarm.Store[string] { return memoryStoreOf[string](t, 0) },
		Value: strconv.Itoa,
		Keep:  10_000,
	})
}

func TestZeroMemoryStoreConforms(t *testing.T) {
	swarmtest.TestStore(t, swarmtest.StoreOptions[string]{
		Open:  func(*testing.T) swarm.Store[string] { return new(swarm.MemoryStore[string]) },
		Value: strconv.Itoa,
		Keep:  10_000,
	})
}

func TestMemoryStoreRefusesANegativeKeep(t *testing.T) {
	_, err := swarm.NewMemoryStore[int](-1)
	assert.ErrorContains(t, err, "keep is -1")
}

func TestMemoryStoreKeepsTheLastEntries(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// The largest keep would not fit in any memory, were it taken up front.
	for _, keep := range []int{1, 2, 3, 7, 16, math.MaxInt} {
		s := memoryStoreOf[int](t, keep)
		var log []swarm.Entry[int]
		for range 50 {
			values := random.Perm(1 + random.IntN(9))
			first, err := s.Append(t.Context(), values...)
			require.NoError(t, err)
			require.Equal(t, uint64(len(log)+1), first)
			for _, v := range values {
				log = append(log, swarm.Entry[int]{Seq: uint64(len(log) + 1), Value: v})
			}
			page, err := s.Read(t.Context(), 0, math.MaxInt)
			require.NoError(t, err)
			require.Equal(t, log[max(0, len(log)-keep):], page)
		}
	}
}

func TestMemoryStoreAppendsWithoutAllocationOnceFull(t *testing.T) {
	s, ctx, values := memoryStoreOf[int](t, 100), t.Context(), make([]int, 100)
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = s.Append(ctx, values...) }))
}
