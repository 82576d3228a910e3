package budget

import (
	"iter"
	"slices"
)

const pieceSize = 32 << 10

// Buffer holds bytes on an account. It keeps them in small pieces, so that growing leaves no large copies behind and
// truncating frees memory.
type Buffer struct {
	account *Account
	pieces  [][]byte // all but the last are full
	size    int
}

// NewBuffer returns an empty buffer.
func (a *Account) NewBuffer() *Buffer { return &Buffer{account: a} }

// Len counts the bytes held.
func (b *Buffer) Len() int { return b.size }

// Pieces returns the content in order.
func (b *Buffer) Pieces() iter.Seq[[]byte] { return slices.Values(b.pieces) }

// Append adds a copy of data. It fails when the account does.
func (b *Buffer) Append(data []byte) error {
	for len(data) > 0 {
		if b.size == len(b.pieces)*pieceSize {
			b.pieces = append(b.pieces, nil)
		}
		last := &b.pieces[len(b.pieces)-1]
		part := data[:min(len(data), pieceSize-len(*last))]
		if needed := len(*last) + len(part); needed > cap(*last) {
			capacity := min(max(needed, 2*b.size), pieceSize)
			if err := b.account.Take(capacity - cap(*last)); err != nil {
				return err
			}
			*last = withCapacity(*last, capacity)
		}
		*last, b.size, data = append(*last, part...), b.size+len(part), data[len(part):]
	}
	return nil
}

// Truncate keeps at most the first size bytes.
func (b *Buffer) Truncate(size int) {
	if size >= b.size {
		return
	}
	count := (size + pieceSize - 1) / pieceSize
	for _, piece := range b.pieces[count:] {
		b.account.Return(cap(piece))
	}
	b.pieces, b.size = slices.Delete(b.pieces, count, len(b.pieces)), size
	if count == 0 {
		return
	}
	last := &b.pieces[count-1]
	if *last = (*last)[:size-(count-1)*pieceSize]; len(*last) < cap(*last)/2 {
		b.account.Return(cap(*last) - len(*last))
		*last = withCapacity(*last, len(*last))
	}
}

func withCapacity(piece []byte, capacity int) []byte {
	return append(make([]byte, 0, capacity), piece...)
}
