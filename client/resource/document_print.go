package resource

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Node returns the resource's YAML form: a mapping of metadata and spec.
func (r *Resource) Node() (*yaml.Node, error) {
	spec := SpecNode(r.Spec)
	// For a type that this package does not know, only the server can print the spec.
	if _, known := Lookup(r.Type); !known && r.YAML != "" {
		var document yaml.Node
		if err := yaml.Unmarshal([]byte(r.YAML), &document); err != nil {
			return nil, fmt.Errorf("read the spec of %s: %w", r.Ref(), err)
		}
		if len(document.Content) > 0 {
			spec = document.Content[0]
		}
	}
	return &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{
		stringNode("metadata"), r.metadataNode(), stringNode("spec"), spec,
	}}, nil
}

// Print returns resources as YAML documents, as `get -o yaml` shows them and Parse reads them.
func Print(resources ...*Resource) ([]byte, error) {
	var text []byte
	for i, r := range resources {
		node, err := r.Node()
		if err != nil {
			return nil, err
		}
		document, err := yaml.Marshal(node)
		if err != nil {
			return nil, fmt.Errorf("print %s: %w", r.Ref(), err)
		}
		if i > 0 {
			text = append(text, "---\n"...)
		}
		text = append(text, document...)
	}
	return text, nil
}

func (m *Metadata) metadataNode() *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	add := func(key string, value *yaml.Node) { node.Content = append(node.Content, stringNode(key), value) }
	version, owner := stringNode(undefinedVersion), scalarNode("!!null", "")
	if m.Version > 0 {
		version = scalarNode("!!int", strconv.FormatUint(m.Version, 10))
	}
	if m.Owner != "" {
		owner = stringNode(m.Owner)
	}
	add("namespace", stringNode(m.Namespace))
	add("type", stringNode(m.Type))
	add("id", stringNode(m.ID))
	add("version", version)
	add("owner", owner)
	add("phase", stringNode(m.Proto().Phase))
	if !m.Created.IsZero() {
		add("created", scalarNode("!!timestamp", m.Created.UTC().Format(time.RFC3339)))
		add("updated", scalarNode("!!timestamp", m.Updated.UTC().Format(time.RFC3339)))
	}
	if len(m.Labels) > 0 {
		add("labels", m.Labels.node())
	}
	if len(m.Annotations) > 0 {
		add("annotations", m.Annotations.node())
	}
	if len(m.Finalizers) > 0 {
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, finalizer := range m.Finalizers {
			list.Content = append(list.Content, stringNode(finalizer))
		}
		add("finalizers", list)
	}
	return node
}

func (l Labels) node() *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range slices.Sorted(maps.Keys(l)) {
		node.Content = append(node.Content, stringNode(key), stringNode(l[key]))
	}
	return node
}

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
