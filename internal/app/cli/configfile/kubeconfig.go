package configfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// KubeconfigMerge says how to add a kubeconfig to another.
type KubeconfigMerge struct {
	// Overwrite replaces entries of the same name, where otherwise the new ones get a number.
	Overwrite bool
	// ContextName renames the incoming current context.
	ContextName string
}

var kubeconfigLists = []string{"clusters", "users", "contexts"}

// MergeKubeconfig adds the clusters, users and contexts of incoming to the content of a kubeconfig,
// makes its current context current, and returns that one's name there. Other entries, unknown
// keys and comments are kept, and so is what a person added to an entry that is reused.
func MergeKubeconfig(path string, existing, incoming []byte, how KubeconfigMerge) (merged []byte, name string, err error) {
	news, err := yamlfile.Parse("", incoming)
	if err != nil || len(news) != 1 || yamlfile.Lookup(news[0], "current-context") == nil {
		return nil, "", errors.New("the server sent a kubeconfig with no current context")
	}
	document, root, err := openKubeconfig(path, existing)
	if err != nil {
		return nil, "", err
	}
	current := yamlfile.Lookup(news[0], "current-context").Value
	// Contexts come last, as they name the others.
	names := map[string]map[string]string{}
	for _, list := range kubeconfigLists {
		names[list] = map[string]string{}
		for _, entry := range entriesOf(news[0], list) {
			sent := nameOf(entry)
			wanted := sent
			if context := yamlfile.Lookup(entry, "context"); context != nil {
				for _, key := range []string{"cluster", "user"} {
					if reference := yamlfile.Lookup(context, key); reference != nil {
						reference.Value = names[key+"s"][reference.Value]
					}
				}
				if sent == current {
					wanted = cmp.Or(how.ContextName, sent)
				}
			}
			names[list][sent] = addEntry(root, list, wanted, entry, how.Overwrite)
		}
	}
	name = names["contexts"][current]
	set(root, "current-context", text(name))

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2) // as kubectl writes it
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(document), encoder.Close())
	return out.Bytes(), name, err
}

// CheckKubeconfig says why a file's content cannot be merged into, if so.
func CheckKubeconfig(path string, existing []byte) error {
	_, _, err := openKubeconfig(path, existing)
	return err
}

func openKubeconfig(path string, existing []byte) (document, root *yaml.Node, err error) {
	documents, err := yamlfile.Parse(path, existing)
	if err != nil {
		return nil, nil, err
	}
	if len(documents) == 0 {
		root = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{text("apiVersion"), text("v1"), text("kind"), text("Config")}}
		return root, root, nil
	}
	if len(documents) > 1 || !isKubeconfig(documents[0]) {
		return nil, nil, fmt.Errorf("%s is not a kubeconfig, so it was left alone; give another path", path)
	}
	document, root = editable(existing, documents[0])
	if root.Style == yaml.FlowStyle {
		toBlockStyle(root) // JSON with YAML added to it would be neither
	}
	return document, root, nil
}

func isKubeconfig(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	kind := yamlfile.Lookup(root, "kind")
	recognised := kind != nil || len(root.Content) == 0
	for _, key := range kubeconfigLists {
		if list := yamlfile.Lookup(root, key); list != nil {
			if list.Kind != yaml.SequenceNode && !yamlfile.IsNull(list) {
				return false
			}
			recognised = true
		}
	}
	rightKind := kind == nil || kind.Value == "Config"
	return recognised && rightKind
}

func toBlockStyle(node *yaml.Node) {
	node.Style &^= yaml.FlowStyle
	for _, child := range node.Content {
		toBlockStyle(child)
	}
}

func entriesOf(root *yaml.Node, list string) []*yaml.Node {
	if node := yamlfile.Lookup(root, list); node != nil {
		return node.Content
	}
	return nil
}

func nameOf(entry *yaml.Node) string {
	if name := yamlfile.Lookup(entry, "name"); name != nil {
		return name.Value
	}
	return ""
}

// addEntry returns the name under which the list now has the entry.
func addEntry(root *yaml.Node, key, wanted string, entry *yaml.Node, overwrite bool) string {
	if len(entriesOf(root, key)) == 0 {
		set(root, key, &yaml.Node{Kind: yaml.SequenceNode})
	}
	list := yamlfile.Lookup(root, key)
	for i, name := 1, wanted; ; i, name = i+1, fmt.Sprintf("%s-%d", wanted, i) {
		set(entry, "name", text(name))
		switch at := slices.IndexFunc(list.Content, func(old *yaml.Node) bool { return nameOf(old) == name }); {
		case at < 0:
			list.Content = append(list.Content, entry)
		case overwrite:
			list.Content[at] = entry
		case !sameEntry(list.Content[at], entry):
			continue
		}
		return name
	}
}

// sameEntry lets a context keep the namespace that a person chose.
func sameEntry(have, want *yaml.Node) bool {
	if yamlfile.Lookup(want, "context") == nil {
		return contains(have, want)
	}
	return !slices.ContainsFunc([]string{"cluster", "user"}, func(key string) bool {
		reference := yamlfile.Lookup(want, "context", key)
		return reference != nil && !contains(yamlfile.Lookup(have, "context", key), reference)
	})
}
