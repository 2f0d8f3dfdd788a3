package terraform

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/int64default"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/int64planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/objectplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
)

func weight() schema.Int64Attribute {
	attribute := count("Lower weights are applied first. The default is 400.")
	attribute.Computed, attribute.Default = true, int64default.StaticInt64(declare.PartWeight)
	attribute.PlanModifiers = []planmodifier.Int64{int64planmodifier.RequiresReplace()}
	return attribute
}

// splitID undoes WEIGHT-TARGET-NAME. What a template or a person made may be named otherwise.
func splitID(item *resource.Resource, target string) (weight int64, name string) {
	digits, rest, _ := strings.Cut(item.ID, "-")
	weight, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		weight, rest = declare.PartWeight, item.ID
	}
	if name, ok := strings.CutPrefix(rest, target+"-"); ok {
		return weight, name
	}
	return weight, cmp.Or(item.Annotations[resource.AnnotationName], rest)
}

// selector adds the attributes that narrow a resource to a part of its cluster.
func selector(nested attributes) schema.SingleNestedAttribute {
	nested["machine_set"], nested["cluster_machine"] = namesSet(optional("A set of the cluster.")), fixed(optional("The UUID of a member.", isMachineID))
	attribute := object("At most one narrower target.", nested)
	const description = "Adding or removing it replaces the resource."
	attribute.PlanModifiers = []planmodifier.Object{objectplanmodifier.RequiresReplaceIf(
		func(_ context.Context, request planmodifier.ObjectRequest, response *objectplanmodifier.RequiresReplaceIfFuncResponse) {
			response.RequiresReplace = request.PlanValue.IsUnknown() || request.PlanValue.IsNull() != request.StateValue.IsNull()
		}, description, description)}
	return attribute
}

type partSelector struct {
	MachineSet     *string `tfsdk:"machine_set"`
	ClusterMachine *string `tfsdk:"cluster_machine"`
}

func (s partSelector) target(cluster string) declare.Target {
	return declare.Target{Cluster: cluster, Set: setID(cluster, value(s.MachineSet)), Machine: value(s.ClusterMachine)}
}

func (s partSelector) validate() error {
	if s.MachineSet != nil && s.ClusterMachine != nil {
		return errors.New("selector has both machine_set and cluster_machine; keep one")
	}
	return nil
}

func partOf(target declare.Target) partSelector {
	return partSelector{unlessZero(target.Set), unlessZero(target.Machine)}
}

type patchModel struct {
	record
	Name     string         `tfsdk:"name"`
	Data     string         `tfsdk:"data"`
	Weight   int64          `tfsdk:"weight"`
	Cluster  *string        `tfsdk:"cluster"`
	Selector *patchSelector `tfsdk:"selector"`
}

type patchSelector struct {
	partSelector
	Machine *string `tfsdk:"machine"`
}

func newConfigPatch() tf.Resource {
	r := newStored[patchModel]("config_patch", resource.ConfigPatches.Definition, "A Talos config patch.", attributes{
		"name":     fixed(required("The last part of the ID.")),
		"data":     required("The patch, as YAML or JSON."),
		"weight":   weight(),
		"cluster":  fixed(optional("The cluster's name.")),
		"selector": selector(attributes{"machine": fixed(optional("The UUID of a machine, whatever cluster it is in. It excludes cluster.", isMachineID))}),
	})
	r.check = func(ctx context.Context, s *server, item *resource.Resource) error {
		if err := s.roost.Management().ValidateConfig(ctx, resource.ConfigPatches.Spec(item).Data); !client.IsPermissionDenied(err) {
			return err
		}
		return nil
	}
	return r
}

func (m *patchModel) validate() error {
	switch s := value(m.Selector); {
	case s.Machine == nil && m.Cluster == nil:
		return errors.New("the patch would reach nothing; set cluster, or selector.machine")
	case s.Machine != nil && m.Cluster != nil, s.Machine != nil && s.partSelector != partSelector{}:
		return errors.New("selector.machine stands alone; for one member of a cluster, use selector.cluster_machine")
	default:
		return s.validate()
	}
}

func (m *patchModel) build() *resource.Resource {
	s := value(m.Selector)
	target := s.target(value(m.Cluster))
	item := target.Patch(int(m.Weight), m.Name, m.Data)
	item.ID = declare.WeightedID(int(m.Weight), cmp.Or(value(s.Machine), target.ShortName()), m.Name)
	if s.Machine != nil {
		item.Labels = resource.Labels{resource.LabelMachine: *s.Machine}
	}
	return item
}

func (m *patchModel) load(item *resource.Resource) {
	target, machine := declare.TargetOf(item), item.Labels[resource.LabelMachine]
	m.Weight, m.Name = splitID(item, cmp.Or(machine, target.ShortName()))
	m.Data, m.Cluster = resource.ConfigPatches.Spec(item).Data, unlessZero(target.Cluster)
	m.Selector = unlessZero(patchSelector{partOf(target), unlessZero(machine)})
}

type extensionsModel struct {
	record
	Cluster    string        `tfsdk:"cluster"`
	Extensions []string      `tfsdk:"extensions"`
	Selector   *partSelector `tfsdk:"selector"`
}

func newMachineExtensions() tf.Resource {
	return newStored[extensionsModel]("machine_extensions", resource.ExtensionsConfigurations.Definition, "Talos system extensions. The narrowest list wins.", attributes{
		"cluster":    fixed(required("The cluster's name.")),
		"extensions": schema.SetAttribute{Required: true, ElementType: types.StringType, Description: "Names such as siderolabs/iscsi-tools. Empty means none."},
		"selector":   selector(attributes{}),
	})
}

func (m *extensionsModel) validate() error { return value(m.Selector).validate() }

func (m *extensionsModel) build() *resource.Resource {
	return value(m.Selector).target(m.Cluster).Extensions(slices.Sorted(slices.Values(m.Extensions)))
}

func (m *extensionsModel) load(item *resource.Resource) {
	m.Cluster, m.Selector = item.Labels[resource.LabelCluster], unlessZero(partOf(declare.TargetOf(item)))
	m.Extensions = append([]string{}, resource.ExtensionsConfigurations.Spec(item).Extensions...)
}

type manifestModel struct {
	record
	Cluster string `tfsdk:"cluster"`
	Name    string `tfsdk:"name"`
	Data    string `tfsdk:"data"`
	Mode    string `tfsdk:"mode"`
	Weight  int64  `tfsdk:"weight"`
}

func newManifest() tf.Resource {
	// A replacement would take the objects out of the cluster for a while.
	order := weight()
	order.PlanModifiers = nil
	group := newStored[manifestModel]("kubernetes_manifest", resource.KubernetesManifestGroups.Definition, "Kubernetes objects that Roost applies to a cluster.", attributes{
		"cluster": fixed(required("The cluster's name.")),
		"name":    required("The last part of the ID."),
		"data":    required("The objects, as YAML."),
		"mode":    required("full keeps them as written; one-time applies them once.", stringvalidator.OneOf(slices.Sorted(maps.Keys(declare.ManifestModes))...)),
		"weight":  order,
	})
	group.movedBy = []string{"name", "weight"}
	return group
}

func (m *manifestModel) build() *resource.Resource {
	item := declare.Manifests(m.Cluster, int(m.Weight), m.Name, m.Data, m.Mode)
	item.ID = declare.WeightedID(int(m.Weight), m.Cluster, m.Name)
	return item
}

func (m *manifestModel) load(item *resource.Resource) {
	m.Cluster, m.Data, m.Mode = item.Labels[resource.LabelCluster], resource.KubernetesManifestGroups.Spec(item).Data, declare.ModeOf(item)
	m.Weight, m.Name = splitID(item, m.Cluster)
}

type healthCheckModel struct {
	record
	Cluster  string  `tfsdk:"cluster"`
	Name     string  `tfsdk:"name"`
	Job      string  `tfsdk:"job"`
	Interval *string `tfsdk:"interval"`
}

func newHealthCheck() tf.Resource {
	return newStored[healthCheckModel]("kubernetes_healthcheck", resource.KubernetesHealthChecks.Definition, "A Job that must pass between the steps of an upgrade.", attributes{
		"cluster":  fixed(required("The cluster's name.")),
		"name":     fixed(required("The ID, which is unique among all clusters.")),
		"job":      required("The Job, as YAML."),
		"interval": optional("The time between tries. The default is 30s.", isDuration),
	})
}

func (m *healthCheckModel) build() *resource.Resource {
	return declare.HealthCheck(m.Cluster, m.Name, m.Job, duration(m.Interval))
}

func (m *healthCheckModel) load(item *resource.Resource) {
	spec := resource.KubernetesHealthChecks.Spec(item)
	m.Cluster, m.Name, m.Job, m.Interval = item.Labels[resource.LabelCluster], item.ID, spec.Job, durationText(spec.Interval)
}
