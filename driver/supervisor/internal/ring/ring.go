// Package ring holds a moving window of a byte stream, addressed by offset.
package ring

import "math/bits"

const minCapacity = 256

// Ring holds the bytes from Start to End. Its zero value is empty, and its capacity is a power of two.
type Ring struct {
	data       []byte
	start, end int64
}

// Start is the offset of the oldest byte held.
func (r *Ring) Start() int64 { return r.start }

// End is the count of all bytes ever written.
func (r *Ring) End() int64 { return r.end }

// Len is the count of bytes held.
func (r *Ring) Len() int { return int(r.end - r.start) }

// Cap is the memory in use.
func (r *Ring) Cap() int { return len(r.data) }

// Write appends p, and grows as needed.
func (r *Ring) Write(p []byte) {
	if need := r.Len() + len(p); need > len(r.data) {
		r.grow(need)
	}
	for len(p) > 0 {
		n := copy(r.data[r.index(r.end):], p)
		r.end += int64(n)
		p = p[n:]
	}
}

// Peek returns up to limit bytes from an offset between Start and End: at least one, unless the offset is End. They are
// valid until they are discarded.
func (r *Ring) Peek(from int64, limit int) []byte {
	if from >= r.end {
		return nil
	}
	held := r.data[r.index(from):]
	return held[:min(len(held), limit, int(r.end-from))]
}

// Discard drops the bytes before an offset.
func (r *Ring) Discard(before int64) { r.start = max(r.start, min(before, r.end)) }

// Free drops all bytes and their memory.
func (r *Ring) Free() { r.start, r.data = r.end, nil }

func (r *Ring) index(offset int64) int { return int(offset & int64(len(r.data)-1)) }

func (r *Ring) grow(need int) {
	old := *r
	r.data, r.end = make([]byte, 1<<bits.Len(uint(max(need, minCapacity)-1))), r.start
	for r.end < old.end {
		r.Write(old.Peek(r.end, old.Len()))
	}
}
