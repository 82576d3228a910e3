package api

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"

	"nereus/coordinator/internal/budget"
)

// jsonStream writes a large answer piece by piece. Its JSON, which may be six times its content, is never held whole.
// After an error it writes nothing more.
type jsonStream struct {
	out *bufio.Writer
	// follows says that the next member or element needs a comma.
	follows bool
	// quoted is reused for each piece of text, so that its escapes leave no garbage.
	quoted bytes.Buffer
}

// streamAnswer ends a handler with a 200, whose JSON object gets its members from write.
func (w *exchange) streamAnswer(write func(*jsonStream)) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusOK)
	j := &jsonStream{out: bufio.NewWriterSize(w, 16<<10)}
	j.object(func() { write(j) })
	_ = j.out.Flush()
	return nil
}

func (j *jsonStream) beginValue() {
	if j.follows {
		_ = j.out.WriteByte(',')
	}
	j.follows = true
}

func (j *jsonStream) enclosed(opening, closing byte, inside func()) {
	j.beginValue()
	_ = j.out.WriteByte(opening)
	j.follows = false
	inside()
	_ = j.out.WriteByte(closing)
	j.follows = true
}

func (j *jsonStream) object(members func()) { j.enclosed('{', '}', members) }
func (j *jsonStream) array(elements func()) { j.enclosed('[', ']', elements) }

// member begins an object's member, whose value comes next.
func (j *jsonStream) member(name string) *jsonStream {
	j.beginValue()
	_, _ = j.out.WriteString(`"` + name + `":`)
	j.follows = false
	return j
}

// flag writes a member that is left out unless it is true.
func (j *jsonStream) flag(name string, on bool) {
	if on {
		j.member(name).raw(encoded(true))
	}
}

// raw writes a value that is JSON already.
func (j *jsonStream) raw(value []byte) {
	j.beginValue()
	_, _ = j.out.Write(value)
}

// base64 writes content as a string, exactly.
func (j *jsonStream) base64(content *budget.Buffer) {
	j.enclosed('"', '"', func() {
		encoder := base64.NewEncoder(base64.StdEncoding, j.out)
		for piece := range content.Pieces() {
			_, _ = encoder.Write(piece)
		}
		_ = encoder.Close()
	})
}

// text writes content as a string, in which bytes that are not UTF-8 become U+FFFD. Content that was truncated may end in
// the middle of a character, which is then left out.
func (j *jsonStream) text(content *budget.Buffer, truncated bool) {
	write := func(text []byte) {
		j.quoted.Reset()
		_ = json.NewEncoder(&j.quoted).Encode(string(text))
		_, _ = j.out.Write(j.quoted.Bytes()[len(`"`) : j.quoted.Len()-len("\"\n")])
	}
	j.enclosed('"', '"', func() {
		var characters textStream
		for piece := range content.Pieces() {
			write(characters.add(0, piece))
		}
		if !truncated {
			write(characters.flush())
		}
	})
}
