package sqlstore

import (
	"encoding/json"
	"io"
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

type rawCodec struct{}

func (rawCodec) Encode(value []byte) ([]byte, error) { return value, nil }
func (rawCodec) Decode(data []byte) ([]byte, error)  { return data, nil }

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("boom") }

func encodeJSON[T any](values ...T) ([][]byte, error) {
	return encodeAll(jsonCodec[T]{}, values, defaultMaxValueSize)
}

func TestUnencodableValuesAreRefused(t *testing.T) {
	_, err := encodeJSON(1, math.NaN())
	assert.ErrorIs(t, err, ErrUnencodable)
	assert.ErrorAs(t, err, new(*json.UnsupportedValueError))
	assert.ErrorContains(t, err, "values[1]")

	_, err = encodeJSON(explosive{})
	assert.ErrorIs(t, err, ErrUnencodable)
	assert.ErrorContains(t, err, "boom")

	_, err = encodeJSON(struct{ Cause error }{io.EOF})
	assert.ErrorIs(t, err, ErrUnencodable)
	assert.ErrorContains(t, err, "does not read back")
}

func TestJSONReachesPointerMethods(t *testing.T) {
	encoded, err := encodeJSON(*big.NewInt(42))
	require.NoError(t, err)
	assert.Equal(t, "42", string(encoded[0]))
}

func TestSizeLimitsAreInclusive(t *testing.T) {
	const limit = 1 << 20
	full := slices.Repeat([][]byte{make([]byte, limit)}, MaxAppendSize/limit)
	_, err := encodeAll(rawCodec{}, full, limit)
	assert.NoError(t, err)
	_, err = encodeAll(rawCodec{}, append(full, []byte{0}), limit)
	assert.ErrorIs(t, err, ErrTooLarge)
	_, err = encodeAll(rawCodec{}, full[:1], limit-1)
	assert.ErrorIs(t, err, ErrTooLarge)
}

func TestRefusalsTellASwarmNotToRetry(t *testing.T) {
	_, err := encodeAll(rawCodec{}, [][]byte{{1, 2}}, 1)
	assert.ErrorIs(t, err, swarm.ErrRefused)
	assert.NotErrorIs(t, err, ErrUnencodable)
	_, err = encodeAll(jsonCodec[func()]{}, []func(){func() {}}, 1)
	assert.ErrorIs(t, err, swarm.ErrRefused)
}

func TestEncodedValuesAreCopies(t *testing.T) {
	value := []byte("a")
	encoded, err := encodeAll(rawCodec{}, [][]byte{value}, 1)
	require.NoError(t, err)
	value[0] = 'b'
	assert.Equal(t, "a", string(encoded[0]))
}
