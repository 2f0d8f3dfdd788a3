package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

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
