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

// holdMachines are the types through which machines have their places.
var holdMachines = []string{resource.Clusters.Type, resource.MachineSets.Type, resource.MachineSetNodes.Type}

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
	change, rehearsal := "Removing ", client.ApplyRequest{Remove: []resource.Ref{old.Ref()}, DryRun: true}
	switch {
	case !slices.Contains(holdMachines, old.Type):
		return
	case request.Plan.Raw.IsNull():
	case replaces(ctx, s.schema, request, diagnostics):
		change = "Replacing "
	case old.Type != resource.MachineSets.Type || !request.Config.Raw.IsFullyKnown() || failed(diagnostics, request.Plan.Get(ctx, after)):
		return
	case proto.Equal(resource.MachineSets.Spec(old).MachineAllocation, resource.MachineSets.Spec(s.wanted(after)).MachineAllocation):
		return
	default:
		change, rehearsal.Remove, rehearsal.Resources = "Changing ", nil, []*resource.Resource{s.wanted(after)}
	}
	change += old.Ref().String()
	switch result, err := s.roost.Resources().Apply(client.Force(ctx), rehearsal); {
	case err != nil:
		diagnostics.AddWarning(change+" may wipe machines", "Roost did not say which: "+err.Error())
	case len(result.Departures) > 0:
		machines := each(result.Departures, (*client.Departure).GetMachine)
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
