package yamlfile

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Decode fills the value that out points to from a node that Parse returned, and reports every
// unknown key and wrong type. What is right is filled in even when something else is wrong.
//
// Fields are named by their yaml tags, ",inline" included. Numbers and booleans may be quoted,
// a string takes any scalar as written (1.10 stays "1.10"), and null leaves a field as it is.
// A yaml.Node field receives the node. yaml.Unmarshaler, encoding.TextUnmarshaler and
// time.Duration are honoured; an unmarshaler may return a Problem to supply the fix.
func Decode[T any](name string, node *yaml.Node, out *T) Problems {
	d := decoder{file: name}
	d.decode(node, reflect.ValueOf(out).Elem(), "")
	return d.problems
}

// Bool reads a boolean, quoted or not, also in the yes/no and on/off spellings.
func Bool(node *yaml.Node) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(node.Value)) {
	case "true", "yes", "y", "on":
		return true, true
	case "false", "no", "n", "off":
		return false, true
	}
	return false, false
}

// Int reads a whole number, quoted or not, in any of YAML's bases. 3.0 counts as whole.
func Int(node *yaml.Node) (value int64, ok bool) {
	text := strings.TrimSuffix(strings.TrimSpace(node.Value), ".0")
	value, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		value, err = strconv.ParseInt(text, 10, 64) // 08 is not octal
	}
	return value, err == nil
}

type decoder struct {
	file     string
	problems Problems
}

func (d *decoder) mismatch(node *yaml.Node, path, want, fix string) {
	message := fmt.Sprintf("%s must be %s", subject(path), want)
	if got := Describe(node); got != "a number" || !strings.Contains(want, "number") {
		message += ", not " + got
	}
	d.problems = append(d.problems, Problem{File: d.file, Line: node.Line, Message: message, Fix: fix})
}

func (d *decoder) failed(node *yaml.Node, path string, err error) {
	if err == nil {
		return
	}
	problem, ok := errors.AsType[Problem](err)
	if !ok {
		problem.Message = err.Error()
	}
	d.problems = append(d.problems, Problem{File: d.file, Line: node.Line, Message: subject(path) + ": " + problem.Message, Fix: problem.Fix})
}

func subject(path string) string {
	if path == "" {
		return "the document"
	}
	return strings.TrimPrefix(path, ".")
}

func (d *decoder) decode(node *yaml.Node, out reflect.Value, path string) {
	if raw, ok := out.Addr().Interface().(*yaml.Node); ok && node != nil {
		*raw = *node
		return
	}
	if IsNull(node) {
		return
	}
	switch target := out.Addr().Interface().(type) {
	case yaml.Unmarshaler:
		d.failed(node, path, target.UnmarshalYAML(node))
	case encoding.TextUnmarshaler:
		if node.Kind != yaml.ScalarNode {
			d.mismatch(node, path, "a single value", "write it on the line of its key")
			return
		}
		d.failed(node, path, target.UnmarshalText([]byte(node.Value)))
	case *time.Duration:
		duration, err := time.ParseDuration(strings.TrimSpace(node.Value))
		if err != nil {
			d.failed(node, path, Problem{Message: "not a duration", Fix: "write a number with a unit of s, m or h, such as 90s or 1h30m"})
			return
		}
		*target = duration
	default:
		d.decodeKind(node, out, path)
	}
}

func (d *decoder) decodeKind(node *yaml.Node, out reflect.Value, path string) {
	switch out.Kind() {
	case reflect.Pointer:
		if out.IsNil() {
			out.Set(reflect.New(out.Type().Elem()))
		}
		d.decode(node, out.Elem(), path)
	case reflect.Struct, reflect.Map:
		switch {
		case node.Kind != yaml.MappingNode:
			d.mismatch(node, path, "a mapping", "write key: value lines, with a space after each colon and no leading dash")
		case out.Kind() == reflect.Struct:
			d.decodeStruct(node, out, path)
		default:
			d.decodeMap(node, out, path)
		}
	case reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			d.mismatch(node, path, "a list", `start each item with "- "`)
			return
		}
		out.Set(reflect.MakeSlice(out.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			d.decode(item, out.Index(i), fmt.Sprintf("%s[%d]", path, i))
		}
	case reflect.String:
		if node.Kind != yaml.ScalarNode {
			d.mismatch(node, path, "text", "write one value, in quotes if it holds a colon or brackets")
			return
		}
		out.SetString(node.Value)
	case reflect.Bool:
		value, ok := Bool(node)
		if !ok {
			d.mismatch(node, path, "a boolean", "write true or false")
		}
		out.SetBool(value)
	default:
		d.decodeNumber(node, out, path)
	}
}

func (d *decoder) decodeNumber(node *yaml.Node, out reflect.Value, path string) {
	whole, ok := Int(node)
	switch {
	case out.CanInt() && ok && !out.OverflowInt(whole):
		out.SetInt(whole)
	case out.CanUint() && ok && whole >= 0 && !out.OverflowUint(uint64(whole)):
		out.SetUint(uint64(whole))
	case out.CanInt():
		d.mismatch(node, path, "a whole number", fmt.Sprintf("write digits only, up to %d", uint64(1)<<(out.Type().Bits()-1)-1))
	case out.CanUint():
		d.mismatch(node, path, "a whole number", fmt.Sprintf("write digits only, from 0 to %d", uint64(1)<<min(63, out.Type().Bits())-1))
	case out.CanFloat():
		number, err := strconv.ParseFloat(strings.TrimSpace(node.Value), out.Type().Bits())
		if err != nil {
			d.mismatch(node, path, "a number", "write digits, with a point for a fraction")
			return
		}
		out.SetFloat(number)
	default:
		d.failed(node, path, node.Decode(out.Addr().Interface()))
	}
}

func (d *decoder) decodeMap(node *yaml.Node, out reflect.Value, path string) {
	if out.IsNil() {
		out.Set(reflect.MakeMap(out.Type()))
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := reflect.New(out.Type().Key()).Elem(), reflect.New(out.Type().Elem()).Elem()
		d.decode(node.Content[i], key, path)
		d.decode(node.Content[i+1], value, path+"."+node.Content[i].Value)
		out.SetMapIndex(key, value)
	}
}

func (d *decoder) decodeStruct(node *yaml.Node, out reflect.Value, path string) {
	names, indexes := fieldsOf(out.Type())
	for i := 0; i+1 < len(node.Content); i += 2 {
		key := node.Content[i]
		if at := slices.Index(names, key.Value); at >= 0 {
			d.decode(node.Content[i+1], out.FieldByIndex(indexes[at]), path+"."+key.Value)
			continue
		}
		problem := Problem{File: d.file, Line: key.Line, Message: "unknown key " + QuoteKey(key.Value), Fix: KeyFix(key.Value, names)}
		if path != "" {
			problem.Message += " in " + subject(path)
		}
		if parents := parentsOf(out.Type(), key.Value); len(parents) > 0 && Suggest(key.Value, names) == "" {
			problem.Fix = "it belongs under " + strings.Join(parents, " or ")
		}
		d.problems = append(d.problems, problem)
	}
}

// fieldsOf lists the keys of a struct and the field that each one fills.
func fieldsOf(t reflect.Type) (names []string, indexes [][]int) {
	for i := range t.NumField() {
		field := t.Field(i)
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case strings.Contains(options, "inline") && field.Type.Kind() == reflect.Struct:
			innerNames, innerIndexes := fieldsOf(field.Type)
			names = append(names, innerNames...)
			for _, index := range innerIndexes {
				indexes = append(indexes, append([]int{i}, index...))
			}
		case field.IsExported() && name != "-":
			name = cmp.Or(name, strings.ToLower(field.Name))
			names, indexes = append(names, name), append(indexes, []int{i})
		}
	}
	return names, indexes
}

// parentsOf lists the keys of a struct that hold key, for a line that is indented too little.
func parentsOf(t reflect.Type, key string) (parents []string) {
	names, indexes := fieldsOf(t)
	for i, name := range names {
		child := t.FieldByIndex(indexes[i]).Type
		for child.Kind() == reflect.Pointer {
			child = child.Elem()
		}
		if child.Kind() == reflect.Struct && child != reflect.TypeFor[yaml.Node]() {
			if inner, _ := fieldsOf(child); slices.Contains(inner, key) {
				parents = append(parents, name)
			}
		}
	}
	return parents
}
