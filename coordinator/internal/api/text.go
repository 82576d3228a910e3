package api

import (
	"bytes"
	"unicode/utf8"
)

// textStream turns the pieces of an output stream into pieces of text.
type textStream struct {
	// crlf makes lines end as they do on a terminal.
	crlf bool
	// partial is the start of a character whose rest has not come yet.
	partial []byte
	// next is the offset after the text returned so far.
	next int64
}

// add returns the text that is complete with the piece at offset.
func (t *textStream) add(offset int64, piece []byte) []byte {
	t.next = offset + int64(len(piece))
	if len(t.partial) > 0 {
		piece = append(t.partial, piece...)
	}
	whole := wholeCharacters(piece)
	t.partial = bytes.Clone(piece[len(whole):])
	t.next -= int64(len(t.partial))
	if t.crlf {
		return bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n"))
	}
	return whole
}

// flush returns the start of a character that will never be completed.
func (t *textStream) flush() []byte {
	rest := t.partial
	t.partial, t.next = nil, t.next+int64(len(rest))
	return rest
}

// wholeCharacters returns text without a character that is cut off at its end.
func wholeCharacters(text []byte) []byte {
	for start := len(text) - 1; start >= 0 && start > len(text)-utf8.UTFMax; start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return text[:start]
		}
	}
	return text
}
