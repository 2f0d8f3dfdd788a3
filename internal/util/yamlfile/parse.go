// Package yamlfile is the one place that reads YAML written by people.
//
// The same content gives the same nodes however it was saved: UTF-8, or UTF-16 with its byte
// order mark, with any line ends, with or without anchors. Whatever is wrong is reported
// as Problems, with file, line and fix. Messages quote keys and never values, which may be secret.
// Work is bounded by MaxSize, MaxDepth and MaxNodes.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// Limits on one file.
const (
	// MaxSize bounds the bytes of a file, and of its text once aliases are expanded.
	MaxSize = 32 << 20
	// MaxDepth bounds the nesting of lists and mappings.
	MaxDepth = 100
	// MaxNodes bounds the number of keys and values once aliases are expanded.
	MaxNodes = 1_000_000

	// A small file may expand less, so that many small files cannot add up to great cost.
	baseNodes, nodesPerByte = 10_000, 20
)

// Parse returns the content of each document that has any. Its error is Problems.
//
// The nodes hold no aliases, merge keys, duplicate keys or comments, and every key is a scalar.
// What an alias stood for is shared, not copied, so callers must not change nodes in place.
func Parse(name string, data []byte) ([]*yaml.Node, error) {
	text, problem := decodeText(data)
	if problem != nil {
		problem.File = name
		return nil, Problems{*problem}
	}
	// The parser builds the whole tree before it can be counted, at some 150 bytes a node.
	if bytes.Count(text, []byte(","))+bytes.Count(text, []byte("\n"))+bytes.Count(text, []byte("[")) > 2*MaxNodes {
		return nil, Problems{{File: name, Message: fmt.Sprintf("the file has more than the limit of %d lines and list items", 2*MaxNodes), Fix: "split it"}}
	}

	var documents []*yaml.Node
	r := resolver{file: name, allowance: baseNodes + nodesPerByte*len(text), anchored: map[*yaml.Node]extent{}}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); !r.refused; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			r.problems = append(r.problems, explainSyntax(name, text, err))
			break
		}
		if len(document.Content) == 0 {
			continue
		}
		if content, _ := r.resolve(document.Content[0], 1); !IsNull(content) {
			documents = append(documents, content)
		}
	}
	if len(r.problems) > 0 {
		return nil, r.problems
	}
	return documents, nil
}

// IsNull reports whether a node is absent, empty or an explicit null.
func IsNull(node *yaml.Node) bool {
	if node == nil || node.Kind == 0 {
		return true
	}
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// Lookup follows keys down through mappings and returns the value there, or nil.
func Lookup(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		_, node = entry(node, key)
	}
	return node
}

// Line returns the line of the deepest of the nested keys that exists, or of the node itself.
func Line(node *yaml.Node, keys ...string) int {
	if node == nil {
		return 0
	}
	line := node.Line
	for _, name := range keys {
		var key *yaml.Node
		if key, node = entry(node, name); key == nil {
			break
		}
		line = key.Line
	}
	return line
}

func entry(node *yaml.Node, name string) (key, value *yaml.Node) {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil, nil
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == name {
			return node.Content[i], node.Content[i+1]
		}
	}
	return nil, nil
}

// Describe names the sort of a node, as in "a list", without giving away its value.
func Describe(node *yaml.Node) string {
	switch {
	case IsNull(node):
		return "nothing"
	case node.Kind == yaml.MappingNode:
		return "a mapping"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	}
	switch node.ShortTag() {
	case "!!int", "!!float":
		return "a number"
	case "!!bool":
		return "a boolean"
	}
	return "text"
}
