package terraform

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/roostmetal/roost/internal/model/declare"
)

// setID returns a set's ID, given either that or the part after its cluster's name.
func setID(cluster, name string) string {
	if name == "" {
		return ""
	}
	return declare.SetID(cluster, declare.SetName(cluster, name))
}

// namesSet is fixed for an attribute that names a set. Its other spelling replaces nothing, which
// matters after an import: replacing a set or a node resets machines.
func namesSet(attribute schema.StringAttribute) schema.StringAttribute {
	const description = "Another set replaces the resource."
	attribute.PlanModifiers = append(attribute.PlanModifiers, stringplanmodifier.RequiresReplaceIf(
		func(ctx context.Context, request planmodifier.StringRequest, response *stringplanmodifier.RequiresReplaceIfFuncResponse) {
			var cluster types.String
			response.Diagnostics.Append(request.State.GetAttribute(ctx, path.Root("cluster"), &cluster)...)
			response.RequiresReplace = setID(cluster.ValueString(), request.PlanValue.ValueString()) != setID(cluster.ValueString(), request.StateValue.ValueString())
		}, description, description))
	return attribute
}

// defaultSetName plans the name of a set that has none, so that others can refer to it.
type defaultSetName struct{}

func (defaultSetName) Description(context.Context) string {
	return "The default is CLUSTER-control-planes or CLUSTER-workers."
}

func (d defaultSetName) MarkdownDescription(ctx context.Context) string { return d.Description(ctx) }

func (defaultSetName) PlanModifyString(ctx context.Context, request planmodifier.StringRequest, response *planmodifier.StringResponse) {
	var cluster, role types.String
	found := append(request.Config.GetAttribute(ctx, path.Root("cluster"), &cluster), request.Config.GetAttribute(ctx, path.Root("role"), &role)...)
	switch {
	case failed(&response.Diagnostics, found) || !request.ConfigValue.IsNull():
	case cluster.IsUnknown() || role.IsUnknown():
		response.PlanValue = types.StringUnknown()
	default:
		response.PlanValue = types.StringValue(setID(cluster.ValueString(), defaultSetNames[role.ValueString()]))
	}
}
