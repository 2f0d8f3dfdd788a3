package web

import (
	"slices"
	"strconv"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	// maxCandidates is how many free machines a form offers. More come from a class.
	maxCandidates = 150
	// The keys of the sets that a form makes.
	planesKey, workersKey, addedKey = declare.ControlPlanes, declare.Workers, "+"
	unlimited                       = "unlimited"
)

// layout is the form that says which sets a cluster has, and which machines are in them.
type layout struct {
	sets    []setFields
	classes []ui.Option
	// named are the members that were picked one by one, and candidates the free machines.
	named      []*resource.Resource
	candidates []*machine
	free       int
	machines   directory
	// picked has the set that each candidate starts in.
	picked map[string]string
}

// setFields are one set's part of the form. stored is nil for a set that the form may add.
type setFields struct {
	key, title, class, size string
	stored                  *resource.Resource
}

// byHand reports whether machines can be picked for the set.
func (s setFields) byHand() bool { return s.stored == nil || s.class == "" }

func (v *visit) blankLayout() *layout {
	all := v.machines()
	l := &layout{classes: v.names(resource.MachineClasses.Type), machines: directoryOf(all), picked: map[string]string{}}
	wanted := v.r.URL.Query()["id"]
	free := where(all, func(m *machine) bool {
		selected := wanted == nil || slices.Contains(wanted, m.id)
		return selected && groupFree.has(m) && !m.labels.Has(resource.LabelNoManualAllocation)
	})
	l.candidates, l.free = first(maxCandidates, free), len(free)
	return l
}

func (v *visit) newLayout() *layout {
	l := v.blankLayout()
	l.sets = []setFields{{key: planesKey, title: "Control planes", size: "3"}, {key: workersKey, title: "Workers", size: "0"}}
	if wanted := v.r.URL.Query()["id"]; wanted != nil {
		for i, m := range l.candidates {
			l.picked[m.id] = choose(i < choose(len(l.candidates) < 3, 1, 3), planesKey, workersKey)
		}
		if taken := len(wanted) - len(l.candidates); taken > 0 && !v.posted() {
			v.problem = invalid("Only free machines can make a cluster, so this leaves out %s.", count(taken, "selected machine"))
		}
	}
	return l
}

func (v *visit) layoutOf(c *cluster) *layout {
	l := v.blankLayout()
	for _, stored := range v.list(resource.MachineSets.Type, inCluster(c.ID)) {
		if stored.Phase == resource.TearingDown {
			continue
		}
		set := setFields{key: declare.SetName(c.ID, stored.ID), title: c.setName(stored.ID), stored: stored}
		if class := declare.ClassOf(stored); class != nil {
			set.class = class.Name
			set.size = choose(declare.Unlimited(class), unlimited, strconv.Itoa(int(class.MachineCount)))
		}
		l.sets = slices.Insert(l.sets, choose(set.key == planesKey, 0, len(l.sets)), set)
	}
	l.sets = append(l.sets, setFields{key: addedKey, title: "A new set of workers", size: "0"})
	l.named = slices.DeleteFunc(v.list(resource.MachineSetNodes.Type, inCluster(c.ID)+", !"+resource.LabelAllocated),
		func(node *resource.Resource) bool { return node.Phase == resource.TearingDown })
	return l
}

// setOptions are the places in which a free machine can be put.
func (l *layout) setOptions() []ui.Option {
	options := []ui.Option{{Text: "No set"}}
	for _, set := range l.sets {
		if set.byHand() {
			options = append(options, ui.Option{Value: set.key, Text: choose(set.key == addedKey, "The new set", set.title)})
		}
	}
	return options
}

// picks returns the machines that the form puts in a set.
func (v *visit) picks(key string) (ids []string) {
	for name := range v.r.PostForm {
		if id, is := strings.CutPrefix(name, "machine."); is && v.value(name) == key {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// request turns the posted form into writes. What the form does not mention stays as it is.
func (l *layout) request(v *visit, cluster string) (request client.ApplyRequest, err error) {
	for _, fields := range l.sets {
		picks := v.picks(fields.key)
		if v.r.PostForm.Has("remove."+fields.key) && fields.stored != nil {
			if len(picks) > 0 {
				return request, invalid("%s: the set is to be removed, so no machine can be put in it.", fields.title)
			}
			request.Remove = append(request.Remove, fields.stored.Ref())
			continue
		}
		set, err := l.set(v, cluster, fields, len(picks))
		if err != nil {
			return request, err
		} else if set == nil {
			continue
		}
		request.Resources = append(request.Resources, set)
		for _, id := range picks {
			if m := l.machines[id]; m == nil || m.spec.Cluster != "" {
				return request, invalid("%s is no longer free. Pick another.", l.machines.name(id))
			}
			request.Resources = append(request.Resources, declare.Node(cluster, set.ID, id))
		}
	}
	for _, node := range l.named {
		if slices.Contains(v.r.PostForm["drop"], node.ID) && !slices.Contains(request.Remove, resource.MachineSets.Ref(node.Labels[resource.LabelMachineSet])) {
			request.Remove = append(request.Remove, node.Ref())
		}
	}
	return request, nil
}

// set returns a set as the form wants it, or nil for a new one that was left empty.
func (l *layout) set(v *visit, cluster string, fields setFields, picks int) (*resource.Resource, error) {
	if fields.stored != nil {
		set := fields.stored.Clone()
		if fields.class != "" && v.r.PostForm.Has("size."+fields.key) {
			return set, fillFromClass(v, fields, set, fields.class)
		}
		return set, nil
	}
	name, class := choose(fields.key == addedKey, v.value("set-name"), fields.key), v.value("class."+fields.key)
	switch empty := class == "" && picks == 0; {
	case empty && fields.key == planesKey:
		return nil, invalid("A cluster needs a control plane. Pick one or three machines for that, or choose a class.")
	case empty && fields.key == workersKey, empty && name == "":
		return nil, nil
	case class != "" && picks > 0:
		return nil, invalid("%s: choose a class or pick machines, not both.", fields.title)
	case !declare.ValidName.MatchString(name):
		return nil, invalid("Give the new set a name of letters, digits, - and _.")
	case fields.key == addedKey && slices.ContainsFunc(l.sets, func(other setFields) bool { return other.key == name }):
		return nil, invalid("There is a set %q already. Choose another name.", name)
	}
	set := declare.Set(cluster, name)
	if fields.key == planesKey && v.value("snapshot") != "" {
		resource.MachineSets.Spec(set).BootstrapSpec = &omni.MachineSetSpec_BootstrapSpec{ClusterUuid: v.value("source"), Snapshot: v.value("snapshot")}
	}
	if disk := v.value("disk"); disk != "" {
		set.Annotations[resource.AnnotationInstallDisk] = disk
	}
	if class == "" {
		return set, nil
	}
	return set, fillFromClass(v, fields, set, class)
}

// fillFromClass gives a set as many of a class's machines as the form says.
func fillFromClass(v *visit, fields setFields, set *resource.Resource, class string) error {
	text := v.value("size." + fields.key)
	all := strings.EqualFold(text, unlimited)
	size, err := strconv.ParseUint(text, 10, 16)
	noControlPlane := size == 0 && fields.key == planesKey
	if valid := err == nil && !noControlPlane; !valid && !all {
		return invalid("%s: %q is not a size. Give a number of machines, or the word unlimited.", fields.title, text)
	}
	spec := resource.MachineSets.Spec(set)
	spec.MachineAllocation, spec.MachineClass = declare.FromClass(class, uint32(size), all), nil
	return nil
}

func (l *layout) classOptions() []ui.Option {
	options := []ui.Option{{Text: "Machines that I pick below"}}
	for _, class := range l.classes {
		options = append(options, ui.Option{Value: class.Value, Text: "Class " + class.Value})
	}
	return options
}
