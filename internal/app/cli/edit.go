package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

func (a *app) editCommand() *cobra.Command {
	var picked selection
	var flags changeFlags
	cmd := &cobra.Command{
		Use: "edit TYPE [ID]", Short: "Change resources in $EDITOR", Args: arguments(1, 2),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := picked.resolve(ctx, c, args); err != nil {
				return err
			}
			stored, err := picked.list(ctx)
			if err != nil {
				return err
			}
			if len(stored) == 0 {
				return fmt.Errorf("no %s matches, so there is nothing to edit", picked.def.DisplayType)
			}
			return a.edit(ctx, c, stored, flags)
		}),
	}
	cmd.Flags().StringVar(&picked.namespace, "namespace", "", "namespace (default: the type's own)")
	cmd.Flags().StringVar(&picked.query.Selector, "selector", "", selectorHelp)
	cmd.Flags().StringVar(&picked.query.IDRegexp, "id-match-regexp", "", "regular expression that IDs must match")
	flags.register(cmd)
	return cmd
}

func (a *app) edit(ctx context.Context, c *client.Client, stored []*resource.Resource, flags changeFlags) error {
	text, err := resource.Print(stored...)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(a.getenv("TMPDIR"), "roost-edit-*.yaml")
	if err != nil {
		return err
	}
	path := file.Name()
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err == nil {
		err = a.runEditor(path)
	}
	if err == nil {
		err = a.applyEdit(ctx, c, path, stored, flags)
	}
	if edited, _ := os.ReadFile(path); err == nil || len(edited) == 0 || slices.Equal(edited, text) {
		return errors.Join(err, os.Remove(path))
	}
	if errors.Is(err, client.ErrOutcomeUnknown) {
		return fmt.Errorf("%w\nyour edit is kept; `roost apply --dry-run -f %s` shows whether it is still to be made", err, path)
	}
	if overtaken := changedSince(ctx, c, stored); overtaken != nil {
		return fmt.Errorf("%w\nsomeone else has changed %s since you opened it, and applying your file would undo that\n"+
			"your edit is kept in %s; run `roost edit` again and repeat it there", err, overtaken.Ref(), path)
	}
	return fmt.Errorf("%w\nyour edit is kept; correct it and run `roost apply -f %s`", err, path)
}

// changedSince returns the first of these resources that has been changed or deleted since it was read, or nil.
func changedSince(ctx context.Context, c *client.Client, read []*resource.Resource) *resource.Resource {
	for _, old := range read {
		now, err := c.Resources().Get(ctx, old.Ref())
		rewritten := err == nil && now.Version != old.Version
		if client.IsNotFound(err) || rewritten {
			return old
		}
	}
	return nil
}

// runEditor takes no context: Ctrl-C belongs to the editor, and killing it would lose the edit.
func (a *app) runEditor(path string) error {
	editor := cmp.Or(strings.TrimSpace(a.getenv("EDITOR")), strings.TrimSpace(a.getenv("VISUAL")))
	command := exec.Command("sh", "-c", cmp.Or(editor, "vi")+` "$1"`, "sh", path)
	if runtime.GOOS == "windows" {
		command = exec.Command("cmd", append([]string{"/C"}, append(strings.Fields(cmp.Or(editor, "notepad")), path)...)...)
	}
	command.Stdin, command.Stdout, command.Stderr = a.stdin, a.stdout.Writer, a.stderr.Writer
	if err := command.Run(); err != nil {
		return fmt.Errorf("the editor failed (%w), so nothing was applied; EDITOR chooses it", err)
	}
	return nil
}

// applyEdit writes the resources that changed, provided that nobody else changed them meanwhile.
func (a *app) applyEdit(ctx context.Context, c *client.Client, path string, stored []*resource.Resource, flags changeFlags) error {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return err
	}
	var edited documentSet
	problems := edited.add(path, data)
	var request client.ApplyRequest
	for _, item := range edited.resources() {
		switch at := slices.IndexFunc(stored, func(r *resource.Resource) bool { return r.Ref() == item.Ref() }); {
		case at < 0:
			problems = append(problems, yamlfile.Problem{
				File: path, Line: edited.byRef[item.Ref()].Line(0),
				Message: item.Ref().String() + " was not opened for editing", Fix: "an edit cannot rename or create; apply can create",
			})
		case !resource.SameContent(stored[at], item):
			item.Version = stored[at].Version
			request.Resources = append(request.Resources, item)
		}
	}
	if len(problems) > 0 {
		return nothingApplied(problems.Sorted())
	}
	if left := len(stored) - len(edited.order); left > 0 {
		a.warnf("removing text deletes nothing: %s left unchanged; use `roost delete`", describe.Count(left, "resource"))
	}
	if len(request.Resources) == 0 {
		a.notef("no changes")
		return nil
	}
	_, err = a.change(ctx, c, request, edited.locate, flags)
	return err
}
