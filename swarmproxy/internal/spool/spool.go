package spool

import (
	"cmp"
	"errors"
	"io"
	"sync"
)

// ErrTooLarge is the error of a body that has reached its own limit.
var ErrTooLarge = errors.New("the body is too large to hold")

// Spool is one body on its way from a source to a reader. The reader may start over until it has
// read something that the spool did not keep. It is safe for concurrent use.
type Spool struct {
	store *Store

	mu      sync.Mutex
	changed sync.Cond
	need    Need
	limit   int64
	keep    bool // blocks that have been read

	blocks   []block
	first    [1]block // spares most bodies an allocation
	held     int64    // bytes in blocks
	total    int64    // bytes from the source
	overflow []byte   // follows the blocks, and found no room; it is in source's buffer
	end      error    // of the source; io.EOF if it is whole

	reader     *reader // nil while there is none
	at, offset int     // its block, and its place in that

	source Buffer // used only by Load and Pump
	closed bool
}

// New returns a spool that holds limit bytes at most.
func (s *Store) New(need Need, limit int64) *Spool {
	p := &Spool{store: s, need: need, limit: limit, keep: true}
	p.changed.L, p.blocks = &p.mu, p.first[:0]
	return p
}

// Load reads all of r, and returns the length. If the error matches ErrNoRoom or ErrTooLarge
// nothing is lost, and Pump can go on from there.
func (p *Spool) Load(r io.Reader) (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.end == nil {
		p.readSource(r)
		if err := p.settle(); err != nil {
			return p.total, err
		}
	}
	if p.source.Free(); errors.Is(p.end, io.EOF) {
		return p.total, nil
	}
	return p.total, p.end
}

// Relax lowers the spool's claims, for a body that is to be streamed after all.
func (p *Spool) Relax(limit int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.need, p.limit = Helpful, limit
}

// Pump reads r until it ends or the spool is closed, and returns the error that ended it, such as
// io.EOF. While there is no room it waits for the reader. It tells short, once, if that is the
// store's doing.
func (p *Spool) Pump(r io.Reader, short func(error)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.source.Free()
	for !p.closed {
		err := p.settle()
		switch {
		case short != nil && errors.Is(err, ErrNoRoom):
			p.unlocked(func() { short(err) })
			short = nil
		case err != nil:
			p.changed.Broadcast()
			p.changed.Wait()
		case p.end != nil:
			p.changed.Broadcast()
			return p.end
		default:
			p.changed.Broadcast()
			p.readSource(r)
		}
	}
	return cmp.Or(p.end, io.ErrClosedPipe)
}

func (p *Spool) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}

func (p *Spool) readSource(r io.Reader) {
	var (
		got []byte
		err error
	)
	p.unlocked(func() { got, err = p.source.Next(r) })
	p.overflow, p.end = got, err
	p.total += int64(len(got))
}

// settle moves the overflow into blocks, as far as there is room.
func (p *Spool) settle() error {
	for len(p.overflow) > 0 {
		if p.held >= p.limit {
			return ErrTooLarge
		}
		if len(p.blocks) == 0 || p.blocks[len(p.blocks)-1].room() == 0 {
			if err := p.grow(); err != nil {
				return err
			}
		}
		last := &p.blocks[len(p.blocks)-1]
		n := min(len(p.overflow), last.room())
		if err := last.write(p.overflow[:n]); err != nil {
			return err
		}
		p.overflow = p.overflow[n:]
		p.held += int64(n)
	}
	return nil
}

func (p *Spool) grow() error {
	if len(p.blocks) == 0 && len(p.overflow) <= SmallSize {
		p.blocks = append(p.blocks, block{memory: smallBuffer()})
		return nil
	}
	b, err := p.store.take(p.need)
	if err == nil {
		p.blocks = append(p.blocks, b)
	}
	return err
}

// Err returns the error that ended the source, which is io.EOF if it is whole, or nil until then.
func (p *Spool) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.end
}

// Stalled reports whether Pump waits for the reader to make room.
func (p *Spool) Stalled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.overflow) > 0
}

// Open returns a reader from the start, and closes any earlier one. Closing it ends a Read that waits.
// Open may be called again only while the spool is Whole.
func (p *Spool) Open() io.ReadCloser {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reader, p.at, p.offset = &reader{p}, 0, 0
	p.changed.Broadcast()
	return p.reader
}

// Whole reports whether the spool still has all that has been read from it.
func (p *Spool) Whole() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keep
}

// Forget frees what has been read, now and from now on.
func (p *Spool) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keep = false
	p.trim()
}

// trim frees the blocks that the reader is done with, unless they are to be kept.
func (p *Spool) trim() {
	if p.keep {
		return
	}
	if p.at < len(p.blocks) && p.offset == p.blocks[p.at].length {
		p.at, p.offset = p.at+1, 0
	}
	p.freeFirst(p.at)
	p.at = 0
}

func (p *Spool) freeFirst(n int) {
	if n == 0 {
		return
	}
	for _, b := range p.blocks[:n] {
		p.held -= int64(b.length)
		p.store.free(b)
	}
	clear(p.blocks[:n])
	if p.blocks = p.blocks[n:]; len(p.blocks) == 0 {
		p.blocks = p.first[:0]
	}
	p.changed.Broadcast()
}

// Close frees all, and ends the reader. Pump ends once its source's Read has returned.
func (p *Spool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.reader, p.at, p.offset = true, nil, 0, 0
	p.freeFirst(len(p.blocks))
	p.changed.Broadcast()
}

type reader struct{ *Spool }

// Read returns the source's error with the last bytes, if it has come by then.
func (r *reader) Read(to []byte) (n int, err error) {
	p := r.Spool
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.reader == r && p.drained() && p.end == nil {
		p.changed.Wait()
	}
	if p.reader != r {
		return 0, io.ErrClosedPipe
	}
	for n < len(to) && err == nil && !p.drained() {
		var more int
		more, err = p.next(to[n:])
		n += more
	}
	if p.trim(); err == nil && p.drained() {
		err = p.end
	}
	return n, err
}

func (r *reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reader == r {
		r.reader = nil
		r.changed.Broadcast()
	}
	return nil
}

// inBlocks reports whether a block has bytes that the reader has not had, and moves it there.
func (p *Spool) inBlocks() bool {
	for p.at < len(p.blocks)-1 && p.offset == p.blocks[p.at].length {
		p.at, p.offset = p.at+1, 0
	}
	return p.at < len(p.blocks) && p.offset < p.blocks[p.at].length
}

func (p *Spool) drained() bool { return !p.inBlocks() && len(p.overflow) == 0 }

func (p *Spool) next(to []byte) (int, error) {
	if p.inBlocks() {
		n, err := p.blocks[p.at].readAt(to, p.offset)
		p.offset += n
		return n, err
	}
	n := copy(to, p.overflow)
	p.overflow, p.keep = p.overflow[n:], false
	p.changed.Broadcast()
	return n, nil
}
