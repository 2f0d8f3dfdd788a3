package terraform

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/proto/omni"
)

var defaultSetNames = map[string]string{"controlplane": declare.ControlPlanes, "workers": declare.Workers}

type setModel struct {
	record
	Cluster   string       `tfsdk:"cluster"`
	Role      string       `tfsdk:"role"`
	Name      types.String `tfsdk:"name"`
	Class     *allocation  `tfsdk:"machine_class"`
	Bootstrap *bootstrap   `tfsdk:"bootstrap_spec"`
	Update    *strategy    `tfsdk:"update_strategy"`
	Delete    *strategy    `tfsdk:"delete_strategy"`
	Upgrade   *strategy    `tfsdk:"upgrade_strategy"`
}

type allocation struct {
	Name string  `tfsdk:"name"`
	Size *int64  `tfsdk:"size"`
	Type *string `tfsdk:"allocation_type"`
}

type bootstrap struct {
	ClusterUUID string `tfsdk:"cluster_uuid"`
	Snapshot    string `tfsdk:"snapshot"`
}

type strategy struct {
	Type           string `tfsdk:"type"`
	MaxParallelism *int64 `tfsdk:"max_parallelism"`
}

func newMachineSet() tf.Resource {
	name := optional("The set's ID, or the part after the cluster's name. The default is CLUSTER-control-planes or CLUSTER-workers.")
	name.Computed, name.PlanModifiers = true, []planmodifier.String{defaultSetName{}}
	// A change must not replace the set, which would reset control planes. Roost refuses one that comes too late.
	restore := object("Start a new cluster's etcd from a backup. It may stay or be removed afterwards.", attributes{"cluster_uuid": required("The cluster that was backed up."), "snapshot": required("The backup's name.")})
	pace := attributes{"type": required("Rolling or Unset.", stringvalidator.OneOf("Rolling", "Unset")), "max_parallelism": count("How many machines at once.")}
	return newStored[setModel]("machine_set", resource.MachineSets.Definition, "A cluster's control planes, or a group of its workers.", attributes{
		"cluster": fixed(required("The cluster's name.")),
		"role":    fixed(required("controlplane or workers.", stringvalidator.OneOf("controlplane", "workers"))),
		"name":    namesSet(name),
		"machine_class": object("Fill the set from a class, in place of roost_machine_set_node.", attributes{
			"name":            required("The class."),
			"size":            count("How many machines. Static needs it."),
			"allocation_type": optional("Static, the default, or Unlimited.", stringvalidator.OneOf("Static", "Unlimited")),
		}),
		"bootstrap_spec":   restore,
		"update_strategy":  object("The pace of config changes. The default is Rolling.", pace),
		"delete_strategy":  object("The pace of removals.", pace),
		"upgrade_strategy": object("The pace of upgrades and reboots.", pace),
	})
}

// validate keeps a forgotten size from meaning zero, which would reset the set's machines.
func (m *setModel) validate() error {
	switch name := m.Name.ValueString(); {
	case m.Class != nil && m.Class.Size == nil && value(m.Class.Type) != "Unlimited":
		return errors.New(`machine_class has no size; give one, or set allocation_type = "Unlimited"`)
	case name != "" && (m.Role == "controlplane") != (setID(m.Cluster, name) == resource.ControlPlanesID(m.Cluster)):
		return errors.New("the control planes, and they alone, are named control-planes; leave name out for them")
	}
	return nil
}

func (m *setModel) build() *resource.Resource {
	item := declare.Set(m.Cluster, declare.SetName(m.Cluster, cmp.Or(m.Name.ValueString(), defaultSetNames[m.Role])))
	spec := resource.MachineSets.Spec(item)
	if m.Update != nil {
		spec.UpdateStrategy, spec.UpdateStrategyConfig = m.Update.build()
	}
	spec.DeleteStrategy, spec.DeleteStrategyConfig = value(m.Delete).build()
	spec.UpgradeStrategy, spec.UpgradeStrategyConfig = value(m.Upgrade).build()
	if class := m.Class; class != nil {
		spec.MachineAllocation = declare.FromClass(class.Name, uint32(value(class.Size)), value(class.Type) == "Unlimited")
	}
	if m.Bootstrap != nil {
		spec.BootstrapSpec = &omni.MachineSetSpec_BootstrapSpec{ClusterUuid: m.Bootstrap.ClusterUUID, Snapshot: m.Bootstrap.Snapshot}
	}
	return item
}

func (m *setModel) load(item *resource.Resource) {
	spec := resource.MachineSets.Spec(item)
	*m = setModel{
		Cluster: item.Labels[resource.LabelCluster], Role: "workers", Name: types.StringValue(item.ID),
		Update:  loadStrategy(spec.UpdateStrategy, spec.UpdateStrategyConfig, declare.DefaultUpdateStrategy),
		Delete:  loadStrategy(spec.DeleteStrategy, spec.DeleteStrategyConfig, omni.MachineSetSpec_Unset),
		Upgrade: loadStrategy(spec.UpgradeStrategy, spec.UpgradeStrategyConfig, omni.MachineSetSpec_Unset),
	}
	if item.Labels.Has(resource.LabelControlPlane) {
		m.Role = "controlplane"
	}
	switch class := declare.ClassOf(item); {
	case declare.Unlimited(class):
		m.Class = &allocation{Name: class.Name, Type: new("Unlimited")}
	case class != nil:
		m.Class = &allocation{Name: class.Name, Size: new(int64(class.MachineCount))}
	}
	m.Bootstrap = unlessZero(bootstrap{spec.BootstrapSpec.GetClusterUuid(), spec.BootstrapSpec.GetSnapshot()})
}

func (s strategy) build() (kind omni.MachineSetSpec_UpdateStrategy, config *omni.MachineSetSpec_UpdateStrategyConfig) {
	if s.MaxParallelism != nil {
		config = declare.Parallelism(uint32(*s.MaxParallelism))
	}
	return omni.MachineSetSpec_UpdateStrategy(omni.MachineSetSpec_UpdateStrategy_value[s.Type]), config
}

func loadStrategy(kind omni.MachineSetSpec_UpdateStrategy, config *omni.MachineSetSpec_UpdateStrategyConfig, usual omni.MachineSetSpec_UpdateStrategy) *strategy {
	parallelism := unlessZero(int64(config.GetRolling().GetMaxParallelism()))
	if kind == usual && parallelism == nil {
		return nil
	}
	return &strategy{kind.String(), parallelism}
}

type nodeModel struct {
	record
	Cluster    string `tfsdk:"cluster"`
	MachineSet string `tfsdk:"machine_set"`
	MachineID  string `tfsdk:"machine_id"`
}

func newMachineSetNode() tf.Resource {
	return newStored[nodeModel]("machine_set_node", resource.MachineSetNodes.Definition, "Puts one machine in a set. Removing it resets the machine.", attributes{
		"cluster":     fixed(required("The cluster's name.")),
		"machine_set": namesSet(required("The set's name.")),
		"machine_id":  fixed(required("The machine's UUID.", isMachineID)),
	})
}

func (m *nodeModel) build() *resource.Resource {
	return declare.Node(m.Cluster, setID(m.Cluster, m.MachineSet), m.MachineID)
}

func (m *nodeModel) load(item *resource.Resource) {
	m.Cluster, m.MachineSet, m.MachineID = item.Labels[resource.LabelCluster], item.Labels[resource.LabelMachineSet], item.ID
}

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
	case failOn(&response.Diagnostics, found) || !request.ConfigValue.IsNull():
	case cluster.IsUnknown() || role.IsUnknown():
		response.PlanValue = types.StringUnknown()
	default:
		response.PlanValue = types.StringValue(setID(cluster.ValueString(), defaultSetNames[role.ValueString()]))
	}
}
