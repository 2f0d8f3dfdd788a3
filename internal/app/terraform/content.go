package terraform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

const defaultWeight = 400

func weight() schema.Int64Attribute {
	attribute := count("Lower weights are applied first. The default is 400.")
	attribute.Computed, attribute.Default = true, int64default.StaticInt64(defaultWeight)
	attribute.PlanModifiers = []planmodifier.Int64{int64planmodifier.RequiresReplace()}
	return attribute
}

// splitID undoes WEIGHT-TARGET-NAME. What a template or a person made may be named otherwise.
func splitID(item *resource.Resource, target string) (weight int64, name string) {
	digits, rest, _ := strings.Cut(item.ID, "-")
	weight, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		weight, rest = defaultWeight, item.ID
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

func (s partSelector) labels(cluster string) resource.Labels {
	labels := resource.Labels{resource.LabelCluster: cluster}
	if s.MachineSet != nil {
		labels[resource.LabelMachineSet] = setID(cluster, *s.MachineSet)
	}
	if s.ClusterMachine != nil {
		labels[resource.LabelClusterMachine] = *s.ClusterMachine
	}
	return labels
}

func (s partSelector) validate() error {
	if s.MachineSet != nil && s.ClusterMachine != nil {
		return errors.New("selector has both machine_set and cluster_machine; keep one")
	}
	return nil
}

func partOf(labels resource.Labels) partSelector {
	if set := labels[resource.LabelMachineSet]; set != "" {
		return partSelector{MachineSet: &set}
	}
	return partSelector{ClusterMachine: unlessZero(labels[resource.LabelClusterMachine])}
}

// target returns the narrowest thing that labels name.
func target(labels resource.Labels) string {
	return cmp.Or(labels[resource.LabelMachine], labels[resource.LabelMachineSet], labels[resource.LabelClusterMachine], labels[resource.LabelCluster])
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
	case s.Machine != nil && (m.Cluster != nil || s.partSelector != partSelector{}):
		return errors.New("selector.machine stands alone; for one member of a cluster, use selector.cluster_machine")
	default:
		return s.validate()
	}
}

func (m *patchModel) build() *resource.Resource {
	s := value(m.Selector)
	labels := s.labels(value(m.Cluster))
	if s.Machine != nil {
		labels = resource.Labels{resource.LabelMachine: *s.Machine}
	}
	item := resource.ConfigPatches.New(fmt.Sprintf("%03d-%s-%s", m.Weight, target(labels), m.Name), &omni.ConfigPatchSpec{Data: m.Data})
	item.Labels, item.Annotations[resource.AnnotationName] = labels, m.Name
	return item
}

func (m *patchModel) load(item *resource.Resource) {
	m.Weight, m.Name = splitID(item, target(item.Labels))
	m.Data, m.Cluster = resource.ConfigPatches.Spec(item).Data, unlessZero(item.Labels[resource.LabelCluster])
	m.Selector = unlessZero(patchSelector{partOf(item.Labels), unlessZero(item.Labels[resource.LabelMachine])})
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
	labels := value(m.Selector).labels(m.Cluster)
	item := resource.ExtensionsConfigurations.New("schematic-"+target(labels), &omni.ExtensionsConfigurationSpec{Extensions: slices.Sorted(slices.Values(m.Extensions))})
	item.Labels = labels
	return item
}

func (m *extensionsModel) load(item *resource.Resource) {
	m.Cluster, m.Selector = item.Labels[resource.LabelCluster], unlessZero(partOf(item.Labels))
	m.Extensions = append([]string{}, resource.ExtensionsConfigurations.Spec(item).Extensions...)
}

var manifestModes = map[string]omni.KubernetesManifestGroupSpec_Mode{"full": omni.KubernetesManifestGroupSpec_FULL, "one-time": omni.KubernetesManifestGroupSpec_ONE_TIME}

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
		"mode":    required("full keeps them as written; one-time applies them once.", stringvalidator.OneOf("full", "one-time")),
		"weight":  order,
	})
	group.movedBy = []string{"name", "weight"}
	return group
}

func (m *manifestModel) build() *resource.Resource {
	item := resource.KubernetesManifestGroups.New(fmt.Sprintf("%03d-%s-%s", m.Weight, m.Cluster, m.Name), &omni.KubernetesManifestGroupSpec{Data: m.Data, Mode: manifestModes[m.Mode]})
	item.Labels[resource.LabelCluster], item.Annotations[resource.AnnotationName] = m.Cluster, m.Name
	return item
}

func (m *manifestModel) load(item *resource.Resource) {
	spec := resource.KubernetesManifestGroups.Spec(item)
	m.Cluster, m.Data, m.Mode = item.Labels[resource.LabelCluster], spec.Data, keyOf(manifestModes, spec.Mode)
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
	spec := &omni.KubernetesHealthCheckSpec{Job: m.Job}
	if m.Interval != nil {
		spec.Interval = durationpb.New(duration(m.Interval))
	}
	item := resource.KubernetesHealthChecks.New(m.Name, spec)
	item.Labels[resource.LabelCluster] = m.Cluster
	return item
}

func (m *healthCheckModel) load(item *resource.Resource) {
	spec := resource.KubernetesHealthChecks.Spec(item)
	m.Cluster, m.Name, m.Job, m.Interval = item.Labels[resource.LabelCluster], item.ID, spec.Job, durationText(spec.Interval)
}
