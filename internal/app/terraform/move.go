package terraform

import (
	"context"

	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// MoveState lets a moved block turn omni_NAME into roost_NAME. The attributes are the same, and
// those that only Roost has start null.
func (m *managed) MoveState(context.Context) []tf.StateMover {
	return []tf.StateMover{{StateMover: func(ctx context.Context, request tf.MoveStateRequest, response *tf.MoveStateResponse) {
		if request.SourceTypeName != "omni_"+m.name || request.SourceRawState == nil {
			return
		}
		state, err := request.SourceRawState.UnmarshalWithOpts(m.schema.Type().TerraformType(ctx),
			tfprotov6.UnmarshalOpts{ValueFromJSONOpts: tftypes.ValueFromJSONOpts{IgnoreUndefinedAttributes: true}})
		if !fail(&response.Diagnostics, "Cannot move "+request.SourceTypeName, err) {
			response.TargetState.Raw = state
		}
	}}}
}
