package swarm

import (
	"math"
	"math/bits"
)

// indexSet hands out the smallest number that is not in use.
type indexSet struct {
	words []uint64 // a bit for each number
	full  []uint64 // a bit for each word that has no room
}

func (x *indexSet) take() int {
	group := 0
	for group < len(x.full) && x.full[group] == math.MaxUint64 {
		group++
	}
	if group == len(x.full) {
		x.full = append(x.full, 0)
	}
	word := group*64 + bits.TrailingZeros64(^x.full[group])
	if word == len(x.words) {
		x.words = append(x.words, 0)
	}
	bit := bits.TrailingZeros64(^x.words[word])
	if x.words[word] |= 1 << bit; x.words[word] == math.MaxUint64 {
		x.full[group] |= 1 << (word % 64)
	}
	return word*64 + bit
}

func (x *indexSet) free(n int) {
	word := n / 64
	x.words[word] &^= 1 << (n % 64)
	x.full[word/64] &^= 1 << (word % 64)
}
