package terraform

import (
	"context"
	"maps"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/describe"
)

// warnOfLosses names in the plan what Roost would delete besides the resource itself: what goes
// with a cluster, a set or a node, and the Kubernetes objects that leave a manifest.
func (s *stored[M, P]) warnOfLosses(ctx context.Context, request tf.ModifyPlanRequest, diagnostics *diag.Diagnostics) {
	before, after := P(new(M)), P(new(M))
	if request.State.Raw.IsNull() || request.Plan.Raw.Equal(request.State.Raw) || failed(diagnostics, request.State.Get(ctx, before)) {
		return
	}
	old := s.wanted(before)
	isManifest := old.Type == resource.KubernetesManifestGroups.Type
	rehearsal := client.ApplyRequest{DryRun: true, Remove: []resource.Ref{old.Ref()}}
	if !request.Plan.Raw.IsNull() {
		if !request.Config.Raw.IsFullyKnown() || failed(diagnostics, request.Plan.Get(ctx, after)) {
			return
		}
		next := after.build()
		replaced := next.ID != before.build().ID || !maps.Equal(next.Labels, old.Labels)
		switch {
		case !replaced && !isManifest:
			return
		case !replaced:
			next.ID, rehearsal.Remove = old.ID, nil
			fallthrough
		case isManifest:
			rehearsal.Resources = []*resource.Resource{next}
		}
	}
	ctx, cancel := context.WithTimeout(client.Force(ctx), s.timeout)
	defer cancel()
	result, err := s.roost.Resources().Apply(ctx, rehearsal)
	if err != nil {
		return // the apply reports what Roost refuses, and other parts of the run may mend it
	}
	var cascade, objects []string
	for _, change := range result.Changes {
		if change.GoesWith.ID != "" {
			cascade = append(cascade, change.Ref().String()+", managed by "+resource.ManagerOf(change.Old).Describe())
		}
	}
	for _, deletion := range result.Deletions {
		objects = append(objects, describe.Deletion(deletion))
	}
	if len(cascade) > 0 {
		diagnostics.AddWarning("Removing "+old.Ref().String()+" also removes", strings.Join(cascade, "\n"))
	}
	if len(objects) > 0 {
		diagnostics.AddWarning("Kubernetes objects to delete after this change to "+old.Ref().String(), strings.Join(objects, "\n")+
			"\n\nAn object that another manifest takes in this run stays. So does one that needs consent, until a roost_deletion_consent names it.")
	}
}

type consentModel struct {
	ID      types.String `tfsdk:"id"`
	Cluster string       `tfsdk:"cluster"`
	Object  string       `tfsdk:"object"`
}

// newDeletionConsent acts once, when it is created. Roost keeps nothing of it after the deletion.
func newDeletionConsent() tf.Resource {
	nothing := func(context.Context, *server, *consentModel) error { return nil }
	return &called[consentModel]{
		managed: managed{name: "deletion_consent", schema: resourceSchema{
			Description: "Consent to one deletion of a Kubernetes object that has left a cluster's manifests.",
			Attributes: attributes{
				"id":      computed("CLUSTER/OBJECT."),
				"cluster": fixed(required("The cluster's name.")),
				"object":  fixed(required("The object as the plan names it, such as Namespace/apps.")),
			},
		}},
		create: func(ctx context.Context, s *server, m *consentModel) error {
			m.ID = types.StringValue(m.Cluster + "/" + m.Object)
			return s.roost.Management().DecideDeletions(ctx, m.Cluster, client.Decision{Confirm: []string{m.Object}})
		},
		read: nothing, update: nothing, remove: nothing,
		imported: func(id string) *consentModel {
			cluster, object, _ := strings.Cut(id, "/")
			return &consentModel{ID: types.StringValue(id), Cluster: cluster, Object: object}
		},
	}
}
