package operator

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

// adoptionHint is the operator's way out for what another manages.
const adoptionHint = `choose another name, or take it over with the annotation ` + annotationAdopt + `: "true"`

// refusal is why a spec was not applied. Trying again helps only once something has changed.
type refusal struct{ reason, message string }

// sync makes Roost's resources those that the OmniCluster declares, in one transaction.
func (p *pass) sync(ctx context.Context) (*refusal, error) {
	wanted, invalid := translate(p.cluster)
	if invalid != nil {
		return &refusal{"InvalidSpec", invalid.Error()}, nil //nolint:nilerr // a refusal is not retried
	}
	classes, err := p.unwanted(ctx, resource.MachineClasses.Type, wanted.resources)
	if err != nil {
		return nil, err
	}
	return p.apply(ctx, client.ApplyRequest{Resources: wanted.resources, Remove: classes, PruneCluster: p.cluster.Name}, wanted.fields)
}

// syncKernelArgs follows the allocation, since Roost keeps kernel arguments by machine.
func (p *pass) syncKernelArgs(ctx context.Context) (*refusal, error) {
	nodes, err := p.roost.Resources().List(ctx, client.Query{Type: resource.MachineSetNodes.Type, Selector: resource.LabelCluster + "=" + p.cluster.Name})
	if err != nil {
		return nil, err
	}
	wanted := &translation{fields: map[resource.Ref]string{}}
	for _, node := range nodes {
		if set := setNamed(p.cluster, node.Labels[resource.LabelMachineSet]); len(set.KernelArgs) > 0 {
			wanted.add(resource.KernelArgs.New(node.ID, &omni.KernelArgsSpec{Args: set.KernelArgs}), set.field+".kernelArgs", resource.Labels{labelCluster: p.cluster.Name})
		}
	}
	stale, err := p.unwanted(ctx, resource.KernelArgs.Type, wanted.resources)
	if err != nil || len(stale)+len(wanted.resources) == 0 {
		return nil, err
	}
	return p.apply(ctx, client.ApplyRequest{Resources: wanted.resources, Remove: stale}, wanted.fields)
}

// unwanted lists what this OmniCluster made of a type that Roost does not tie to a cluster.
func (p *pass) unwanted(ctx context.Context, resourceType string, wanted []*resource.Resource) (refs []resource.Ref, err error) {
	made, err := p.roost.Resources().List(ctx, client.Query{Type: resourceType, Selector: labelCluster + "=" + p.cluster.Name})
	for _, r := range made {
		if p.owns(r) && !slices.ContainsFunc(wanted, func(w *resource.Resource) bool { return w.Ref() == r.Ref() }) {
			refs = append(refs, r.Ref())
		}
	}
	return refs, err
}

// apply rehearses first, so that a pass with nothing to change leaves no entry in the audit log.
func (p *pass) apply(ctx context.Context, request client.ApplyRequest, fields map[resource.Ref]string) (*refusal, error) {
	request.DryRun = true
	result, err := p.roost.Resources().Apply(ctx, request)
	if err == nil && len(result.Changes) > 0 {
		request.DryRun = false
		result, err = p.roost.Resources().Apply(ctx, request)
	}
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		reason := "Refused"
		for i, problem := range refused.Problems {
			if problem.Manager != "" {
				reason, refused.Problems[i].Fix = "ManagedElsewhere", adoptionHint
			}
		}
		return &refusal{reason, describeProblems(refused.Problems, fields)}, nil
	}
	if err != nil || len(result.Changes) == 0 {
		return nil, err
	}
	var changes []string
	for _, change := range result.Changes {
		changes = append(changes, string(change.Action)+" "+change.Ref().String())
	}
	p.event(p.cluster, corev1.EventTypeNormal, "Applied", strings.Join(changes, ", "))
	var objects []string
	for _, deletion := range result.Deletions {
		objects = append(objects, deletion.Object)
	}
	if len(objects) > 0 {
		p.event(p.cluster, corev1.EventTypeWarning, "Deleting", "these have left the manifests: "+strings.Join(objects, ", "))
	}
	if len(result.Warnings) > 0 {
		p.event(p.cluster, corev1.EventTypeWarning, "Doubtful", describeProblems(result.Warnings, fields))
	}
	return nil, nil
}

func describeProblems(problems []client.Problem, fields map[resource.Ref]string) string {
	var lines []string
	for _, problem := range problems {
		line := problem.String()
		if field := fields[problem.Resource]; field != "" {
			line = field + ": " + line
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
