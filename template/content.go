package template

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// mostContentBytes bounds the patches, manifests and jobs of one template together.
const mostContentBytes = 64 << 20

// content is the YAML of a patch, of manifests or of a job.
type content struct {
	// data is what the resource holds.
	data string
	// documents is the same, parsed, with the lines of file.
	documents []*yaml.Node
	file      string
	// sourceLine turns a line of data into a line of file.
	sourceLine func(int) int
}

// text returns the data, or "" for content that could not be loaded.
func (c *content) text() string {
	if c == nil {
		return ""
	}
	return c.data
}

// loadContent loads what an entry gives under "file" or under inlineKey. It is nil after a problem.
func (t *translator) loadContent(what string, entry attachment, inlineKey string, node *yaml.Node) *content {
	inline := yamlfile.Lookup(node, inlineKey)
	var c *content
	switch hasInline := !yamlfile.IsNull(inline); {
	case t.contentBytes > mostContentBytes:
	case hasInline && entry.File != "":
		t.refuse(node.Line, fmt.Sprintf("a %s takes file or %s, not both", what, inlineKey), "make it two entries")
	case hasInline && entry.Verbatim:
		t.refuse(yamlfile.Line(node, "verbatim"), "verbatim is only for a file", "move the content to one, or write $${ for each ${")
	case hasInline:
		if entry.Name == "" && entry.IDOverride == "" {
			t.refuse(node.Line, fmt.Sprintf("the %s has no name", what), "add name")
		}
		c = t.inlineContent(inline)
	case entry.File != "":
		c = t.fileContent(entry.File, entry.Verbatim, yamlfile.Line(node, "file"))
	default:
		t.refuse(node.Line, fmt.Sprintf("the %s has no content", what), fmt.Sprintf("add file, or %s with the content indented below it", inlineKey))
	}
	if c != nil {
		if t.contentBytes += len(c.data); t.contentBytes > mostContentBytes {
			t.refuse(node.Line, fmt.Sprintf("the patches and manifests are together larger than the limit of %d MiB", mostContentBytes>>20),
				"serve large manifests from a URL in cluster.extraManifests")
		}
	}
	return c
}

// fileContent keeps a file as it is written, comments included, but for its encoding, unless it has
// placeholders to fill.
func (t *translator) fileContent(path string, verbatim bool, line int) *content {
	file, problem := t.files.read(path)
	if problem != nil {
		t.refuse(line, problem.Message, problem.Fix)
		return nil
	}
	if file.fromWorkingDir {
		t.warn(line, fmt.Sprintf("%q was found relative to the working directory, not to the template", path),
			fmt.Sprintf("write %q, so that the template works from anywhere", t.files.fromTemplate(file.path)))
	}
	parse := t.parse
	if verbatim {
		parse = parseVerbatim
	}
	documents, filled, err := parse(file.path, file.data)
	if err != nil {
		t.problems = append(t.problems, yamlfile.AsProblems(file.path, err)...)
		return nil
	}
	if filled {
		return t.canonicalContent(file.path, line, documents)
	}
	text, _ := yamlfile.Text(file.data) // Parse has decoded it once
	return &content{data: string(text), documents: documents, file: file.path, sourceLine: func(line int) int { return line }}
}

func (t *translator) inlineContent(node *yaml.Node) *content {
	if node.Kind == yaml.ScalarNode {
		return t.verbatimContent(node)
	}
	documents := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		documents = slices.DeleteFunc(slices.Clone(node.Content), yamlfile.IsNull)
	}
	return t.canonicalContent(t.out.file, node.Line, documents)
}

// canonicalContent writes out documents of a file, for the entry on a line of the template.
func (t *translator) canonicalContent(file string, entryLine int, documents []*yaml.Node) *content {
	data, err := encodeCanonical(documents)
	if err != nil {
		t.refuse(entryLine, "the content cannot be written as YAML", "remove its !! tags")
		return nil
	}
	return &content{data: data, documents: documents, file: file, sourceLine: func(line int) int {
		written, _ := yamlfile.Parse("", []byte(data)) // with no documents, no line is found
		found := 0
		for i := range min(len(written), len(documents)) {
			found = cmp.Or(matchLine(written[i], documents[i], line), found)
		}
		return found
	}}
}

// verbatimContent reads YAML that is inside a string.
func (t *translator) verbatimContent(node *yaml.Node) *content {
	c := &content{data: node.Value, file: t.out.file, sourceLine: func(line int) int {
		if node.Style&yaml.LiteralStyle != 0 {
			return node.Line + line
		}
		return node.Line // other styles do not keep their line breaks
	}}
	var err error
	if c.documents, err = yamlfile.Parse(c.file, []byte(c.data)); err != nil {
		for _, problem := range yamlfile.AsProblems(c.file, err) {
			t.refuse(c.sourceLine(problem.Line), problem.Message, problem.Fix)
		}
		return nil
	}
	moved := map[*yaml.Node]bool{} // what an alias stood for is shared
	var move func(nodes []*yaml.Node)
	move = func(nodes []*yaml.Node) {
		for _, n := range nodes {
			if !moved[n] {
				moved[n], n.Line = true, c.sourceLine(n.Line)
				move(n.Content)
			}
		}
	}
	move(c.documents)
	return t.filledContent(c)
}

// matchLine finds the last node of written that starts at or before line, and returns the line
// of its counterpart in original, or 0.
func matchLine(written, original *yaml.Node, line int) int {
	if original == nil || written.Line > line {
		return 0
	}
	found := original.Line
	for i, child := range written.Content {
		switch {
		case child.Line > line:
			return found
		case written.Kind == yaml.SequenceNode && i < len(original.Content):
			found = cmp.Or(matchLine(child, original.Content[i], line), found)
		case written.Kind == yaml.MappingNode && i%2 == 0:
			found = yamlfile.Line(original, child.Value)
		case written.Kind == yaml.MappingNode && child.Line > written.Content[i-1].Line:
			found = cmp.Or(matchLine(child, yamlfile.Lookup(original, written.Content[i-1].Value), line), found)
		}
	}
	return found
}

// encodeCanonical writes inline documents as Omni does, with sorted keys, so that the data does
// not depend on layout, quotes or anchors. Unlike Omni it keeps numbers as they are written.
func encodeCanonical(documents []*yaml.Node) (string, error) {
	if len(documents) == 0 {
		return "", nil
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	for _, document := range documents {
		if err := encoder.Encode(canonical(document)); err != nil {
			return "", err
		}
	}
	err := encoder.Close()
	return out.String(), err
}

func canonical(node *yaml.Node) *yaml.Node {
	out := &yaml.Node{Kind: node.Kind}
	switch node.Kind {
	case yaml.SequenceNode:
		for _, child := range node.Content {
			out.Content = append(out.Content, canonical(child))
		}
		return out
	case yaml.MappingNode:
		pairs := slices.SortedFunc(slices.Chunk(node.Content, 2), func(a, b []*yaml.Node) int { return cmp.Compare(a[0].Value, b[0].Value) })
		for _, pair := range pairs {
			out.Content = append(out.Content, canonical(pair[0]), canonical(pair[1]))
		}
		return out
	}
	switch out.Tag, out.Value = node.ShortTag(), node.Value; out.Tag {
	case "!!str":
		return textNode(node.Value)
	case "!!null":
		out.Value = "null"
	case "!!bool":
		out.Value = strings.ToLower(node.Value)
	}
	return out
}

// otherMeaning matches text that YAML 1.1, which Kubernetes reads, takes for something else.
var otherMeaning = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|<<|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?)$`)

func textNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	// The encoder's block style loses or misplaces white space at the start of text.
	leadingSpace := strings.Contains(text, "\n") && strings.TrimSpace(text[:1]) == ""
	if leadingSpace || strings.ContainsAny(text, "\u0085\u2028\u2029") || otherMeaning.MatchString(text) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// nest puts a value below a path of keys, as if all of it were written on one line.
func nest(keys []string, value *yaml.Node, line int) *yaml.Node {
	value.Line = line
	for _, text := range slices.Backward(keys) {
		key := textNode(text)
		key.Line = line
		value = &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map", Line: line, Content: []*yaml.Node{key, value}}
	}
	return value
}
