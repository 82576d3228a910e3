package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// readBodyWithWarnings is readBody, and names the fields that it has ignored. The warnings stay on the account.
func (w *exchange) readBodyWithWarnings(limit int, target any) (warnings []string, err error) {
	err = w.readJSON(limit, func(body []byte) error {
		if err := decodeBody(body, target); err != nil {
			return err
		}
		warnings = unknownFields(body, reflect.TypeOf(target))
		size := 0
		for _, warning := range warnings {
			size += len(warning)
		}
		return w.memory.Take(size)
	})
	return warnings, err
}

// unknownFields returns a warning for each field of valid JSON that has no place in the request's type.
//
// The decoder can only stop at the first such field, and does not say where it is. So this follows the text and the type side by side.
func unknownFields(body []byte, request reflect.Type) (warnings []string) {
	var (
		fields     = fieldsByStruct{}
		open       fieldPath
		next       = request // the type of the value that comes next; nil if it has none
		skipped    int       // how deep the text is inside a value that has no fields to check, such as a map
		lastString []byte
		unnamed    int
	)
	for token := range tokens(body) {
		switch char := token[0]; {
		case char == '{' || char == '[':
			if entered := structOrSlice(next); entered != nil && skipped == 0 {
				open = append(open, place{in: entered})
				next = elementOf(entered)
			} else {
				skipped++
			}
		case skipped > 0:
			if char == '}' || char == ']' {
				skipped--
			}
		case char == '}' || char == ']':
			open = open[:len(open)-1]
		case char == '"':
			lastString = token
		case char == ',':
			here := &open[len(open)-1]
			here.index++
			next = elementOf(here.in)
		case char == ':':
			here := &open[len(open)-1]
			here.name = unquoted(lastString)
			if next = fields.typeOf(here.in, here.name); next != nil {
				continue
			}
			if len(warnings) < maxWarnings {
				warnings = append(warnings, open.String()+": is unknown, and was ignored")
			} else {
				unnamed++
			}
		}
	}
	if unnamed > 0 {
		warnings = append(warnings, fmt.Sprintf("%d more fields are unknown", unnamed))
	}
	return warnings
}

// fieldPath leads from the top of a request to one of its values.
type fieldPath []place

// place is a field of a struct, by its name, or an element of a slice, by its index.
type place struct {
	in    reflect.Type
	name  []byte
	index int
}

func (p fieldPath) String() string {
	var text strings.Builder
	for _, place := range p {
		if place.in.Kind() == reflect.Slice {
			fmt.Fprintf(&text, "[%d]", place.index)
		} else {
			fmt.Fprintf(&text, ".%.100s", place.name)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// structOrSlice follows pointers, and returns nil for a type of any other kind.
func structOrSlice(t reflect.Type) reflect.Type {
	switch {
	case t == nil || t.Kind() == reflect.Struct || t.Kind() == reflect.Slice:
		return t
	case t.Kind() == reflect.Pointer:
		return structOrSlice(t.Elem())
	default:
		return nil
	}
}

func elementOf(t reflect.Type) reflect.Type {
	if t.Kind() != reflect.Slice {
		return nil
	}
	return t.Elem()
}

func unquoted(quoted []byte) []byte {
	if !bytes.Contains(quoted, []byte(`\`)) {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text)
	return []byte(text)
}

// fieldsByStruct remembers the fields of the types that it was asked about.
type fieldsByStruct map[reflect.Type][]jsonField

type jsonField struct {
	name []byte
	of   reflect.Type
}

// typeOf finds a field as the decoder does, in any case. It returns nil if there is none.
func (f fieldsByStruct) typeOf(in reflect.Type, name []byte) reflect.Type {
	if f[in] == nil {
		for _, field := range reflect.VisibleFields(in) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" && tag != "-" {
				f[in] = append(f[in], jsonField{[]byte(tag), field.Type})
			}
		}
	}
	for _, field := range f[in] {
		if bytes.EqualFold(field.name, name) {
			return field.of
		}
	}
	return nil
}
