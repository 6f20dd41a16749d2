package upstream

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFramesAreFoundHoweverTheBytesAreCut(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var want, got []frame
		wire := make([]byte, prefaceLength)
		for range 20 {
			payload := make([]byte, []int{0, 1, 4, 5, 300}[rng.IntN(5)])
			for i := range payload {
				payload[i] = byte(rng.Uint32())
			}
			var word [4]byte
			copy(word[:], payload)
			f := frame{byte(rng.Uint32()), byte(rng.Uint32()), rng.Uint32N(maxStream), binary.BigEndian.Uint32(word[:])}
			wire = append(binary.BigEndian.AppendUint32(wire, uint32(len(payload))<<8|uint32(f.kind)), f.flags)
			wire = append(binary.BigEndian.AppendUint32(wire, f.stream|rng.Uint32()&^maxStream), payload...)
			want = append(want, f)
		}
		for f := (frames{skip: prefaceLength}); len(wire) > 0; {
			n := min(len(wire), rng.IntN(2+int(seed)))
			f.scan(wire[:n], func(f frame) { got = append(got, f) })
			wire = wire[n:]
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}
