package swarm

// ring holds recent entries by sequence. They may arrive in any order and with
// holes. It starts empty, and grows until entries fewer than capacity apart
// never share a place.
type ring[T any] struct {
	capacity uint64
	places   []Entry[T] // a power of two of them; Seq 0 marks an empty one
}

func (r *ring[T]) place(seq uint64) *Entry[T] { return &r.places[seq&uint64(len(r.places)-1)] }

// get returns nil if the entry is not here.
func (r *ring[T]) get(seq uint64) *Entry[T] {
	if len(r.places) == 0 || seq == 0 || r.place(seq).Seq != seq {
		return nil
	}
	return r.place(seq)
}

// put never lets a latecomer displace a newer entry.
func (r *ring[T]) put(seq uint64, value T) {
	for uint64(len(r.places)) < r.capacity && r.crowded(seq) {
		old := r.places
		r.places = make([]Entry[T], max(8, 2*len(old)))
		for _, e := range old {
			if e.Seq != 0 {
				*r.place(e.Seq) = e
			}
		}
	}
	if p := r.place(seq); p.Seq < seq {
		p.Seq, p.Value = seq, value
	}
}

func (r *ring[T]) crowded(seq uint64) bool {
	if len(r.places) == 0 {
		return true
	}
	other := r.place(seq).Seq
	return other != 0 && other != seq && max(other, seq)-min(other, seq) < r.capacity
}
