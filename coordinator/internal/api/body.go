package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"nereus/coordinator/internal/budget"
)

// entryCost is about what one entry of an array or map takes once it is decoded, besides its text.
const entryCost = 64

// readBody decodes the request's JSON object into target. Unknown fields are ignored, as Poseidon does. What the decoded
// request holds stays on the account.
func (w *exchange) readBody(limit int, target any) error {
	return w.readJSON(limit, func(body []byte) error { return decodeBody(body, target) })
}

// readJSON passes a body that is within the limits and the budget to decode, which must not keep it.
func (w *exchange) readJSON(limit int, decode func(body []byte) error) error {
	body, err := w.receive(limit)
	if errors.Is(err, budget.ErrExhausted) {
		w.memory.Close()
		w.discardBody(limit)
	}
	if err != nil {
		return err
	}
	entries, err := checkLists(body)
	if err != nil {
		return err
	}
	more := entries * entryCost
	if !utf8.Valid(body) {
		more += 6 * len(body) // a bad byte becomes the three of U+FFFD, in a buffer that grows by doubling
	}
	if err := w.memory.Take(more); err != nil {
		return err
	}
	defer w.memory.Return(cap(body))
	return decode(body)
}

// discardBody reads the rest of the body, up to a limit. Many clients read the answer only once they have sent all, and would
// see a broken pipe in place of a refusal.
func (w *exchange) discardBody(limit int) {
	if w.request.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, w, int64(limit))
	}
}

// receive reads the whole body. It takes twice the capacity from the account: for the text, and for what that decodes to.
func (w *exchange) receive(limit int) (body []byte, err error) {
	size := w.request.ContentLength // -1 if it is unknown
	for size <= int64(limit) && len(body) <= limit {
		if errors.Is(err, io.EOF) {
			return body, nil
		}
		if len(body) == cap(body) {
			// One byte to spare finds the end.
			capacity := min(max(int(size), 2*len(body), bytes.MinRead), limit) + 1
			if err := w.memory.Take(2 * (capacity - cap(body))); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, capacity), body...)
		}
		var n int
		if n, err = w.Read(body[len(body):cap(body)]); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		body = body[:len(body)+n]
	}
	return nil, refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of %d MiB", limit>>20)
}

// optional tells a field that is left out from one that is empty. Null counts as empty.
type optional[T any] struct {
	value T
	given bool
}

func (o *optional[T]) UnmarshalJSON(text []byte) error {
	*o = optional[T]{given: true}
	return json.Unmarshal(text, &o.value)
}

func (o optional[T]) or(absent T) T {
	if o.given {
		return o.value
	}
	return absent
}

func decodeBody(body []byte, target any) error {
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return badRequest("the body must be a JSON object")
	}
	err := json.Unmarshal(body, target)
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badRequest("%s: want %s, got %.40s", fieldName(wrongType.Field), describeType(wrongType.Type), wrongType.Value)
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return badRequest("%s: %v", badContent(body), err)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return badRequest("the body is not JSON: %v at byte %d", err, syntax.Offset)
	}
	if err != nil {
		return badRequest("the body cannot be read: %v", err)
	}
	return nil
}

// fieldName drops the names of embedded Go types from a decoder's path.
func fieldName(path string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(path, "."), func(part string) bool {
		return part != "" && unicode.IsUpper(rune(part[0])) || strings.HasSuffix(part, "Request")
	}), ".")
}

func describeType(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Uint16:
		return "a whole number from 0 to 65535"
	case kind == reflect.Float64:
		return "a number"
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "a string in base64"
	case kind == reflect.Slice:
		return "an array"
	case kind == reflect.Struct || kind == reflect.Map:
		return "an object"
	default:
		return "a whole number"
	}
}

// badContent names the file whose content is not base64, which the decoder's error does not.
func badContent(body []byte) string {
	type file struct{ Content string }
	var request struct {
		Copy, Files []file
		Steps       []struct {
			Files []file
			Peer  struct{ Files []file }
		}
	}
	_ = json.Unmarshal(body, &request)
	lists := map[string][]file{"copy": request.Copy, "files": request.Files}
	for i, step := range request.Steps {
		lists[fmt.Sprintf("steps[%d].files", i)], lists[fmt.Sprintf("steps[%d].peer.files", i)] = step.Files, step.Peer.Files
	}
	for name, files := range lists {
		for i, file := range files {
			if _, err := base64.StdEncoding.DecodeString(file.Content); err != nil {
				return fmt.Sprintf("%s[%d].content", name, i)
			}
		}
	}
	return "content"
}
