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

// Changes writes a line for each change and for each deletion of a Kubernetes object. A dry run
// and a verbose one also show each change's diff.
func (t Terminal) Changes(result *client.ApplyResult, dryRun, verbose bool) error {
	announce := func(style Style, verb, subject string) error {
		if dryRun {
			verb += " (dry run)"
		}
		_, err := fmt.Fprintf(t, "* %s %s\n", t.Paint(style, verb), subject)
		return err
	}
	withDiffs := dryRun || verbose
	for _, change := range result.Changes {
		err := announce(Yellow, verbs[change.Action], describe.Ref(change.Ref())+describe.Circumstance(change))
		if err == nil && withDiffs {
			err = t.Diff(change)
		}
		if err != nil {
			return err
		}
	}
	for _, deletion := range result.Deletions {
		if err := announce(Red, "to delete", describe.Deletion(deletion)); err != nil {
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
