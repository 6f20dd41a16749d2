package spool

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// choppy reads in pieces of any size.
type choppy struct {
	io.Reader
	rng *rand.Rand
}

func (c choppy) Read(p []byte) (int, error) {
	return c.Reader.Read(p[:min(len(p), 1+c.rng.IntN(1<<(4+c.rng.IntN(14))))])
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func assertEmpty(t *testing.T, s *Store) {
	memory, disk := s.Used()
	assert.Zero(t, memory+disk)
	assert.Empty(t, s.files)
}

func TestBodiesPassWholeThroughAnyStore(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		store := NewStore(int64(rng.IntN(4))*blockSize, int64(rng.IntN(12))*blockSize)
		var bodies sync.WaitGroup
		for i := range uint64(6) {
			body, limit := noise(rng.IntN(1<<(8+rng.IntN(13)))), 1+rng.Int64N(1<<19)
			bodies.Go(func() {
				source := choppy{bytes.NewReader(body), rand.New(rand.NewPCG(seed, i))}
				p := store.New(Vital, limit)
				defer p.Close()
				if n, err := p.Load(source); err == nil {
					assert.EqualValues(t, len(body), n)
				} else {
					assert.True(t, errors.Is(err, ErrNoRoom) || errors.Is(err, ErrTooLarge), err)
					bodies.Go(func() { _ = p.Pump(source, nil) })
				}
				for range 2 {
					got, err := io.ReadAll(choppy{p.Open(), rand.New(rand.NewPCG(i, seed))})
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(body, got), "seed %d, body %d", seed, i)
					if !p.Whole() {
						break
					}
				}
			})
		}
		bodies.Wait()
		assertEmpty(t, store)
	}
}

func TestBodiesShareFilesThatHaveNoName(t *testing.T) {
	dir, err := os.MkdirTemp("", "spool") // Wine cannot remove that of t.TempDir
	require.NoError(t, err)
	t.Setenv("TMPDIR", dir)
	store := NewStore(2*blockSize, 1<<30)
	var spools []*Spool
	for range blocksInFile + 3 {
		p := store.New(Vital, 1<<30)
		_, err := p.Load(bytes.NewReader(make([]byte, 2*SmallSize)))
		require.NoError(t, err)
		spools = append(spools, p)
	}
	memory, _ := store.Used()
	assert.EqualValues(t, 2*blockSize, memory)
	assert.Len(t, store.files, 2)
	names, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, names)
	for _, p := range spools {
		p.Close()
	}
	assertEmpty(t, store)
	assert.NoError(t, os.Remove(dir))
}

func TestReaderGetsTheSourcesErrorAfterItsBytes(t *testing.T) {
	p := NewStore(0, 0).New(Helpful, 1<<20)
	defer p.Close()
	assert.ErrorIs(t, p.Pump(io.MultiReader(bytes.NewReader([]byte("part")), iotest.ErrReader(assert.AnError)), nil), assert.AnError)
	got, err := io.ReadAll(p.Open())
	assert.Equal(t, "part", string(got))
	assert.ErrorIs(t, err, assert.AnError)
}

func TestCloseEndsWhoeverWaits(t *testing.T) {
	store := NewStore(blockSize, 0)
	p := store.New(Helpful, 1<<30)
	first := p.Open()
	go first.Close()
	_, err := first.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.ErrClosedPipe)

	assert.ErrorIs(t, p.Pump(rand.NewChaCha8([32]byte{}), func(error) { go p.Close() }), io.ErrClosedPipe)
	assertEmpty(t, store)
}
