package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// form is the sort of a value.
type form uint8

const (
	formText form = iota
	formBool
	formInt
	formFloat
	formTime
	formNull
	formList
	formMapping
)

// origin is where a patch wrote a value. It is zero for what Roost generated.
type origin struct {
	file string
	line int
}

func (o origin) String() string { return o.file + ":" + strconv.Itoa(o.line) }

func (o origin) problem(message, fix string) yamlfile.Problem {
	return yamlfile.Problem{File: o.file, Line: o.line, Message: message, Fix: fix}
}

// value is an immutable YAML tree. A change copies only the path down to it, so a merge costs
// the same however large the strings are, and patches can be shared. Nil is an absent value,
// and reading methods accept it.
type value struct {
	form    form
	text    string
	items   []*value
	entries []entry // sorted by key
	origin  origin
	// secret, if set, is written in place of text, and hidden from Redact and Diff.
	secret string
}

type entry struct {
	key   string
	value *value
}

// fields is the literal form of a mapping. Nil values are left out.
type fields map[string]*value

func text(s string) *value        { return &value{form: formText, text: s} }
func boolean(b bool) *value       { return &value{form: formBool, text: strconv.FormatBool(b)} }
func number(n int64) *value       { return &value{form: formInt, text: strconv.FormatInt(n, 10)} }
func list(items ...*value) *value { return &value{form: formList, items: items} }

func textList(items ...string) *value {
	v := list()
	for _, item := range items {
		v.items = append(v.items, text(item))
	}
	return v
}

// optionalText is absent for the empty string.
func optionalText(s string) *value { return when(s != "", text(s)) }

func when(condition bool, v *value) *value {
	if !condition {
		return nil
	}
	return v
}

func mapping(f fields) *value {
	v := &value{form: formMapping}
	for key, child := range f {
		if child != nil {
			v.entries = append(v.entries, entry{key, child})
		}
	}
	sortEntries(v.entries)
	return v
}

func sortEntries(entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
}

func (v *value) find(key string) (int, bool) {
	return slices.BinarySearchFunc(v.pairs(), key, func(e entry, key string) int { return cmp.Compare(e.key, key) })
}

// at follows keys down through mappings.
func (v *value) at(path ...string) *value {
	for _, key := range path {
		i, ok := v.find(key)
		if !ok {
			return nil
		}
		v = v.entries[i].value
	}
	return v
}

// with returns v with child at path, making mappings on the way. A nil child removes the key.
func (v *value) with(child *value, path ...string) *value {
	if len(path) == 0 {
		return child
	}
	if child == nil && v.at(path...) == nil {
		return v
	}
	out := &value{form: formMapping}
	if v != nil {
		out.entries, out.origin = slices.Clone(v.entries), v.origin
	}
	child = v.at(path[0]).with(child, path[1:]...)
	switch i, found := v.find(path[0]); {
	case child == nil:
		out.entries = slices.Delete(out.entries, i, i+1)
	case found:
		out.entries[i].value = child
	default:
		out.entries = slices.Insert(out.entries, i, entry{path[0], child})
	}
	return out
}

func (v *value) str() string {
	if v == nil {
		return ""
	}
	return v.text
}

func (v *value) elements() []*value {
	if v == nil {
		return nil
	}
	return v.items
}

func (v *value) pairs() []entry {
	if v == nil {
		return nil
	}
	return v.entries
}

func (v *value) isTrue() bool { return v != nil && v.form == formBool && v.text == "true" }

// patched reports whether a patch wrote the value, or merged something into it.
func (v *value) patched() bool { return v != nil && v.origin != origin{} }

// blank reports whether the value is absent or holds nothing.
func (v *value) blank() bool {
	if v == nil {
		return true
	}
	isFalse := v.form == formBool && !v.isTrue()
	isEmpty := v.text == "" && len(v.items) == 0 && len(v.entries) == 0
	return isFalse || isEmpty
}

func (v *value) equal(other *value) bool {
	if v == other || v == nil || other == nil {
		return v == other
	}
	return v.form == other.form && v.text == other.text &&
		slices.EqualFunc(v.items, other.items, (*value).equal) &&
		slices.EqualFunc(v.entries, other.entries, func(a, b entry) bool { return a.key == b.key && a.value.equal(b.value) })
}

// untyped converts a node with no schema to guide it.
func untyped(node *yaml.Node) *value {
	switch node.Kind {
	case yaml.MappingNode:
		v := &value{form: formMapping}
		for i := 0; i+1 < len(node.Content); i += 2 {
			v.entries = append(v.entries, entry{node.Content[i].Value, untyped(node.Content[i+1])})
		}
		sortEntries(v.entries)
		return v
	case yaml.SequenceNode:
		v := list()
		for _, item := range node.Content {
			v.items = append(v.items, untyped(item))
		}
		return v
	}
	v := untypedScalar(node)
	v.secret = taggedSecret(node)
	return v
}

// untypedScalar keeps the sort of scalar that YAML sees, and numbers as they are written.
func untypedScalar(node *yaml.Node) *value {
	tag := node.ShortTag()
	if tag == "!!str" || tag == "!!binary" {
		return text(scalarText(node))
	}
	if tag == "!!null" {
		return &value{form: formNull, text: "null"}
	}
	// An explicit tag is believed only if the bare text reads the same, as it is written bare.
	if bare := (&yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}); bare.ShortTag() == tag {
		switch tag {
		case "!!bool":
			truth, _ := yamlfile.Bool(node)
			return boolean(truth)
		case "!!int":
			return &value{form: formInt, text: node.Value}
		case "!!float":
			return &value{form: formFloat, text: node.Value}
		case "!!timestamp":
			return &value{form: formTime, text: node.Value}
		}
	}
	return text(node.Value)
}

// scalarText is what Talos reads from a scalar into a string.
func scalarText(node *yaml.Node) string {
	var decoded string
	if node.ShortTag() == "!!binary" && node.Decode(&decoded) == nil {
		return decoded
	}
	return node.Value
}

// documentID tells the documents of a config apart. It is zero for the main v1alpha1 document.
type documentID struct{ apiVersion, kind, name string }

const apiVersion = "v1alpha1"

func (id documentID) String() string {
	switch {
	case id.kind == "":
		return apiVersion
	case id.name == "":
		return id.kind
	}
	return id.kind + "/" + id.name
}

func identify(body *value) documentID {
	return documentID{body.at("apiVersion").str(), body.at("kind").str(), body.at("name").str()}
}

// documents is a whole config. In one being rendered, the main document is first.
type documents []*value

func (ds documents) index(id documentID) int {
	return slices.IndexFunc(ds, func(body *value) bool { return identify(body) == id })
}

// get returns a document of a v1alpha1 kind, or nil.
func (ds documents) get(kind, name string) *value {
	if i := ds.index(documentID{apiVersion, kind, name}); i >= 0 {
		return ds[i]
	}
	return nil
}

// main returns the main document, or nil.
func (ds documents) main() *value {
	if i := ds.index(documentID{}); i >= 0 {
		return ds[i]
	}
	return nil
}

// parseChange reads the config that a machine runs, and the one that it is to get.
func parseChange(before, after []byte) (old, current documents, err error) {
	if old, err = parseDocuments(before); err != nil {
		return nil, nil, fmt.Errorf("reading the running config: %w", err)
	}
	if current, err = parseDocuments(after); err != nil {
		return nil, nil, fmt.Errorf("reading the new config: %w", err)
	}
	return old, current, nil
}

// parseDocuments reads a whole config without judging its keys.
func parseDocuments(data []byte) (documents, error) {
	nodes, err := yamlfile.Parse("config", data)
	if err != nil {
		return nil, err
	}
	ds := make(documents, len(nodes))
	for i, node := range nodes {
		ds[i] = untyped(node)
	}
	return ds, nil
}
