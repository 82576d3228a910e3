package api

import (
	"bytes"
	"context"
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
)

// readBody decodes a request's JSON object into target. Unknown fields are ignored, as Poseidon does.
func (s *Server) readBody(w http.ResponseWriter, r *http.Request, limit int64, target any) error {
	tooLarge := func() error {
		return refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of %d MiB", limit>>20)
	}
	if r.ContentLength > limit {
		return tooLarge()
	}
	// The announced length alone must not make the coordinator allocate much.
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxRequestSize)+bytes.MinRead))
	for {
		n, err := body.ReadFrom(io.LimitReader(s.timed(w, r), maxRequestSize+1))
		switch {
		case err != nil:
			return err
		case int64(body.Len()) > limit:
			return tooLarge()
		case n <= maxRequestSize:
			return decodeBody(body.Bytes(), target)
		case !s.bodies.TryAcquire(maxRequestSize):
			return refuse(http.StatusTooManyRequests, "the large requests under way have reached the limit of %d MiB", maxHeldBodies>>20)
		}
		context.AfterFunc(r.Context(), func() { s.bodies.Release(maxRequestSize) })
	}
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
		return part != "" && unicode.IsUpper(rune(part[0]))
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
	var lists struct{ Copy, Files []file }
	_ = json.Unmarshal(body, &lists)
	for name, files := range map[string][]file{"copy": lists.Copy, "files": lists.Files} {
		for i, file := range files {
			if _, err := base64.StdEncoding.DecodeString(file.Content); err != nil {
				return fmt.Sprintf("%s[%d].content", name, i)
			}
		}
	}
	return "content"
}
