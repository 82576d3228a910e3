package config

import (
	"encoding"
	"reflect"
	"strings"
	"time"
)

// Field describes one attribute or block to Nomad.
type Field struct {
	Name     string
	Required bool
	Type     string  // an attribute's HCL type; empty for a block
	Fields   []Field // a block's content
	Repeated bool    // whether the block may occur more than once
}

// PluginSchema describes Plugin.
func PluginSchema() []Field { return fieldsOf(reflect.TypeFor[Plugin]()) }

// TaskSchema describes Task.
func TaskSchema() []Field { return fieldsOf(reflect.TypeFor[Task]()) }

func fieldsOf(block reflect.Type) []Field {
	var fields []Field
	for member := range block.Fields() {
		field := Field{Type: hclType(member.Type)}
		field.Name, field.Required = tagOf(member)
		if content := member.Type; field.Type == "" {
			field.Repeated = content.Kind() == reflect.Slice
			if content.Kind() != reflect.Struct {
				content = content.Elem()
			}
			field.Fields = fieldsOf(content)
		}
		fields = append(fields, field)
	}
	return fields
}

func tagOf(member reflect.StructField) (name string, required bool) {
	return strings.CutSuffix(member.Tag.Get("hcl"), ",required")
}

// hclType returns the type of the attribute that holds a t, or nothing if t is a block.
func hclType(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.String, t == reflect.TypeFor[time.Duration](),
		reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "string"
	case kind == reflect.Bool:
		return "bool"
	case kind == reflect.Int, kind == reflect.Int64:
		return "number"
	case kind == reflect.Map:
		return "list(map(" + hclType(t.Elem()) + "))" // the one type for which Nomad takes both `m = {…}` and `m {…}`
	case kind == reflect.Slice && hclType(t.Elem()) != "":
		return "list(" + hclType(t.Elem()) + ")"
	}
	return ""
}
