package yamlfile

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// extent is how much a node stands for once its aliases are expanded.
type extent struct{ nodes, bytes, depth int }

// resolver replaces aliases and merge keys in place. It counts expansion without performing
// it, so a small file that stands for billions of nodes is refused in the time it takes to read.
type resolver struct {
	file     string
	anchored map[*yaml.Node]extent // only finished nodes, so a missing one is a cycle
	total    extent
	// allowance is how many nodes a file of this size may expand to.
	allowance int
	problems  Problems
	refused   bool
}

func (r *resolver) report(line int, message, fix string) {
	r.problems = append(r.problems, Problem{File: r.file, Line: line, Message: message, Fix: fix})
}

func (r *resolver) refuse(line int, message, fix string) {
	if !r.refused {
		r.report(line, message, fix)
	}
	r.refused = true
}

func (r *resolver) count(line, depth int, e extent) {
	r.total.nodes += e.nodes
	r.total.bytes += e.bytes
	switch {
	case depth+e.depth-1 > MaxDepth:
		r.refuse(line, tooDeep, "flatten it")
	case r.total.nodes > MaxNodes:
		r.refuse(line, fmt.Sprintf("the file expands to more than the limit of %d values", MaxNodes), "use fewer aliases, or split it")
	case r.total.nodes > r.allowance:
		r.refuse(line, fmt.Sprintf("the aliases expand beyond the limit of %d values, which is too many for a file of this size", r.allowance), "use fewer aliases")
	case r.total.bytes > MaxSize:
		r.refuse(line, fmt.Sprintf("the file expands to more than the limit of %d MiB", MaxSize>>20), "use fewer aliases, or split it")
	}
}

var tooDeep = fmt.Sprintf("the nesting is deeper than the limit of %d levels", MaxDepth)

func (r *resolver) resolve(node *yaml.Node, depth int) (*yaml.Node, extent) {
	if node.Kind == yaml.AliasNode {
		size, finished := r.anchored[node.Alias]
		if !finished {
			r.refuse(node.Line, fmt.Sprintf("the alias *%s is inside its own anchor", node.Value), "move it out")
			return node, size
		}
		r.count(node.Line, depth, size)
		return node.Alias, size
	}

	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	size := extent{nodes: 1, bytes: len(node.Value), depth: 1}
	r.count(node.Line, depth, size)
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		r.report(node.Line, "a value starts with !, which YAML reads as a tag", "put the value in quotes")
	}
	posesAsSpace := strings.HasPrefix(node.Value, noBreakSpace) || strings.Contains(node.Value, ":"+noBreakSpace)
	if node.Style == 0 && posesAsSpace {
		r.report(node.Line, noBreakMessage, noBreakFix)
	}
	for i := 0; i < len(node.Content) && !r.refused; i++ {
		var child extent
		node.Content[i], child = r.resolve(node.Content[i], depth+1)
		size = extent{size.nodes + child.nodes, size.bytes + child.bytes, max(size.depth, child.depth+1)}
	}
	if node.Kind == yaml.MappingNode && !r.refused {
		r.flatten(node)
	}
	if node.Anchor != "" {
		r.anchored[node], node.Anchor = size, ""
	}
	return node, size
}

// flatten checks the keys of a mapping and writes merged entries where the merge key stood.
func (r *resolver) flatten(mapping *yaml.Node) {
	lines := make(map[string]int, len(mapping.Content)/2)
	merges := false
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			r.report(key.Line, "a key is "+Describe(key), "if this is a {{ placeholder }}, fill it in or put the value in quotes")
		case key.Tag == "!!merge":
			merges = true
		case repeated:
			r.report(key.Line, fmt.Sprintf("the key %s is already set on line %d", QuoteKey(key.Value), first),
				"keep one, or put --- between two documents")
		default:
			lines[key.Value] = key.Line
		}
	}
	if !merges {
		return
	}

	var content []*yaml.Node
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		if key.Tag != "!!merge" {
			content = append(content, key, value)
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range sources {
			if source.Kind != yaml.MappingNode {
				r.report(key.Line, "<< merges "+Describe(source), "give it a mapping, or a list of mappings")
				continue
			}
			for j := 0; j < len(source.Content); j += 2 {
				if _, set := lines[source.Content[j].Value]; !set {
					lines[source.Content[j].Value] = key.Line
					content = append(content, source.Content[j], source.Content[j+1])
				}
			}
		}
	}
	mapping.Content = content
}
