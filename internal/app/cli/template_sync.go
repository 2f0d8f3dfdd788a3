package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

func (t *templateCommands) syncRequest(loaded siteTemplate, dryRun bool) client.ApplyRequest {
	return client.ApplyRequest{Resources: loaded.Resources, PruneCluster: loaded.Cluster, KeepUnlisted: !t.prune, DryRun: dryRun}
}

func (t *templateCommands) diff(ctx context.Context, c *client.Client, templates []siteTemplate) error {
	rehearsed, err := t.rehearse(ctx, c, templates)
	if err != nil {
		return err
	}
	for _, result := range rehearsed {
		for _, change := range result.Changes {
			if err := t.stdout.Diff(change); err != nil {
				return err
			}
		}
		for _, deletion := range result.Deletions {
			t.warnf("this sync deletes from cluster %q: %s", deletion.Cluster, describe.Deletion(deletion))
		}
	}
	return nil
}

func (t *templateCommands) sync(ctx context.Context, c *client.Client, templates []siteTemplate, flags changeFlags) error {
	// Each cluster is its own transaction, so all are tried before the first is written.
	if _, err := t.rehearse(ctx, c, templates); err != nil {
		return err
	}
	var removed []*resource.Resource
	report := output.NewTable(t.stdout, "CLUSTER", "RESULT", "TEMPLATE")
	var failures []error
	for _, loaded := range templates {
		changes, err := t.change(ctx, c, t.syncRequest(loaded, flags.dryRun), loaded.Locate, flags)
		switch othersGoOn := len(templates) > 1 && ctx.Err() == nil; {
		case err != nil && !othersGoOn:
			return err
		case err != nil:
			failures = append(failures, fmt.Errorf("cluster %q: %w", loaded.Cluster, err))
			outcome := "failed"
			if errors.Is(err, client.ErrOutcomeUnknown) {
				outcome = "unknown"
			}
			report.Add(loaded.Cluster, outcome, loaded.origin())
			continue
		}
		report.Add(loaded.Cluster, syncResult(changes, flags.dryRun), loaded.origin())
		if len(changes) == 0 || flags.dryRun {
			continue
		}
		t.notef("cluster %q is synced; `roost cluster status %s` follows it", loaded.Cluster, loaded.Cluster)
		for _, change := range changes {
			if change.Action == client.Remove && change.GoesWith.ID == "" {
				removed = append(removed, change.Old)
			}
		}
	}
	if len(templates) > 1 {
		failures = append(failures, report.Flush())
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return t.awaitRemoval(ctx, c, removed...)
}

func syncResult(changes []client.Change, dryRun bool) string {
	if len(changes) == 0 {
		return "unchanged"
	}
	counts := map[client.Action]int{}
	for _, change := range changes {
		counts[change.Action]++
	}
	result := fmt.Sprintf("%d created, %d updated, %d removed", counts[client.Create], counts[client.Update], counts[client.Remove])
	if dryRun {
		result += " (dry run)"
	}
	return result
}

// rehearse returns what each sync would change, and says which machines would be removed.
func (t *templateCommands) rehearse(ctx context.Context, c *client.Client, templates []siteTemplate) ([]*client.ApplyResult, error) {
	rehearsed := make([]*client.ApplyResult, len(templates))
	var problems siteProblems
	for i, loaded := range templates {
		var err error
		rehearsed[i], err = t.submit(ctx, c, t.syncRequest(loaded, true), loaded.Locate)
		if found, ok := errors.AsType[yamlfile.Problems](err); ok {
			problems.add(loaded.site, found...)
		} else if err != nil {
			return nil, err
		}
	}
	if err := problems.all().Err(); err != nil {
		return nil, nothingApplied(err)
	}
	for i, loaded := range templates {
		t.announceDepartures(loaded.Cluster, rehearsed[i].Departures)
	}
	return rehearsed, nil
}

func (t *templateCommands) announceDepartures(cluster string, departures []*client.Departure) {
	var lines []string
	for _, departure := range departures {
		lines = append(lines, fmt.Sprintf("%s, of set %s", departure.Machine, departure.MachineSet))
	}
	if len(lines) > 0 {
		t.warnf("this sync removes %s from cluster %q; removed machines are wiped:\n  %s", describe.Count(len(lines), "machine"), cluster, strings.Join(lines, "\n  "))
	}
}

// errChangesPlanned is no failure. It asks for the exit status that means "there are changes".
var errChangesPlanned = errors.New("the plan has changes")

func (t *templateCommands) planCommand() *cobra.Command {
	var format reportFormat
	var verbose, detailed bool
	cmd := t.online("plan", "Show what a sync would do to each machine, without doing it",
		func(ctx context.Context, c *client.Client, templates []siteTemplate) error {
			plans, err := t.forecast(ctx, c, templates)
			if err != nil {
				return err
			}
			if err := t.printPlans(plans, format, verbose); err != nil {
				return err
			}
			if detailed && slices.ContainsFunc(plans, func(plan output.ClusterPlan) bool { return !plan.Empty() }) {
				return errChangesPlanned
			}
			return nil
		})
	format.register(cmd)
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also show new machines' configs, and resources that come or go, in full")
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit with 0 if there is nothing to do, 2 if there are changes, and 1 on failure")
	return cmd
}

// forecast plans every template before it reports the problems of any.
func (t *templateCommands) forecast(ctx context.Context, c *client.Client, templates []siteTemplate) ([]output.ClusterPlan, error) {
	var plans []output.ClusterPlan
	var problems siteProblems
	for _, loaded := range templates {
		locate := locator(loaded.Locate)
		plan, err := c.Resources().Plan(ctx, t.syncRequest(loaded, true))
		if found, ok := errors.AsType[yamlfile.Problems](locate.refusal(err)); ok {
			problems.add(loaded.site, found...)
			continue
		} else if err != nil {
			return nil, err
		}
		t.warnOnce(plan.Apply.Warnings, locate)
		plans = append(plans, output.ClusterPlan{Cluster: loaded.Cluster, Plan: plan})
	}
	if all := problems.all(); len(all) > 0 {
		return nil, fmt.Errorf("%s\n%w", describe.Count(len(all), "problem"), all)
	}
	warnOfSharedMachines(plans)
	return plans, nil
}

// warnOfSharedMachines covers what the server cannot see, since it forecasts each cluster alone.
func warnOfSharedMachines(plans []output.ClusterPlan) {
	takenBy := map[string]string{}
	for _, plan := range plans {
		for _, step := range plan.Steps {
			switch other := takenBy[step.Machine]; other {
			case "", plan.Cluster:
			default:
				plan.Warnings = append(plan.Warnings, fmt.Sprintf("the plan of cluster %s also counts on machine %s, and only one can have it", other, step.Machine))
			}
			takenBy[step.Machine] = plan.Cluster
		}
	}
}

func (t *templateCommands) printPlans(plans []output.ClusterPlan, format reportFormat, verbose bool) error {
	if format == formatJSON {
		return output.PlansJSON(t.stdout, plans)
	}
	for i, plan := range plans {
		if i > 0 {
			fmt.Fprintln(t.stdout)
		}
		if err := t.stdout.Plan(plan, verbose, time.Now()); err != nil {
			return err
		}
	}
	return nil
}
