package template

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	controlPlanesName  = "control-planes"
	defaultWorkersName = "workers"
)

// roster tracks the machines of a template by ID, across its sets.
type roster struct {
	documents map[string]*machineDocument
	listed    map[string]int // the line in a set's machines
}

func (t *translator) translateSets(clusterPatches patchLevel) {
	machines := roster{documents: map[string]*machineDocument{}, listed: map[string]int{}}
	var documented []string
	for _, doc := range t.machines {
		id := t.machineID(doc.Name, yamlfile.Line(doc.node, "name"))
		if first := machines.documents[id]; first != nil {
			t.refuse(doc.node.Line, fmt.Sprintf("machine %s already has a document, on line %d", id, first.node.Line), "join the two")
		} else if id != "" {
			machines.documents[id], documented = doc, append(documented, id)
		} else {
			t.translateMachine(fmt.Sprint("line-", doc.node.Line), doc) // only for its problems
		}
	}

	lines := map[string]int{}
	for _, doc := range t.sets {
		name := t.setName(doc)
		switch first, taken := lines[name]; {
		case !taken:
			lines[name] = doc.node.Line
			t.translateSet(doc, t.out.Cluster+"-"+name, machines, clusterPatches)
			continue
		case doc.Kind == kindControlPlane:
			t.refuse(doc.node.Line, fmt.Sprintf("there is already a ControlPlane document, on line %d", first), "join the two")
		default:
			t.refuse(doc.node.Line, fmt.Sprintf("there is already a set named %q, on line %d", name, first), "give each Workers document its own name")
		}
		t.translateSet(doc, fmt.Sprint("line-", doc.node.Line), machines, clusterPatches) // only for its problems
	}

	for _, id := range documented {
		if _, listed := machines.listed[id]; !listed {
			doc := machines.documents[id]
			t.refuse(yamlfile.Line(doc.node, "name"), "machine "+id+" is in no set", "list it under machines of the ControlPlane or a Workers document, or remove this document")
			t.translateMachine(id, doc)
		}
	}
}

// machineID returns a UUID as machines report it, in lower case, or "" after a problem.
func (t *translator) machineID(text string, line int) string {
	id, err := uuid.Parse(strings.TrimSpace(text))
	if err != nil {
		t.refuse(line, fmt.Sprintf("%.64q is not a machine's UUID", text), "use an ID from `roost get machines`")
		return ""
	}
	return id.String()
}

func (t *translator) setName(doc *setDocument) string {
	line := yamlfile.Line(doc.node, "name")
	switch {
	case doc.Kind == kindControlPlane:
		if doc.Name != "" {
			t.refuse(line, "a ControlPlane has no name", "remove it")
		}
		return controlPlanesName
	case doc.Name == controlPlanesName:
		t.refuse(line, "the name "+controlPlanesName+" is the ControlPlane's", "choose another")
		return ""
	case doc.Name != "":
		t.checkName(doc.Name, doc.node)
	}
	return cmp.Or(doc.Name, defaultWorkersName)
}

func (t *translator) translateSet(doc *setDocument, id string, machines roster, clusterPatches patchLevel) {
	controlPlane, role := doc.Kind == kindControlPlane, resource.LabelWorker
	if controlPlane {
		role = resource.LabelControlPlane
	}
	t.checkSet(doc)
	set := resource.MachineSets.New(id, setSpec(doc))
	t.describe(set, doc.descriptors, doc.node)
	t.selectDisk(set, doc.Install.DiskSelector, doc.node)
	t.spread(set, doc)
	t.add(set, source{line: doc.node.Line}, t.scope(role, ""))

	scope := t.scope(resource.LabelMachineSet, id)
	t.translateExtensions(doc.settings, doc.node, id, scope)
	t.checkKernelArgs(doc.settings, doc.node)
	setPatches := t.translatePatches(doc.settings, doc.node, setWeight, id, scope)

	plain := len(doc.Machines) == 0 // whether some machine may get no patches of its own
	var undocumented []string
	for i, text := range doc.Machines {
		line := item(doc.node, i, "machines").Line
		machineID := t.machineID(text, line)
		if first, twice := machines.listed[machineID]; twice {
			t.refuse(line, fmt.Sprintf("machine %s is already listed on line %d", machineID, first), "list each machine once, in one set")
			continue
		} else if machineID == "" {
			plain = true
			continue
		}
		machines.listed[machineID] = line

		member := resource.MachineSetNodes.New(machineID, new(omni.MachineSetNodeSpec))
		member.Labels[role] = ""
		machine := machines.documents[machineID]
		if machine == nil {
			plain, machine, undocumented = true, new(machineDocument), append(undocumented, machineID)
		} else {
			t.describeMember(member, machine, controlPlane)
			if facts := t.try(controlPlane, true, clusterPatches, setPatches, t.translateMachine(machineID, machine)); facts != nil {
				t.holders = append(t.holders, config.MachineHolder(machineID, facts))
			}
		}
		t.add(member, source{line: line}, scope)
		t.translateKernelArgs(machineID, machine, doc)
	}
	if !plain {
		return
	}
	facts := t.try(controlPlane, controlPlane || !doc.empty(), clusterPatches, setPatches)
	if facts == nil {
		return
	}
	for _, machineID := range undocumented {
		t.holders = append(t.holders, config.MachineHolder(machineID, facts))
	}
	if class := doc.MachineClass; class != nil && !doc.empty() {
		t.holders = append(t.holders, config.SetHolder(id, facts, class.Size.unlimited || doc.count() > 1))
	}
}

// count is how many machines the set asks for, if it is not unlimited.
func (doc *setDocument) count() int {
	if doc.MachineClass != nil {
		return int(doc.MachineClass.Size.count)
	}
	return len(doc.Machines)
}

func (doc *setDocument) empty() bool {
	return doc.count() == 0 && (doc.MachineClass == nil || !doc.MachineClass.Size.unlimited)
}

func (t *translator) checkSet(doc *setDocument) {
	line := func(keys ...string) int { return yamlfile.Line(doc.node, keys...) }
	countLine := line("machines")
	if class := doc.MachineClass; class != nil {
		countLine = line("machineClass", "size")
		if len(doc.Machines) > 0 {
			t.refuse(line("machineClass"), "a set takes machines or a machineClass, not both", "remove one, or make two sets")
		}
		if class.Name == "" {
			t.refuse(line("machineClass"), "the machineClass has no name", "add the name of a class from `roost get machineclasses`")
		}
		if yamlfile.IsNull(yamlfile.Lookup(doc.node, "machineClass", "size")) {
			t.warn(countLine, "the machineClass has no size, so the set gets no machines", "add size, as a number or unlimited")
		}
		if doc.KernelArgs != nil {
			t.refuse(line("kernelArgs"), "kernelArgs needs listed machines, and this set takes them from a class", "list the machines, or put the arguments in their boot image")
		}
		if t.cluster.KernelArgs != nil {
			t.refuse(yamlfile.Line(t.cluster.node, "kernelArgs"), fmt.Sprintf("kernelArgs needs listed machines, and the set on line %d takes them from a class", doc.node.Line),
				"move kernelArgs to the sets that list their machines")
		}
	}

	if doc.Kind == kindWorkers {
		if doc.BootstrapSpec != nil {
			t.refuse(line("bootstrapSpec"), "only the ControlPlane has a bootstrapSpec", "move it there")
		}
		return
	}
	if doc.UpdateStrategy != nil {
		t.refuse(line("updateStrategy"), "a ControlPlane has no updateStrategy", "remove it: control planes change one at a time")
	}
	if doc.DeleteStrategy != nil {
		t.refuse(line("deleteStrategy"), "a ControlPlane has no deleteStrategy", "remove it: control planes leave one at a time")
	}
	if spec := doc.BootstrapSpec; spec != nil && (spec.ClusterUUID == "" || spec.Snapshot == "") {
		t.refuse(line("bootstrapSpec"), "bootstrapSpec needs both clusterUUID and snapshot", "add the missing one")
	}
	if doc.count() == 2 {
		t.warn(countLine, "with two control planes, etcd stops when either of them fails", "use one or three")
	} else if doc.empty() {
		t.warn(countLine, "the ControlPlane has no machines, so the cluster will not start", "list machines, or give a machineClass a size")
	}
}

func setSpec(doc *setDocument) *omni.MachineSetSpec {
	spec := new(omni.MachineSetSpec)
	spec.UpdateStrategy, spec.UpdateStrategyConfig = doc.UpdateStrategy.spec(omni.MachineSetSpec_Rolling)
	spec.DeleteStrategy, spec.DeleteStrategyConfig = doc.DeleteStrategy.spec(omni.MachineSetSpec_Unset)
	spec.UpgradeStrategy, spec.UpgradeStrategyConfig = doc.UpgradeStrategy.spec(omni.MachineSetSpec_Unset)
	if from := doc.BootstrapSpec; from != nil {
		spec.BootstrapSpec = &omni.MachineSetSpec_BootstrapSpec{ClusterUuid: from.ClusterUUID, Snapshot: from.Snapshot}
	}
	if class := doc.MachineClass; class != nil {
		spec.MachineAllocation = &omni.MachineSetSpec_MachineAllocation{Name: class.Name, MachineCount: class.Size.count}
		if class.Size.unlimited {
			spec.MachineAllocation.AllocationType = omni.MachineSetSpec_MachineAllocation_Unlimited
		}
	}
	return spec
}

func (s *strategy) spec(byDefault omni.MachineSetSpec_UpdateStrategy) (kind omni.MachineSetSpec_UpdateStrategy, config *omni.MachineSetSpec_UpdateStrategyConfig) {
	kind = byDefault
	if s != nil && s.Type != nil {
		kind = omni.MachineSetSpec_UpdateStrategy(*s.Type)
	}
	if s != nil && s.Rolling != nil {
		config = &omni.MachineSetSpec_UpdateStrategyConfig{Rolling: &omni.MachineSetSpec_RollingUpdateStrategyConfig{MaxParallelism: s.Rolling.MaxParallelism}}
	}
	return kind, config
}

func (t *translator) describeMember(member *resource.Resource, doc *machineDocument, controlPlane bool) {
	t.describe(member, doc.descriptors, doc.node)
	t.selectDisk(member, doc.Install.DiskSelector, doc.node)
	if doc.Locked {
		member.Annotations[resource.AnnotationLocked] = ""
		if controlPlane {
			t.refuse(yamlfile.Line(doc.node, "locked"), "a control plane cannot be locked", "remove locked")
		}
	}
}

// machineTarget is how IDs name a machine of the cluster.
func machineTarget(id string) string { return "cm-" + id }

func (t *translator) translateMachine(id string, doc *machineDocument) patchLevel {
	scope := t.scope(resource.LabelClusterMachine, id)
	t.translateExtensions(doc.settings, doc.node, id, scope)
	t.checkKernelArgs(doc.settings, doc.node)
	var level patchLevel
	if disk := doc.Install.Disk; disk != "" {
		line := yamlfile.Line(doc.node, "install", "disk")
		if doc.Install.DiskSelector != nil {
			t.refuse(line, "install takes disk or diskSelector, not both", "keep diskSelector, since a path can change between boots")
		} else if !strings.HasPrefix(disk, "/dev/") {
			t.refuse(line, "install.disk is not a device path", "write it as /dev/sda or /dev/disk/by-id/NAME")
		}
		patch := resource.ConfigPatches.New(installDiskID(id), nil)
		patch.Labels[resource.LabelSystemPatch] = ""
		setName(patch, installDiskName)
		level = t.addPatch(level, patch, source{line, t.inlineContent(installDiskPatch(disk, line))}, scope)
	}
	return append(level, t.translatePatches(doc.settings, doc.node, machineWeight, machineTarget(id), scope)...)
}

const installDiskName = "install-disk"

func installDiskID(machine string) string {
	return weightedID(installDiskWeight, machineTarget(machine), installDiskName)
}

var installDiskPath = []string{"machine", "install", "disk"}

func installDiskPatch(disk string, line int) *yaml.Node {
	node := textNode(disk)
	node.Line = line
	for i := len(installDiskPath) - 1; i >= 0; i-- {
		key := textNode(installDiskPath[i])
		key.Line = line
		node = &yaml.Node{Kind: yaml.MappingNode, Line: line, Content: []*yaml.Node{key, node}}
	}
	return node
}
