package template

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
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
		id := t.readMachineID(doc.Name, yamlfile.Line(doc.node, "name"))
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
		name := t.readSetName(doc)
		switch first, taken := lines[name]; {
		case !taken:
			lines[name] = doc.node.Line
			t.translateSet(doc, name, machines, clusterPatches)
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

// readMachineID returns a UUID as machines report it, in lower case, or "" after a problem.
func (t *translator) readMachineID(text string, line int) string {
	id, err := uuid.Parse(strings.TrimSpace(text))
	if err != nil {
		t.refuse(line, fmt.Sprintf("%.64q is not a machine's UUID", text), "use an ID from `roost get machines`")
		return ""
	}
	return id.String()
}

func (t *translator) readSetName(doc *setDocument) string {
	line := yamlfile.Line(doc.node, "name")
	switch {
	case doc.Kind == kindControlPlane:
		if doc.Name != "" {
			t.refuse(line, "a ControlPlane has no name", "remove it")
		}
		return declare.ControlPlanes
	case doc.Name == declare.ControlPlanes:
		t.refuse(line, "the name "+declare.ControlPlanes+" is the ControlPlane's", "choose another")
		return ""
	case doc.Name != "":
		t.checkName(doc.Name, doc.node)
	}
	return cmp.Or(doc.Name, declare.Workers)
}

func (t *translator) translateSet(doc *setDocument, name string, machines roster, clusterPatches patchLevel) {
	t.checkSet(doc)
	controlPlane, set := doc.Kind == kindControlPlane, doc.resource(t.out.Cluster, name)
	t.describe(set, doc.descriptors, doc.node)
	t.selectDisk(set, doc.Install.DiskSelector, doc.node)
	t.spread(set, doc)
	t.add(set, source{line: doc.node.Line})
	setPatches := t.translateSettings(doc.settings, doc.node, declare.Target{Cluster: t.out.Cluster, Set: set.ID}, nil)

	plain := len(doc.Machines) == 0 // whether some machine may get no patches of its own
	var undocumented []string
	for i, text := range doc.Machines {
		line := item(doc.node, i, "machines").Line
		machineID := t.readMachineID(text, line)
		if first, twice := machines.listed[machineID]; twice {
			t.refuse(line, fmt.Sprintf("machine %s is already listed on line %d", machineID, first), "list each machine once, in one set")
			continue
		} else if machineID == "" {
			plain = true
			continue
		}
		machines.listed[machineID] = line

		member := declare.Node(t.out.Cluster, set.ID, machineID)
		machine := machines.documents[machineID]
		if machine == nil {
			plain, machine, undocumented = true, new(machineDocument), append(undocumented, machineID)
		} else {
			t.describeMember(member, machine, controlPlane)
			if facts := t.try(controlPlane, true, clusterPatches, setPatches, t.translateMachine(machineID, machine)); facts != nil {
				t.holders = append(t.holders, config.MachineHolder(machineID, facts))
			}
		}
		t.add(member, source{line: line})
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
		t.holders = append(t.holders, config.SetHolder(set.ID, facts, class.Size.unlimited || doc.count() > 1))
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
	unlimited := doc.MachineClass != nil && doc.MachineClass.Size.unlimited
	return doc.count() == 0 && !unlimited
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
	if spec := doc.BootstrapSpec; spec != nil && !spec.complete() {
		t.refuse(line("bootstrapSpec"), "bootstrapSpec needs both clusterUUID and snapshot", "add the missing one")
	}
	if doc.count() == 2 {
		t.warn(countLine, "with two control planes, etcd stops when either of them fails", "use one or three")
	} else if doc.empty() {
		t.warn(countLine, "the ControlPlane has no machines, so the cluster will not start", "list machines, or give a machineClass a size")
	}
}

func (doc *setDocument) resource(cluster, name string) *resource.Resource {
	set := declare.Set(cluster, name)
	spec := resource.MachineSets.Spec(set)
	spec.UpdateStrategy, spec.UpdateStrategyConfig = doc.UpdateStrategy.spec(spec.UpdateStrategy)
	spec.DeleteStrategy, spec.DeleteStrategyConfig = doc.DeleteStrategy.spec(spec.DeleteStrategy)
	spec.UpgradeStrategy, spec.UpgradeStrategyConfig = doc.UpgradeStrategy.spec(spec.UpgradeStrategy)
	if from := doc.BootstrapSpec; from != nil {
		spec.BootstrapSpec = &omni.MachineSetSpec_BootstrapSpec{ClusterUuid: from.ClusterUUID, Snapshot: from.Snapshot}
	}
	if class := doc.MachineClass; class != nil {
		spec.MachineAllocation = declare.FromClass(class.Name, class.Size.count, class.Size.unlimited)
	}
	return set
}

func (s *strategy) spec(byDefault omni.MachineSetSpec_UpdateStrategy) (kind omni.MachineSetSpec_UpdateStrategy, config *omni.MachineSetSpec_UpdateStrategyConfig) {
	kind = byDefault
	if s != nil && s.Type != nil {
		kind = omni.MachineSetSpec_UpdateStrategy(*s.Type)
	}
	if s != nil && s.Rolling != nil {
		config = declare.Parallelism(s.Rolling.MaxParallelism)
	}
	return kind, config
}

// spread puts a set's spreadBy, if it has one, on its resource.
func (t *translator) spread(set *resource.Resource, doc *setDocument) {
	if doc.SpreadBy == "" {
		return
	}
	switch line := yamlfile.Line(doc.node, "spreadBy"); {
	case doc.MachineClass == nil:
		t.refuse(line, "spreadBy needs a machineClass, as Roost does not choose listed machines", "use a class, or remove spreadBy")
	case !isLabelKey(doc.SpreadBy):
		t.refuse(line, fmt.Sprintf("spreadBy %.64q is not the key of a label", doc.SpreadBy), "give one key and no value, such as rack")
	case set.Annotations.Has(resource.AnnotationSpreadBy):
		t.refuse(line, "spreadBy is also set by the annotation "+resource.AnnotationSpreadBy, "keep one")
	}
	set.Annotations[resource.AnnotationSpreadBy] = doc.SpreadBy
}

func isLabelKey(text string) bool { return text != "" && !strings.ContainsAny(text, " \t\r\n=!<>(),") }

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

func (t *translator) translateMachine(id string, doc *machineDocument) patchLevel {
	target := declare.Target{Cluster: t.out.Cluster, Machine: id}
	var level patchLevel
	if disk := doc.Install.Disk; disk != "" {
		line := yamlfile.Line(doc.node, "install", "disk")
		if doc.Install.DiskSelector != nil {
			t.refuse(line, "install takes disk or diskSelector, not both", "keep diskSelector, since a path can change between boots")
		} else if !strings.HasPrefix(disk, "/dev/") {
			t.refuse(line, "install.disk is not a device path", "write it as /dev/sda or /dev/disk/by-id/NAME")
		}
		from := source{line, t.inlineContent(nest(installDiskPath, textNode(disk), line))}
		patch := target.Patch(declare.InstallDiskWeight, installDiskName, from.content.text())
		patch.Labels[resource.LabelSystemPatch] = ""
		t.add(patch, from)
		level = t.parsePatch(level, patch, from)
	}
	return t.translateSettings(doc.settings, doc.node, target, level)
}

const installDiskName = "install-disk"

var installDiskPath = []string{"machine", "install", "disk"}
