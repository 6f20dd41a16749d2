// Package spool holds bodies between a fast side and a slow one, in a bounded amount of memory,
// and past that in unnamed files.
package spool

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"
)

// ErrNoRoom is matched by the error of a body that the store cannot hold now.
var ErrNoRoom = errors.New("no room for the body")

// Store is the room that bodies share. It is given out in blocks as their bytes arrive, so a
// body that is only announced takes none.
type Store struct {
	mu           sync.Mutex
	memory, disk budget
	files        []*file
}

// NewStore returns a Store of that many bytes.
func NewStore(memory, disk int64) *Store {
	return &Store{memory: budget{size: int(memory / blockSize)}, disk: budget{size: int(disk / blockSize)}}
}

// Need is how much a body depends on the store.
type Need uint8

const (
	// Helpful is for a body that can also wait for its reader. Such bodies leave a quarter of the
	// store to the others.
	Helpful Need = iota
	// Vital is for a body that has to be held whole.
	Vital
)

// budget counts blocks.
type budget struct{ size, used int }

func (b *budget) allows(need Need) bool {
	return b.used < b.size && (need == Vital || b.used < b.size-b.size/4)
}

// blocksInFile makes a file 64 MiB. Bodies share files, so that a thousand of them do not take
// a thousand descriptors. A file is closed when its last block is free.
const blocksInFile = 1024

type file struct {
	*os.File
	taken [blocksInFile / 64]uint64
	used  int
}

// take returns the first free block, so that the file stays short.
func (f *file) take() int {
	word := slices.IndexFunc(f.taken[:], func(w uint64) bool { return ^w != 0 })
	bit := bits.TrailingZeros64(^f.taken[word])
	f.taken[word] |= 1 << bit
	f.used++
	return word*64 + bit
}

// block is a part of one body, in memory or in a file.
type block struct {
	memory []byte
	file   *file
	index  int // in the file
	length int // written so far
}

func (b *block) room() int {
	if b.file == nil {
		return len(b.memory) - b.length
	}
	return blockSize - b.length
}

// write appends p, which must fit.
func (b *block) write(p []byte) error {
	if b.file == nil {
		copy(b.memory[b.length:], p)
	} else if _, err := b.file.WriteAt(p, int64(b.index*blockSize+b.length)); err != nil {
		return fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	b.length += len(p)
	return nil
}

func (b *block) readAt(p []byte, offset int) (int, error) {
	p = p[:min(len(p), b.length-offset)]
	if b.file == nil {
		return copy(p, b.memory[offset:]), nil
	}
	return b.file.ReadAt(p, int64(b.index*blockSize+offset))
}

func (s *Store) take(need Need) (block, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory.allows(need) {
		s.memory.used++
		return block{memory: largeBuffer()}, nil
	}
	if !s.disk.allows(need) {
		return block{}, errFull
	}
	i := slices.IndexFunc(s.files, func(f *file) bool { return f.used < blocksInFile })
	if i < 0 {
		f, err := createUnnamed()
		if err != nil {
			return block{}, fmt.Errorf("%w: %w", ErrNoRoom, err)
		}
		i, s.files = len(s.files), append(s.files, &file{File: f})
	}
	s.disk.used++
	return block{file: s.files[i], index: s.files[i].take()}, nil
}

var errFull = fmt.Errorf("%w: other bodies fill the memory and the files that all share", ErrNoRoom)

func (s *Store) free(b block) {
	if recycle(b.memory); len(b.memory) == SmallSize {
		return
	}
	if s.giveBack(b) {
		b.file.Close() // which can take milliseconds, so not under the lock
	}
}

func (s *Store) giveBack(b block) (emptiedFile bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := b.file
	if f == nil {
		s.memory.used--
		return false
	}
	s.disk.used--
	f.taken[b.index/64] &^= 1 << (b.index % 64)
	f.used--
	if f.used == 0 {
		s.files = slices.DeleteFunc(s.files, func(other *file) bool { return other == f })
	}
	return f.used == 0
}

// Used returns the bytes that are taken.
func (s *Store) Used() (memory, disk int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(s.memory.used) * blockSize, int64(s.disk.used) * blockSize
}
