package client

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

var outputPrefixes = map[MessageType][]byte{
	Stdout: []byte(`{"type":"stdout","data":"`),
	Stderr: []byte(`{"type":"stderr","data":"`),
}

var unescaped = [256]byte{'"': '"', '\\': '\\', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// decodePlainOutput reads the frame that makes up nearly all of a large text stream, on which encoding/json costs several
// times what the whole way from the program does. It leaves every other frame to that.
func decodePlainOutput(frame []byte) (Message, bool) {
	for stream, prefix := range outputPrefixes {
		if rest, ok := bytes.CutPrefix(frame, prefix); ok && utf8.Valid(rest) {
			quoted, closed := bytes.CutSuffix(rest, []byte(`"}`))
			data, plain := unquote(quoted)
			return Message{Type: stream, Data: data}, closed && plain
		}
	}
	return Message{}, false
}

// unquote reads the inside of a JSON string, if it has only the escapes that the coordinator writes.
func unquote(quoted []byte) ([]byte, bool) {
	text := make([]byte, 0, len(quoted))
	for {
		plain, rest, escaped := bytes.Cut(quoted, []byte{'\\'})
		if bytes.IndexByte(plain, '"') >= 0 {
			return nil, false
		}
		text = append(text, plain...)
		switch {
		case !escaped:
			return text, true
		case len(rest) >= 1 && unescaped[rest[0]] != 0:
			text, quoted = append(text, unescaped[rest[0]]), rest[1:]
		case len(rest) >= 5 && rest[0] == 'u':
			code, err := strconv.ParseUint(string(rest[1:5]), 16, 16)
			if err != nil || utf16.IsSurrogate(rune(code)) {
				return nil, false
			}
			text, quoted = utf8.AppendRune(text, rune(code)), rest[5:]
		default:
			return nil, false
		}
	}
}

var escapes = [utf8.RuneSelf]byte{'"': '"', '\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}

// AppendJSON appends the message as a text frame holds it. Plain output goes without encoding/json, for speed.
func (m Message) AppendJSON(frame []byte) ([]byte, error) {
	if prefix := outputPrefixes[m.Type]; prefix != nil && m.Data != nil && m.Next == 0 {
		return append(appendQuoted(append(frame, prefix...), m.Data), `"}`...), nil
	}
	encoded, err := m.MarshalJSON()
	return append(frame, encoded...), err
}

// appendQuoted appends the inside of a JSON string. A byte that is not UTF-8 becomes U+FFFD.
func appendQuoted(quoted, text []byte) []byte {
	const hex = "0123456789abcdef"
	for {
		plain := plainPrefix(text)
		if quoted, text = append(quoted, text[:plain]...), text[plain:]; len(text) == 0 {
			return quoted
		}
		char, size := utf8.DecodeRune(text)
		switch {
		case char >= utf8.RuneSelf:
			quoted = utf8.AppendRune(quoted, char)
		case escapes[char] != 0:
			quoted = append(quoted, '\\', escapes[char])
		default:
			quoted = append(quoted, '\\', 'u', '0', '0', hex[char>>4], hex[char&0xf])
		}
		text = text[size:]
	}
}

// plainPrefix counts the leading bytes that are ASCII and need no escape, eight at a time where it can.
func plainPrefix(text []byte) (n int) {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(text); n += 8 {
		word := binary.LittleEndian.Uint64(text[n:])
		// Each subtraction sets the high bit of the first byte that is a control character, a quote or a backslash.
		if found := (word | (word - ' '*ones) | ((word ^ '"'*ones) - ones) | ((word ^ '\\'*ones) - ones)) & highBits; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(text) && text[n] >= ' ' && text[n] < utf8.RuneSelf && escapes[text[n]] == 0 {
		n++
	}
	return n
}
