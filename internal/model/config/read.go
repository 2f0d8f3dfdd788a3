package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const directiveKey = "$patch"

// mostSearched bounds the documents, the deletions and the items of a keyed list in one patch.
// A merge searches for each of them in turn.
const mostSearched = 5000

// patchReader checks the nodes of a patch against the schema and turns them into values.
type patchReader struct {
	patch    *Patch
	problems yamlfile.Problems
	// secrets is nil where references are left as they are.
	secrets     map[string]string
	secretBytes int

	// Of the document being read.
	id        documentID
	deletions []deletion
}

// place is where in a document a node stands.
type place struct {
	path  []string // keys only; list positions are left out
	lists int      // how many lists are above it
	item  bool     // its parent is a list
	line  int      // of its key, where it has one
}

func (p place) below(key *yaml.Node) place {
	return place{path: append(slices.Clip(p.path), key.Value), lists: p.lists, line: key.Line}
}

// describe names a path for a message: machine.network.hostname, or LinkConfig.mtu.
func describe(id documentID, path []string) string {
	if id.kind != "" {
		path = append([]string{id.kind}, path...)
	}
	return cmp.Or(strings.Join(path, "."), "the patch")
}

func (r *patchReader) origin(line int) origin { return origin{r.patch.Name, line} }

func (r *patchReader) refuse(line int, message, fix string) {
	r.problems = append(r.problems, r.origin(line).problem(message, fix))
}

func (r *patchReader) warn(line int, message, fix string) {
	r.patch.Warnings = append(r.patch.Warnings, r.origin(line).problem(message, fix))
}

func (r *patchReader) require(s *shape, what string, line int) {
	if !s.since.IsZero() {
		r.patch.requirements = append(r.patch.requirements, requirement{what: what, since: s.since, origin: r.origin(line)})
	}
}

func (r *patchReader) mismatch(node *yaml.Node, at place, want, fix string) {
	subject := describe(r.id, at.path)
	if at.item {
		subject = "each item of " + subject
	}
	message := subject + " must be " + want
	if node.Kind != yaml.ScalarNode || want == "a list" || want == "a mapping" {
		message += ", not " + yamlfile.Describe(node)
	}
	r.refuse(at.line, message, fix)
}

// read returns the value to merge, or nil where there is none: null, only deletions, or an error.
func (r *patchReader) read(node *yaml.Node, s *shape, at place) *value {
	var v *value
	switch directive := yamlfile.Lookup(node, directiveKey); {
	case directive != nil && !r.belongsToContent(directive, s):
		r.directive(node, directive, s, at)
	case strings.Contains(node.Value, withheld):
		r.refuse(at.line, describe(r.id, at.path)+" holds a masked secret, as shown to those who may only read it", "write the real value in its place, or read it again as an Operator")
	case mentionsSecret(node) && s.takes(classScalar):
		v = r.withSecrets(node, s, at)
	case s == anything && node.Kind == yaml.ScalarNode:
		v = untypedScalar(node)
	case yamlfile.IsNull(node):
	case node.Kind == yaml.SequenceNode && s.takes(classList):
		if s.by != nil && len(node.Content) > mostSearched {
			r.refuse(at.line, fmt.Sprintf("%s has more than the limit of %d items", describe(r.id, at.path), mostSearched), "list fewer")
		}
		v = r.list(node, s.item(), at)
	case node.Kind == yaml.SequenceNode && s.scalar == argType:
		r.require(&shape{since: version.Version{Major: 1, Minor: 13}}, "a list as the value of "+describe(r.id, at.path), at.line)
		v = r.list(node, &shape{scalar: textType}, at)
	case s.class == classScalar:
		if node.Kind == yaml.ScalarNode {
			v = s.scalar.read(node)
		}
		if v == nil {
			r.mismatch(node, at, s.scalar.want, s.scalar.fix)
		}
	case s.class == classList:
		r.mismatch(node, at, "a list", `start each item with "- "`)
	case node.Kind != yaml.MappingNode:
		r.mismatch(node, at, "a mapping", "write key: value lines, with a space after each colon and no leading dash")
	default:
		v = r.mapping(node, s, at)
	}
	if v != nil {
		v.origin = r.origin(at.line)
	}
	return v
}

// belongsToContent reports whether a $patch key is data, as it is among free-form keys unless
// it holds one of the two words that a person writing a patch would mean as a directive.
func (r *patchReader) belongsToContent(directive *yaml.Node, s *shape) bool {
	return s.class == classFree && directive.Value != "delete" && directive.Value != "replace"
}

func (r *patchReader) list(node *yaml.Node, element *shape, at place) *value {
	v, deletions := list(), len(r.deletions)
	for _, child := range node.Content {
		if item := r.read(child, element, place{path: at.path, lists: at.lists + 1, item: true, line: child.Line}); item != nil {
			v.items = append(v.items, item)
		}
	}
	return when(len(v.items) > 0 || len(r.deletions) == deletions, v)
}

func (r *patchReader) mapping(node *yaml.Node, s *shape, at place) *value {
	v, deletions := &value{form: formMapping}, len(r.deletions)
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, content := node.Content[i], node.Content[i+1]
		r.checkKey(key)
		childShape, childPlace := s.child(key.Value), at.below(key)
		if childShape == nil {
			r.unknownKey(key, s, at)
			continue
		}
		child := r.read(content, childShape, childPlace)
		if s.class == classMap && childShape.class == classScalar && yamlfile.IsNull(content) {
			// A label with no value is still a label.
			child = cmp.Or(childShape.scalar.read(&yaml.Node{Kind: yaml.ScalarNode}), boolean(false))
			child.origin = r.origin(key.Line)
		}
		if child != nil {
			r.require(childShape, describe(r.id, childPlace.path), key.Line)
			v.entries = append(v.entries, entry{key.Value, child})
		}
	}
	sortEntries(v.entries)
	return when(len(v.entries) > 0 || len(r.deletions) == deletions, v)
}

func (r *patchReader) directive(node, directive *yaml.Node, s *shape, at place) {
	d := deletion{path: at.path, origin: r.origin(at.line)}
	switch {
	case directive.Value != "delete":
		r.refuse(directive.Line, "Talos knows $patch: delete and no other directive, so nothing can be replaced this way",
			"delete the key in one patch and set it in the next")
		return
	case at.lists > 1, at.lists == 1 && !at.item:
		r.refuse(directive.Line, "$patch: delete cannot reach inside a list item", "delete the whole item and add it again")
		return
	case len(at.path) == 0 && r.id.kind == "":
		r.refuse(directive.Line, "the main document cannot be deleted", "put $patch: delete under the key to remove")
		return
	case at.item:
		i := 0
		if node.Content[0].Value == directiveKey {
			i = 2
		}
		if s.class == classScalar {
			r.refuse(directive.Line, "$patch: delete cannot remove one value from "+describe(r.id, at.path),
				"delete the whole key in one patch and set it in the next")
			return
		}
		if i >= len(node.Content) || node.Content[i+1].Kind != yaml.ScalarNode {
			r.refuse(directive.Line, "$patch: delete does not say which item of "+describe(r.id, at.path)+" to remove",
				"start the item with a key that has a plain value, such as its name")
			return
		}
		if s.child(node.Content[i].Value) == nil {
			r.unknownKey(node.Content[i], s, at)
			return
		}
		d.key, d.value = node.Content[i].Value, node.Content[i+1].Value
	case len(at.path) == 1 && r.id.kind != "" && slices.Contains([]string{"apiVersion", "kind", "name"}, at.path[0]):
		r.refuse(directive.Line, "a document cannot lose its "+at.path[0], "put $patch: delete at the top level to remove the document")
		return
	case len(at.path) > 0 && len(node.Content) > 2:
		r.warn(directive.Line, "the keys beside $patch: delete are ignored, and all of "+describe(r.id, at.path)+" is removed",
			"put $patch: delete under the one key to remove")
	}
	r.deletions = append(r.deletions, d)
}

func (r *patchReader) unknownKey(key *yaml.Node, s *shape, at place) {
	message := "unknown key " + yamlfile.QuoteKey(key.Value)
	if len(at.path) > 0 || r.id.kind != "" {
		message += " in " + describe(r.id, at.path)
	}
	const mostExplained = 200 // the search for a fix is slow, and nobody reads further
	if len(r.problems) > mostExplained {
		r.refuse(key.Line, message, "remove it")
		return
	}
	fix := yamlfile.KeyFix(key.Value, s.keys())
	first, _, dotted := strings.Cut(key.Value, ".")
	switch homes := homesOf(key.Value, r.id, at.path); {
	case strings.EqualFold(yamlfile.Suggest(key.Value, s.keys()), key.Value):
	case len(homes) > 0:
		fix = "it belongs " + strings.Join(homes, " or ")
	case r.id.kind != "" && len(at.path) == 0 && talosSchema().main.child(key.Value) != nil:
		fix = "put --- before it, to start a document of its own"
	case dotted && s.child(first) != nil:
		fix = "nest the keys instead of joining them with dots"
	}
	r.refuse(key.Line, message, fix)
}

// homesOf lists the places nearest to from where a document has such a key.
func homesOf(key string, id documentID, from []string) []string {
	const mostHomes = 4
	var homes []string
	nearest := -1
	var search func(s *shape, path []string)
	search = func(s *shape, path []string) {
		if s.class == classList {
			s = s.element
		}
		if s.class == classMap {
			search(s.element, append(slices.Clip(path), "*"))
		}
		if s.fields[key] != nil {
			shared := 0
			for shared < min(len(path), len(from)) && slices.Contains([]string{from[shared], "*"}, path[shared]) {
				shared++
			}
			distance := len(path) + len(from) - 2*shared
			if nearest < 0 || distance < nearest {
				nearest, homes = distance, nil
			}
			if distance == nearest && len(path) == 0 {
				homes = append(homes, "at the top level")
			} else if distance == nearest {
				homes = append(homes, fmt.Sprintf("under %s", describe(id, path)))
			}
		}
		for _, name := range s.keys() {
			search(s.fields[name], append(slices.Clip(path), name))
		}
	}
	search(shapeOf(id), nil)
	return homes[:min(len(homes), mostHomes)]
}
