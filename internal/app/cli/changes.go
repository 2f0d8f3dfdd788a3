package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/progress"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// changeFlags are the flags of every command that writes through Apply.
type changeFlags struct {
	dryRun, verbose bool
}

func (f *changeFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.dryRun, "dry-run", "d", false, "check and show the changes without making them")
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "show a diff of each change")
	overrideFlag(cmd)
}

// locator finds where a resource, or a line of its data, was written. The file is empty when it
// does not know.
type locator func(resourceType, id string, dataLine int) (file string, line int)

func nowhere(string, string, int) (string, int) { return "", 0 }

func (locate locator) problems(found []client.Problem) yamlfile.Problems {
	problems := make(yamlfile.Problems, len(found))
	for i, p := range found {
		file, line := locate(p.Resource.Type, p.Resource.ID, p.Line)
		if file != "" {
			p.Line = 0
		}
		problems[i] = yamlfile.Problem{File: file, Line: line, Message: p.String()}
	}
	return problems.Sorted()
}

// refusal puts file and line on the server's problems. Other errors pass through.
func (locate locator) refusal(err error) error {
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		return locate.problems(refused.Problems)
	}
	return err
}

// submit makes one Apply call. It prints the warnings, and puts file and line on every problem.
func (a *app) submit(ctx context.Context, c *client.Client, request client.ApplyRequest, locate locator) (*client.ApplyResult, error) {
	result, err := c.Resources().Apply(ctx, request)
	if err != nil {
		return nil, locate.refusal(err)
	}
	for _, warning := range locate.problems(result.Warnings) {
		a.warnOnce(warning)
	}
	return result, nil
}

// warnOnce keeps a doubt that both the template and the server raise from showing twice.
func (a *app) warnOnce(warning yamlfile.Problem) {
	seen := slices.ContainsFunc(a.warned, func(earlier yamlfile.Problem) bool {
		return earlier.File == warning.File && earlier.Line == warning.Line && strings.Contains(warning.Message, earlier.Message)
	})
	if !seen {
		a.warned = append(a.warned, warning)
		a.warnf("%s", warning)
	}
}

// change submits a request and prints what it changed.
func (a *app) change(ctx context.Context, c *client.Client, request client.ApplyRequest, locate locator, flags changeFlags) ([]client.Change, error) {
	request.DryRun = flags.dryRun
	result, err := a.submit(ctx, c, request, locate)
	if err != nil {
		return nil, nothingApplied(err)
	}
	if len(result.Changes) == 0 {
		a.notef("no changes")
	}
	if err := a.printChanges(result, flags); err != nil && flags.dryRun {
		return nil, err
	} else if err != nil {
		a.warnf("the changes are stored, but cannot be shown: %v", err)
	}
	return result.Changes, nil
}

func (a *app) printChanges(result *client.ApplyResult, flags changeFlags) error {
	for _, change := range result.Changes {
		err := a.stdout.Summary(change, flags.dryRun)
		if err == nil && (flags.verbose || flags.dryRun) {
			err = a.stdout.Diff(change)
		}
		if err != nil {
			return err
		}
	}
	defer a.noteHeldDeletions(result.Deletions)
	return a.stdout.Deletions(result.Deletions, flags.dryRun)
}

// nothingApplied heads a list of problems with what they mean. Other errors pass through.
func nothingApplied(err error) error {
	if problems, ok := errors.AsType[yamlfile.Problems](err); ok {
		return fmt.Errorf("%s; nothing was applied\n%w", describe.Count(len(problems), "problem"), err)
	}
	return err
}

// awaitRemoval shows progress until the removed clusters, sets and nodes are gone.
func (a *app) awaitRemoval(ctx context.Context, c *client.Client, removed ...*resource.Resource) error {
	byCluster := map[string][]*resource.Resource{}
	for _, item := range removed {
		if cluster := resource.ClusterOf(item); resource.HoldsMachines(item.Type) {
			byCluster[cluster] = append(byCluster[cluster], item)
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(byCluster)) {
		if err := progress.WaitGone(ctx, c, cluster, byCluster[cluster], a.stdout); err != nil {
			return err
		}
		if err := a.awaitProviders(ctx, c, cluster, byCluster[cluster]); err != nil {
			return err
		}
	}
	return nil
}
