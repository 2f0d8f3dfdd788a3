package output

import (
	"fmt"
	"io"
	"slices"
	"strings"

	udiff "github.com/aymanbagabas/go-udiff"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

var verbs = map[client.Action]string{client.Create: "creating", client.Update: "updating", client.Remove: "tearing down"}

// Summary writes the line that announces a change.
func (t Terminal) Summary(change client.Change, dryRun bool) error {
	verb := verbs[change.Action]
	if dryRun {
		verb += " (dry run)"
	}
	_, err := fmt.Fprintf(t, "* %s %s\n", t.Paint(Yellow, verb), name(change.Ref())+Circumstance(change))
	return err
}

// Circumstance is what to say after a change's resource, if anything.
func Circumstance(change client.Change) string {
	switch {
	case change.GoesWith.ID != "":
		return ", with " + change.GoesWith.String()
	case change.Action == client.Update && change.Old.ID != change.New.ID:
		return ", which was " + change.Old.ID
	}
	return ""
}

// DescribeDeletion is the line about a Kubernetes object that is to be deleted.
func DescribeDeletion(deletion *client.Deletion) string {
	text := fmt.Sprintf("%s, of manifest group %q", OneLine(deletion.Object), deletion.ManifestGroup)
	switch {
	case deletion.NeedsConsent:
		return text + ": needs consent, as it loses " + deletion.Loses
	case deletion.Loses != "":
		return text + ": has consent, and loses " + deletion.Loses
	}
	return text
}

// Deletions writes the lines that announce the deletions of Kubernetes objects.
func (t Terminal) Deletions(deletions []*client.Deletion, dryRun bool) error {
	verb := "to delete"
	if dryRun {
		verb += " (dry run)"
	}
	for _, deletion := range deletions {
		if _, err := fmt.Fprintf(t, "* %s %s\n", t.Paint(Red, verb), DescribeDeletion(deletion)); err != nil {
			return err
		}
	}
	return nil
}

// Diff writes a change as a unified diff of the YAML form, without what the server manages.
func (t Terminal) Diff(change client.Change) error {
	diff, err := unified(change)
	if err == nil && diff == "" { // an empty diff would pass for no change
		diff = fmt.Sprintf("--- %s\n+++ %[1]s\n@@ changes only in what is not shown, such as a secret @@\n", name(change.Ref()))
	}
	if err == nil {
		_, err = io.WriteString(t, t.paintDiff(diff, ""))
	}
	return err
}

func unified(change client.Change) (string, error) {
	oldName, oldText, err := diffSide(change.Old)
	if err != nil {
		return "", err
	}
	newName, newText, err := diffSide(change.New)
	if err != nil {
		return "", err
	}
	if change.Abridged {
		return fmt.Sprintf("--- %s\n+++ %s\n (left out: the changes are too large to show)\n", oldName, newName), nil
	}
	return udiff.Unified(oldName, newName, oldText, newText), nil
}

func (t Terminal) paintDiff(diff, indent string) string {
	var text strings.Builder
	for i, line := range slices.Collect(strings.Lines(diff)) {
		style := diffStyles[line[0]]
		if i < 2 {
			style = Bold
		}
		text.WriteString(indent + t.Paint(style, strings.TrimSuffix(line, "\n")) + "\n")
	}
	return text.String()
}

var diffStyles = map[byte]Style{'+': Green, '-': Red, '@': Cyan}

func name(ref resource.Ref) string { return ref.Type + "(" + ref.ID + ")" }

func diffSide(item *resource.Resource) (label, text string, err error) {
	if item == nil {
		return "/dev/null", "", nil
	}
	node, err := item.Node()
	if err != nil {
		return "", "", err
	}
	extract(yamlfile.Lookup(node, "metadata"), func(key string, _ *yaml.Node) bool {
		return slices.Contains([]string{"version", "owner", "phase", "created", "updated", "finalizers"}, key)
	})
	// YAML quotes a document that has one trailing space or tab into a single line, which would
	// make a diff of a large patch unreadable. Documents are therefore laid out here.
	spec := yamlfile.Lookup(node, "spec")
	documents := extract(spec, func(_ string, value *yaml.Node) bool { return strings.Contains(value.Value, "\n") })
	encoded, err := yaml.Marshal(node)
	if err != nil {
		return "", "", fmt.Errorf("print %s: %w", item.Ref(), err)
	}
	text = string(encoded)
	if len(documents) > 0 && len(spec.Content) == 0 {
		text = strings.TrimSuffix(text, " {}\n") + "\n"
	}
	for entry := range slices.Chunk(documents, 2) {
		body, endsInNewline := strings.CutSuffix(entry[1].Value, "\n")
		indicator := "|"
		if !endsInNewline {
			indicator = "|-"
		}
		const indent = "\n        "
		text += "    " + entry[0].Value + ": " + indicator + indent + strings.ReplaceAll(body, "\n", indent) + "\n"
	}
	return name(item.Ref()), text, nil
}

// extract takes the matching entries out of a mapping and returns them, keys and values in turn.
func extract(mapping *yaml.Node, matches func(key string, value *yaml.Node) bool) []*yaml.Node {
	var kept, taken []*yaml.Node
	for entry := range slices.Chunk(mapping.Content, 2) {
		if matches(entry[0].Value, entry[1]) {
			taken = append(taken, entry...)
		} else {
			kept = append(kept, entry...)
		}
	}
	mapping.Content = kept
	return taken
}
