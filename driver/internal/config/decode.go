package config

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

// decode overwrites the defaults in target with what Nomad sent.
//
// The codec could fill the struct itself, but it would zero every field that was left out, and its errors name no
// field.
func decode(msgpack []byte, target any) error {
	if len(msgpack) == 0 {
		return nil
	}
	var handle codec.MsgpackHandle
	handle.RawToString = true
	handle.SignedInteger = true
	handle.MapType = reflect.TypeFor[map[string]any]()
	handle.MaxInitLen = 1024
	var tree any
	if err := codec.NewDecoderBytes(msgpack, &handle).Decode(&tree); err != nil {
		return fmt.Errorf("decode the configuration: %w", err)
	}
	return assign("", reflect.ValueOf(target).Elem(), tree)
}

func assign(field string, to reflect.Value, from any) error {
	switch from := from.(type) {
	case nil:
		return nil
	case map[string]any:
		return assignBlock(field, to, from)
	case []any:
		return assignList(field, to, from)
	case string:
		return assignText(field, to, from)
	case bool:
		if to.Kind() == reflect.Bool {
			to.SetBool(from)
			return nil
		}
	case int64:
		if hclType(to.Type()) == "number" {
			to.SetInt(from)
			return nil
		}
	case float64:
		return fmt.Errorf("%s: %v must be a whole number of at most 64 bits", field, from)
	}
	return mismatch(field, to)
}

func assignText(field string, to reflect.Value, text string) (err error) {
	switch target := to.Addr().Interface().(type) {
	case *string:
		*target = text
	case *time.Duration:
		if *target, err = time.ParseDuration(text); err != nil {
			return fmt.Errorf(`%s: %q must be a duration such as "90s"`, field, text)
		}
	case encoding.TextUnmarshaler:
		if err = target.UnmarshalText([]byte(text)); err != nil || text == "" {
			return fmt.Errorf("%s: %q is not a valid IP %s", field, text, addressWords[to.Type().Name()])
		}
	default:
		return mismatch(field, to)
	}
	return nil
}

var addressWords = map[string]string{"Addr": "address", "Prefix": `range such as "10.1.0.0/16"`}

func assignList(field string, to reflect.Value, items []any) error {
	var problems []error
	switch {
	case to.Kind() == reflect.Map:
		for _, item := range items {
			problems = append(problems, assign(field, to, item))
		}
	case to.Kind() != reflect.Slice:
		return mismatch(field, to)
	case len(items) > 0 || !to.IsNil(): // an empty list overrides a default, and is otherwise the same as none
		to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
		for i, item := range items {
			problems = append(problems, rule(item != nil, "%s: an element is null", field), assign(field, to.Index(i), item))
		}
	}
	return errors.Join(problems...)
}

func assignBlock(field string, to reflect.Value, content map[string]any) error {
	if target, ok := to.Addr().Interface().(*map[string]string); ok {
		return mergeStrings(field, target, content)
	}
	if to.Kind() == reflect.Pointer {
		to.Set(reflect.New(to.Type().Elem()))
		to = to.Elem()
	}
	if to.Kind() != reflect.Struct || hclType(to.Type()) != "" {
		return mismatch(field, to)
	}
	var problems []error
	for member, value := range to.Fields() {
		name, _ := tagOf(member)
		problems = append(problems, assign(strings.TrimPrefix(field+"."+name, "."), value, content[name]))
	}
	return errors.Join(problems...)
}

func mergeStrings(field string, target *map[string]string, content map[string]any) error {
	for key, value := range content {
		text, ok := value.(string)
		if !ok {
			return fmt.Errorf("%s.%s: must be a string", field, key)
		}
		if *target == nil {
			*target = map[string]string{}
		}
		(*target)[key] = text
	}
	return nil
}

func mismatch(field string, to reflect.Value) error {
	if kind := hclType(to.Type()); kind != "" {
		return fmt.Errorf("%s: must be a %s", field, kind)
	}
	return fmt.Errorf("%s: must be a block", field)
}
