package spool

import (
	"io"
	"sync"
)

const (
	// SmallSize is that of the one buffer which every body may have outside the store.
	SmallSize = 4 << 10
	blockSize = 64 << 10
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([SmallSize]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([blockSize]byte) }}
)

func smallBuffer() []byte { return smallBuffers.Get().(*[SmallSize]byte)[:] }

func largeBuffer() []byte { return largeBuffers.Get().(*[blockSize]byte)[:] }

func recycle(b []byte) {
	switch len(b) {
	case SmallSize:
		smallBuffers.Put((*[SmallSize]byte)(b))
	case blockSize:
		largeBuffers.Put((*[blockSize]byte)(b))
	}
}

// Buffer is for copying. It is large while its source is fast, and small while it waits for a
// slow one. The zero value is ready to use.
type Buffer struct {
	bytes []byte
	large bool // for the next read
}

// Expect says how many bytes are waiting to be read.
func (b *Buffer) Expect(n int64) { b.large = n > SmallSize }

// Next reads once. What it returns is valid until the next call.
func (b *Buffer) Next(r io.Reader) ([]byte, error) {
	if b.large && len(b.bytes) != blockSize {
		recycle(b.bytes)
		b.bytes = largeBuffer()
	} else if !b.large && len(b.bytes) != SmallSize {
		recycle(b.bytes)
		b.bytes = smallBuffer()
	}
	n, err := r.Read(b.bytes)
	b.large = n >= min(len(b.bytes)/2, 2*SmallSize)
	return b.bytes[:n], err
}

// Free gives up the buffer's memory.
func (b *Buffer) Free() {
	recycle(b.bytes)
	b.bytes = nil
}
