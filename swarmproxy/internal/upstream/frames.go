package upstream

import "encoding/binary"

// The frames of HTTP/2 that tell whether a child has taken a request (RFC 9113, section 8.7).
// Package http acts on them too, but says so only in the text of its errors.
const (
	frameHeaders  = 0x1
	frameReset    = 0x3
	frameSettings = 0x4
	frameGoAway   = 0x7

	flagAck       = 0x1
	refusedStream = 0x7

	prefaceLength = 24
	headerLength  = 9
)

// frame is the start of one.
type frame struct {
	kind, flags byte
	stream      uint32
	word        uint32 // the first of its payload: a reset's code, or the last stream of a GOAWAY
}

// frames follows one direction of a connection, and changes nothing.
type frames struct {
	start [headerLength + 4]byte
	have  int // of start
	skip  int // before the next frame
}

func (f *frames) scan(p []byte, visit func(frame)) {
	for len(p) > f.skip {
		p, f.skip = p[f.skip:], 0
		n := copy(f.start[f.have:f.wanted()], p)
		p, f.have = p[n:], f.have+n
		if f.have < f.wanted() {
			continue
		}
		visit(frame{f.start[3], f.start[4], binary.BigEndian.Uint32(f.start[5:]) & maxStream, binary.BigEndian.Uint32(f.start[headerLength:])})
		*f = frames{skip: headerLength + f.length() - f.have}
	}
	f.skip -= len(p)
}

const maxStream = 1<<31 - 1

func (f *frames) length() int { return int(binary.BigEndian.Uint32(f.start[:]) >> 8) }

// wanted is how much of the frame's start is to be kept, as far as that is known yet.
func (f *frames) wanted() int {
	if f.have < headerLength {
		return headerLength
	}
	return min(len(f.start), headerLength+f.length())
}
