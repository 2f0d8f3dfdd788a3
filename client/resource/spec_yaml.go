package resource

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// compressedField never appears in YAML: its content shows as plain data.
const compressedField = "compressed_data"

// SpecYAML prints a spec as Omni does: every field, keyed by YAMLKey, with enums as numbers.
func SpecYAML(spec proto.Message) (string, error) {
	text, err := yaml.Marshal(SpecNode(spec))
	if err != nil {
		return "", fmt.Errorf("print %s: %w", spec.ProtoReflect().Descriptor().Name(), err)
	}
	return string(text), nil
}

// SpecNode returns the tree that SpecYAML prints.
func SpecNode(spec proto.Message) *yaml.Node { return messageNode(spec.ProtoReflect()) }

// YAMLKey returns a field's key: its name in lower case without underscores. COSI's own types
// use camel case.
func YAMLKey(field protoreflect.FieldDescriptor) string {
	switch {
	case field.ParentFile().Package() != "cosi.resource.meta":
		return strings.ToLower(strings.ReplaceAll(string(field.Name()), "_", ""))
	case field.Name() == "resource_type":
		return "type"
	default:
		return field.JSONName()
	}
}

func messageNode(message protoreflect.Message) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map"}
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Name() != compressedField {
			node.Content = append(node.Content, stringNode(YAMLKey(field)), fieldNode(message, field))
		}
	}
	return node
}

func fieldNode(message protoreflect.Message, field protoreflect.FieldDescriptor) *yaml.Node {
	value := message.Get(field)
	switch {
	case field.IsMap():
		var keys []protoreflect.MapKey
		for key := range value.Map().Range {
			keys = append(keys, key)
		}
		slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
		node := &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map"}
		for _, key := range keys {
			node.Content = append(node.Content,
				valueNode(field.MapKey(), key.Value()), valueNode(field.MapValue(), value.Map().Get(key)))
		}
		return node
	case field.IsList():
		node := &yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq"}
		for i := range value.List().Len() {
			node.Content = append(node.Content, valueNode(field, value.List().Get(i)))
		}
		return node
	case field.Message() != nil && !message.Has(field):
		return scalarNode("!!null", "null")
	default:
		return valueNode(field, value)
	}
}

func valueNode(field protoreflect.FieldDescriptor, value protoreflect.Value) *yaml.Node {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageNode(value.Message())
	case protoreflect.StringKind:
		return stringNode(value.String())
	case protoreflect.BytesKind:
		return stringNode(base64.StdEncoding.EncodeToString(value.Bytes()))
	case protoreflect.BoolKind:
		return scalarNode("!!bool", strconv.FormatBool(value.Bool()))
	case protoreflect.EnumKind:
		return scalarNode("!!int", strconv.Itoa(int(value.Enum())))
	default:
		return scalarNode("", value.String())
	}
}

func stringNode(text string) *yaml.Node {
	node := scalarNode("!!str", text)
	// A block scalar loses leading white space, and a bare no-break space reads as a pasting mistake.
	indentedBlock := strings.Contains(text, "\n") && strings.ContainsAny(text[:1], " \t\n")
	if indentedBlock || strings.Contains(text, "\u00a0") {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func scalarNode(tag, value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value}
}
