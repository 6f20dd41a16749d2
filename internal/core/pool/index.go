package pool

import (
	"math"
	"math/bits"
	"slices"
)

// indexSet is a set of small numbers, which quickly finds the first that it lacks.
type indexSet struct {
	words []uint64 // a bit for each number
	full  []uint64 // a bit for each word that has no room
}

func (x *indexSet) take() int {
	n := x.firstFree()
	x.mark(n)
	return n
}

func (x *indexSet) firstFree() int {
	group := 0
	for group < len(x.full) && x.full[group] == math.MaxUint64 {
		group++
	}
	word := group*64 + firstClear(x.full, group)
	return word*64 + firstClear(x.words, word)
}

// firstTaken is for a set that is not empty.
func (x *indexSet) firstTaken() int {
	word := slices.IndexFunc(x.words, func(w uint64) bool { return w != 0 })
	return word*64 + bits.TrailingZeros64(x.words[word])
}

func (x *indexSet) set(n int, taken bool) {
	if taken {
		x.mark(n)
	} else {
		x.free(n)
	}
}

func firstClear(words []uint64, i int) int {
	if i >= len(words) {
		return 0
	}
	return bits.TrailingZeros64(^words[i])
}

func (x *indexSet) mark(n int) {
	word := n / 64
	for word >= len(x.words) {
		x.words = append(x.words, 0)
	}
	for word/64 >= len(x.full) {
		x.full = append(x.full, 0)
	}
	if x.words[word] |= 1 << (n % 64); x.words[word] == math.MaxUint64 {
		x.full[word/64] |= 1 << (word % 64)
	}
}

func (x *indexSet) free(n int) {
	word := n / 64
	x.words[word] &^= 1 << (n % 64)
	x.full[word/64] &^= 1 << (word % 64)
}
