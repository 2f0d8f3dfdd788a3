package resource

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// message fills a spec, or a part of one, from its YAML form. It is the reverse of SpecNode.
func (p *parser) message(node *yaml.Node, out protoreflect.Message, path string) {
	if yamlfile.IsNull(node) {
		return
	}
	if node.Kind == yaml.ScalarNode && p.readTime(node, out.Interface(), path) {
		return
	}
	if !p.expect(node, yaml.MappingNode, path) {
		return
	}
	var keys []string
	fields := out.Descriptor().Fields()
	byKey := map[string]protoreflect.FieldDescriptor{}
	for i := range fields.Len() {
		field := fields.Get(i)
		byKey[YAMLKey(field)] = field
		if field.Name() != compressedField {
			keys = append(keys, YAMLKey(field))
		}
	}
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := entry[0], entry[1]
		switch field := byKey[key.Value]; {
		case field == nil:
			p.report(key.Line, fmt.Sprintf("unknown key %s in %s", yamlfile.QuoteKey(key.Value), path), yamlfile.KeyFix(key.Value, keys))
		case yamlfile.IsNull(value):
		case field.Name() == compressedField:
			if value.Value != "" || len(value.Content) > 0 {
				p.report(key.Line, "compressed content cannot be applied from a file", "put the plain text in "+path+".data")
			}
		default:
			p.field(value, out, field, path+"."+key.Value)
		}
	}
}

func (p *parser) field(node *yaml.Node, out protoreflect.Message, field protoreflect.FieldDescriptor, path string) {
	switch {
	case field.IsMap():
		if !p.expect(node, yaml.MappingNode, path) {
			return
		}
		entries := out.Mutable(field).Map()
		for entry := range slices.Chunk(node.Content, 2) {
			key := p.value(entry[0], field.MapKey(), protoreflect.Value{}, path)
			entries.Set(key.MapKey(), p.value(entry[1], field.MapValue(), entries.NewValue(), path+"."+entry[0].Value))
		}
	case field.IsList():
		if !p.expect(node, yaml.SequenceNode, path) {
			return
		}
		list := out.Mutable(field).List()
		for i, item := range node.Content {
			at := fmt.Sprintf("%s[%d]", path, i)
			if yamlfile.IsNull(item) {
				p.report(item.Line, at+" is empty", `remove the item; quote a value that starts with "!" or "#"`)
			}
			list.Append(p.value(item, field, list.NewElement(), at))
		}
	default:
		out.Set(field, p.value(node, field, out.NewField(field), path))
	}
}

// value reads one item of a field. For a message it fills blank.
func (p *parser) value(node *yaml.Node, field protoreflect.FieldDescriptor, blank protoreflect.Value, path string) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.MessageKind:
		p.message(node, blank.Message(), path)
		return blank
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(p.enum(node, field.Enum().Values(), path))
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(p.text(node, path))
	case protoreflect.BytesKind:
		raw, err := base64.StdEncoding.DecodeString(p.text(node, path))
		if err != nil {
			p.report(node.Line, path+" is not base64", "encode it")
		}
		return protoreflect.ValueOfBytes(raw)
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(scalar[bool](p, node, path))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return protoreflect.ValueOfUint32(scalar[uint32](p, node, path))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOfUint64(scalar[uint64](p, node, path))
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return protoreflect.ValueOfInt32(scalar[int32](p, node, path))
	case protoreflect.FloatKind:
		return protoreflect.ValueOfFloat32(scalar[float32](p, node, path))
	case protoreflect.DoubleKind:
		return protoreflect.ValueOfFloat64(scalar[float64](p, node, path))
	default:
		return protoreflect.ValueOfInt64(scalar[int64](p, node, path))
	}
}

// scalar reads a plain Go value by yamlfile's rules. Wrapping the node in a mapping makes the
// problems name its path.
func scalar[T bool | string | int32 | int64 | uint32 | uint64 | float32 | float64 | time.Duration](p *parser, node *yaml.Node, path string) T {
	var values map[string]T
	wrapper := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{stringNode(path), node}}
	p.problems = append(p.problems, yamlfile.Decode(p.file, wrapper, &values)...)
	return values[path]
}

func (p *parser) text(node *yaml.Node, path string) string {
	if node.Kind == yaml.MappingNode && !strings.HasSuffix(path, "]") {
		p.report(node.Line, path+" must be text, not a mapping", `to give a YAML document as text, put "|" after the colon`)
		return ""
	}
	text := scalar[string](p, node, path)
	if !utf8.ValidString(text) {
		p.report(node.Line, path+" is not valid UTF-8", "remove the stray bytes")
	}
	return text
}

func (p *parser) enum(node *yaml.Node, values protoreflect.EnumValueDescriptors, path string) protoreflect.EnumNumber {
	fold := strings.NewReplacer("-", "", "_", "")
	number, isNumber := yamlfile.Int(node)
	var choices []string
	for i := range values.Len() {
		value := values.Get(i)
		byNumber := isNumber && number == int64(value.Number())
		if byNumber || strings.EqualFold(fold.Replace(node.Value), fold.Replace(string(value.Name()))) {
			return value.Number()
		}
		choices = append(choices, fmt.Sprintf("%s (%d)", value.Name(), value.Number()))
	}
	p.report(node.Line, path+" has an unknown value", "use one of "+strings.Join(choices, ", "))
	return 0
}

// readTime reads a duration or a time that is written as text instead of seconds and nanos. It
// reports whether out is one of those.
func (p *parser) readTime(node *yaml.Node, out proto.Message, path string) bool {
	switch out.(type) {
	case *durationpb.Duration:
		proto.Merge(out, durationpb.New(scalar[time.Duration](p, node, path)))
	case *timestamppb.Timestamp:
		text := strings.Replace(strings.ToUpper(node.Value), " ", "T", 1)
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"} {
			if at, err := time.Parse(layout, strings.ReplaceAll(text, " ", "")); err == nil {
				proto.Merge(out, timestamppb.New(at))
				return true
			}
		}
		p.report(node.Line, path+" is not a time with a zone", "write it as 2030-01-31T12:00:00Z")
	default:
		return false
	}
	return true
}

func (p *parser) expect(node *yaml.Node, kind yaml.Kind, path string) bool {
	switch {
	case node.Kind == kind:
		return true
	case kind == yaml.SequenceNode:
		p.report(node.Line, path+" must be a list, not "+yamlfile.Describe(node), `start each item with "- "`)
	default:
		p.report(node.Line, path+" must be a mapping, not "+yamlfile.Describe(node), "write key: value lines, with a space after each colon and no leading dash")
	}
	return false
}
