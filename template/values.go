package template

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Values is one layer of what a template's ${placeholders} stand for.
type Values struct {
	// Source is the file, or the --set flag, that the values came from.
	Source string

	root *yaml.Node
	// name is the one value of an assignment, and empty for a file.
	name string
}

const valueNamePattern = `[A-Za-z_][\w-]*(?:\.[\w-]+)*`

var valueName = regexp.MustCompile(`^` + valueNamePattern + `$`)

// LoadValues reads a file that holds one YAML mapping. Its error is Problems.
func LoadValues(path string) (Values, error) {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return Values{}, readProblems(path, err)
	}
	return ParseValues(path, data)
}

// ParseValues is LoadValues for text at hand.
func ParseValues(name string, data []byte) (Values, error) {
	nodes, err := yamlfile.Parse(name, data)
	switch {
	case err != nil:
		return Values{}, err
	case len(nodes) == 0:
		return Values{Source: name}, nil
	case len(nodes) > 1:
		return Values{}, Problems{{File: name, Line: nodes[1].Line, Message: "a values file holds one document", Fix: "give each site a file of its own, and name their directory"}}
	case nodes[0].Kind != yaml.MappingNode:
		return Values{}, Problems{{File: name, Line: nodes[0].Line, Message: "values must be a mapping, not " + yamlfile.Describe(nodes[0]), Fix: "write name: value lines"}}
	}
	return Values{Source: name, root: nodes[0]}, nil
}

// SetValue reads name=value. The value is a number or a boolean if it looks like one, and otherwise
// text, whatever it holds.
func SetValue(assignment string) (Values, error) {
	name, text, found := strings.Cut(assignment, "=")
	if !found || !valueName.MatchString(name) {
		return Values{}, fmt.Errorf("--set %.40q is not name=value; a name is letters, digits, - and _, with dots between its parts", name)
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	if node.Tag = node.ShortTag(); !slices.Contains([]string{"!!int", "!!float", "!!bool"}, node.Tag) {
		node.Tag, node.Style = "!!str", yaml.DoubleQuotedStyle
	}
	return Values{Source: "--set " + name, root: nest(strings.Split(name, "."), node, 0), name: name}, nil
}

// ValueFiles lists the .yaml and .yml files below a directory, sorted, without hidden ones.
func ValueFiles(dir string) ([]string, error) {
	files, err := yamlfile.FilesBelow(dir)
	if err == nil && len(files) == 0 {
		err = Problems{{File: dir, Message: "there is no .yaml or .yml file of values here", Fix: "name the directory that has one for each site"}}
	}
	return files, err
}

// Ignores reports whether values are an assignment that the template has no placeholder for.
func (t *Template) Ignores(values Values) bool {
	return values.name != "" && !slices.ContainsFunc(t.placeholders, func(used string) bool {
		return strings.HasPrefix(values.name+".", used+".")
	})
}

// warnOfMisspeltValues catches a key that misses its placeholder, which an earlier file's default
// would hide. Other unused keys may be for other templates.
func (t *translator) warnOfMisspeltValues(layer Values, mapping *yaml.Node, above []string) {
	if layer.name != "" || mapping == nil {
		return
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		keys := append(slices.Clip(above), pair[0].Value)
		name := strings.Join(keys, ".")
		guess := yamlfile.Suggest(name, t.out.placeholders)
		problem := Problem{File: layer.Source, Line: pair[0].Line, Message: "no placeholder takes " + yamlfile.QuoteKey(name), Fix: fmt.Sprintf("did you mean %q?", guess)}
		if guess == name {
			problem.Fix = "nest the keys instead of joining them with dots"
		}
		switch {
		case guess != "" && !strings.HasPrefix(guess, name+".") && yamlfile.Lookup(layer.root, strings.Split(guess, ".")...) == nil:
			t.out.Warnings = append(t.out.Warnings, problem)
		case guess != name && pair[1].Kind == yaml.MappingNode:
			t.warnOfMisspeltValues(layer, pair[1], keys)
		}
	}
}

// overlay merges mappings key by key. Anything else, a list too, replaces what is below it.
func overlay(below, above *yaml.Node) *yaml.Node {
	switch {
	case above == nil:
		return below
	case below == nil || below.Kind != yaml.MappingNode || above.Kind != yaml.MappingNode:
		return above
	}
	merged := &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map", Content: slices.Clone(below.Content)}
	position := map[string]int{}
	for i := 0; i < len(below.Content); i += 2 {
		position[below.Content[i].Value] = i + 1
	}
	for pair := range slices.Chunk(above.Content, 2) {
		if i, taken := position[pair[0].Value]; taken {
			merged.Content[i] = overlay(merged.Content[i], pair[1])
		} else {
			merged.Content = append(merged.Content, pair...)
		}
	}
	return merged
}

// valueNames lists the dotted names of everything in a mapping.
func valueNames(node *yaml.Node, prefix string) (names []string) {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name := prefix + pair[0].Value
		names = append(append(names, name), valueNames(pair[1], name+".")...)
	}
	return names
}
