package terraform

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/describe"
)

// warnOfResets names in the plan the machines that a change wipes. Terraform itself says only
// "must be replaced" or "updated in-place".
func (s *stored[M, P]) warnOfResets(ctx context.Context, request tf.ModifyPlanRequest, diagnostics *diag.Diagnostics) {
	before, after := P(new(M)), P(new(M))
	if request.State.Raw.IsNull() || request.Plan.Raw.Equal(request.State.Raw) || failed(diagnostics, request.State.Get(ctx, before)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	old := s.wanted(before)
	var (
		change   string
		machines []string
		err      error
	)
	switch {
	case request.Plan.Raw.IsNull():
		change = "Removing "
		machines, err = s.machinesIn(ctx, old.Ref())
	case replaces(ctx, s.schema, request, diagnostics):
		change = "Replacing "
		machines, err = s.machinesIn(ctx, old.Ref())
	case old.Type == resource.MachineSets.Type && request.Config.Raw.IsFullyKnown() && !failed(diagnostics, request.Plan.Get(ctx, after)):
		change = "Changing "
		machines, err = s.machinesLeaving(ctx, old, s.wanted(after))
	}
	change += old.Ref().String()
	switch {
	case err != nil:
		diagnostics.AddWarning(change+" may wipe machines", "Roost did not say which: "+err.Error())
	case len(machines) > 0:
		diagnostics.AddWarning(change+" wipes "+describe.Count(len(machines), "machine"), strings.Join(machines, "\n"))
	}
}

// replaces asks the text attributes' own modifiers again, since the framework does not pass their
// verdict on. They also judge a value that is not known yet.
func replaces(ctx context.Context, of resourceSchema, request tf.ModifyPlanRequest, diagnostics *diag.Diagnostics) bool {
	for name, attribute := range of.Attributes {
		text, isText := attribute.(schema.StringAttribute)
		if !isText {
			continue
		}
		question := planmodifier.StringRequest{Path: path.Root(name), Config: request.Config, State: request.State, Plan: request.Plan}
		diagnostics.Append(request.Config.GetAttribute(ctx, question.Path, &question.ConfigValue)...)
		diagnostics.Append(request.State.GetAttribute(ctx, question.Path, &question.StateValue)...)
		diagnostics.Append(request.Plan.GetAttribute(ctx, question.Path, &question.PlanValue)...)
		for _, modifier := range text.PlanModifiers {
			var answer planmodifier.StringResponse
			if modifier.PlanModifyString(ctx, question, &answer); answer.RequiresReplace {
				return true
			}
		}
	}
	return false
}

// machinesIn lists the machines that have their place through a resource. Most kinds have none.
func (s *server) machinesIn(ctx context.Context, ref resource.Ref) ([]string, error) {
	query := client.Query{Type: resource.MachineSetNodes.Type}
	switch ref.Type {
	case resource.Clusters.Type:
		query.Selector = resource.LabelCluster + "=" + ref.ID
	case resource.MachineSets.Type:
		query.Selector = resource.LabelMachineSet + "=" + ref.ID
	case resource.MachineSetNodes.Type:
		return []string{ref.ID}, nil
	default:
		return nil, nil
	}
	nodes, err := s.roost.Resources().List(ctx, query)
	return each(nodes, func(node *resource.Resource) string { return node.ID }), err
}

// machinesLeaving asks Roost which machines a set gives up when its class or its size changes.
func (s *server) machinesLeaving(ctx context.Context, old, next *resource.Resource) (machines []string, err error) {
	if proto.Equal(resource.MachineSets.Spec(old).MachineAllocation, resource.MachineSets.Spec(next).MachineAllocation) {
		return nil, nil
	}
	plan, err := s.roost.Resources().Plan(client.Force(ctx), client.ApplyRequest{Resources: []*resource.Resource{next}})
	if err != nil {
		return nil, err
	}
	for _, step := range plan.Steps {
		if step.Action == "remove" && step.MachineSet == old.ID && !step.UnderWay {
			machines = append(machines, step.Machine)
		}
	}
	slices.Sort(machines)
	return machines, nil
}
