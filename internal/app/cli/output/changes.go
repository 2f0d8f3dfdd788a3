package output

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/describe"
)

var verbs = map[client.Action]string{client.Create: "creating", client.Update: "updating", client.Remove: "tearing down"}

// Summary writes the line that announces a change.
func (t Terminal) Summary(change client.Change, dryRun bool) error {
	verb := verbs[change.Action]
	if dryRun {
		verb += " (dry run)"
	}
	_, err := fmt.Fprintf(t, "* %s %s\n", t.Paint(Yellow, verb), describe.Ref(change.Ref())+describe.Circumstance(change))
	return err
}

// Deletions writes the lines that announce the deletions of Kubernetes objects.
func (t Terminal) Deletions(deletions []*client.Deletion, dryRun bool) error {
	verb := "to delete"
	if dryRun {
		verb += " (dry run)"
	}
	for _, deletion := range deletions {
		if _, err := fmt.Fprintf(t, "* %s %s\n", t.Paint(Red, verb), describe.Deletion(deletion)); err != nil {
			return err
		}
	}
	return nil
}

// Diff writes a change as a unified diff of the YAML form, without what the server manages.
func (t Terminal) Diff(change client.Change) error {
	diff, err := describe.Diff(change)
	if err == nil && diff == "" { // an empty diff would pass for no change
		diff = fmt.Sprintf("--- %s\n+++ %[1]s\n@@ changes only in what is not shown, such as a secret @@\n", describe.Ref(change.Ref()))
	}
	if err == nil {
		_, err = io.WriteString(t, t.paintDiff(diff, ""))
	}
	return err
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
