package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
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
		switch {
		case err != nil && (len(templates) == 1 || ctx.Err() != nil):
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
		if err := t.announceDepartures(ctx, c, loaded.Cluster, rehearsed[i].Changes); err != nil {
			return nil, err
		}
	}
	return rehearsed, nil
}

func (t *templateCommands) announceDepartures(ctx context.Context, c *client.Client, cluster string, changes []client.Change) error {
	if !slices.ContainsFunc(changes, func(change client.Change) bool { return change.Old != nil && holdsMachines(change.Old.Type) }) {
		return nil
	}
	nodes, err := c.Resources().List(ctx, client.Query{Type: resource.MachineSetNodes.Type, Selector: resource.LabelCluster + "=" + cluster})
	if err != nil {
		return err
	}
	if count, lines := departures(changes, nodes); count > 0 {
		t.warnf("this sync removes %s from cluster %q; removed machines are wiped:\n  %s", describe.Count(count, "machine"), cluster, strings.Join(lines, "\n  "))
	}
	return nil
}

// departures counts the nodes that changes take out of a cluster, and describes them.
func departures(changes []client.Change, nodes []*resource.Resource) (count int, lines []string) {
	removed, staying := map[resource.Ref]bool{}, map[string]int{}
	for _, change := range changes {
		removed[change.Ref()] = change.Action == client.Remove
	}
	for _, node := range nodes {
		switch set := node.Labels[resource.LabelMachineSet]; {
		case node.Phase == resource.TearingDown:
		case removed[node.Ref()] || removed[resource.MachineSets.Ref(set)]:
			count, lines = count+1, append(lines, fmt.Sprintf("%s, of set %s", node.ID, set))
		default:
			staying[set]++
		}
	}
	for _, change := range changes {
		class := resource.MachineSets.Spec(change.New).GetMachineAllocation()
		have := staying[change.Ref().ID]
		if surplus := have - int(class.GetMachineCount()); class != nil && class.AllocationType != omni.MachineSetSpec_MachineAllocation_Unlimited && surplus > 0 {
			count += surplus
			lines = append(lines, fmt.Sprintf("%d of the %d in set %s, whose size goes down; `roost cluster template plan` names them", surplus, have, change.Ref().ID))
		}
	}
	return count, lines
}
