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
		if text == "" { // as from a variable that is not set
			return nil
		}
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
	case len(items) > 0 || hclType(to.Type()) != "": // an empty list overrides a default; blocks that are left out arrive as one too
		to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
		for i, item := range items {
			problems = append(problems, rule(item != nil, "%s: an element is null", field), assign(field, to.Index(i), item))
		}
	}
	return errors.Join(problems...)
}

func assignBlock(field string, to reflect.Value, content map[string]any) error {
	if to.Kind() == reflect.Map {
		return merge(field, to, content)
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

func merge(field string, to reflect.Value, content map[string]any) error {
	for key, from := range content {
		value := reflect.New(to.Type().Elem()).Elem()
		if err := assign(field+"."+key, value, from); err != nil {
			return err
		}
		if to.IsNil() {
			to.Set(reflect.MakeMap(to.Type()))
		}
		to.SetMapIndex(reflect.ValueOf(key), value)
	}
	return nil
}

func mismatch(field string, to reflect.Value) error {
	if kind := hclType(to.Type()); kind != "" {
		return fmt.Errorf("%s: must be a %s", field, kind)
	}
	return fmt.Errorf("%s: must be a block", field)
}
