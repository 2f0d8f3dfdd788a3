package configfile

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// MergeTalosconfig adds the current context of incoming to the content of a talosconfig, makes
// it current, and returns its name there. Other contexts, unknown keys and comments are kept.
//
// A context of that name that already says the same is reused. One that differs is replaced if
// overwrite is set; otherwise the new one is named name-1, name-2 and so on.
func MergeTalosconfig(path string, existing, incoming []byte, overwrite bool) (merged []byte, name string, err error) {
	wanted, context, err := currentContext(incoming)
	if err != nil {
		return nil, "", err
	}
	documents, err := yamlfile.Parse(path, existing)
	if err != nil {
		return nil, "", err
	}
	if len(documents) == 0 {
		return incoming, wanted, nil
	}
	contexts := yamlfile.Lookup(documents[0], "contexts")
	if len(documents) > 1 || !holdsContexts(contexts) {
		return nil, "", fmt.Errorf("%s is not a talosconfig, so it was left alone; give another path", path)
	}
	name = wanted
	for i := 1; !overwrite; i++ {
		if taken := yamlfile.Lookup(contexts, name); taken == nil {
			break
		} else if contains(taken, context) {
			context = nil
			break
		}
		name = fmt.Sprintf("%s-%d", wanted, i)
	}

	document, root := editable(existing, documents[0])
	set(root, "context", text(name))
	if context != nil {
		if contexts = yamlfile.Lookup(root, "contexts"); len(contexts.Content) == 0 {
			*contexts = yaml.Node{Kind: yaml.MappingNode}
		}
		set(contexts, name, context)
	}
	merged, err = yaml.Marshal(document)
	return merged, name, err
}

func currentContext(talosconfig []byte) (name string, context *yaml.Node, err error) {
	if documents, err := yamlfile.Parse("", talosconfig); err == nil && len(documents) == 1 {
		if current := yamlfile.Lookup(documents[0], "context"); current != nil {
			name, context = current.Value, yamlfile.Lookup(documents[0], "contexts", current.Value)
		}
	}
	if context == nil {
		return "", nil, errors.New("the server sent a talosconfig with no current context")
	}
	return name, context, nil
}

// holdsContexts tells a talosconfig from a kubeconfig, whose contexts are a list.
func holdsContexts(node *yaml.Node) bool {
	if node == nil {
		return false
	}
	return node.Kind == yaml.MappingNode || yamlfile.IsNull(node)
}

// editable returns the file with its comments. With anchors, an edit in one place could change
// another, so such a file is written out in its resolved form instead.
func editable(data []byte, resolved *yaml.Node) (document, root *yaml.Node) {
	document = &yaml.Node{}
	plain, err := yamlfile.Text(data)
	if err == nil && yaml.Unmarshal(plain, document) == nil && len(document.Content) == 1 &&
		!hasAnchor(document) && yamlfile.Lookup(document.Content[0], "contexts") != nil {
		return document, document.Content[0]
	}
	root = deepCopy(resolved)
	return root, root
}

func hasAnchor(node *yaml.Node) bool {
	return node.Anchor != "" || slices.ContainsFunc(node.Content, hasAnchor)
}

func deepCopy(node *yaml.Node) *yaml.Node {
	clone := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value}
	for _, child := range node.Content {
		clone.Content = append(clone.Content, deepCopy(child))
	}
	return clone
}

// contains reports whether have says all that want says. It may say more, such as the nodes
// that a person added with `talosctl config node`.
func contains(have, want *yaml.Node) bool {
	switch {
	case have == nil:
		return want.Value == "" && len(want.Content) == 0 // talosctl drops empty values when it saves
	case want.Kind != yaml.MappingNode:
		return have.Value == want.Value && slices.EqualFunc(have.Content, want.Content, contains)
	}
	for entry := range slices.Chunk(want.Content, 2) {
		if !contains(yamlfile.Lookup(have, entry[0].Value), entry[1]) {
			return false
		}
	}
	return true
}

func set(mapping *yaml.Node, key string, value *yaml.Node) {
	if old := yamlfile.Lookup(mapping, key); old != nil {
		value.LineComment = old.LineComment
		*old = *value
		return
	}
	mapping.Content = append(mapping.Content, text(key), value)
}

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// CertificateExpiry returns the end of the client certificate in a talosconfig's current context,
// if it has one.
func CertificateExpiry(talosconfig []byte) (time.Time, bool) {
	_, context, err := currentContext(talosconfig)
	if err != nil || yamlfile.Lookup(context, "crt") == nil {
		return time.Time{}, false
	}
	text, _ := base64.StdEncoding.DecodeString(yamlfile.Lookup(context, "crt").Value)
	if block, _ := pem.Decode(text); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate.NotAfter, true
		}
	}
	return time.Time{}, false
}
