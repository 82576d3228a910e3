package client

import (
	"bytes"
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
