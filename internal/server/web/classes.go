package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
)

var classesLink = ui.Link{Text: "Machine classes", URL: "/classes"}

// class is a machine class, and what it matches now.
type class struct {
	*resource.Resource
	selectors []string
	// provider is set for a class whose machines are made on demand.
	provider string
	matches  []*machine
	// hosts are those that Roost would power on and install for it.
	hosts []*client.MatchedHost
	// wrong says which selector cannot be read.
	wrong    error
	clusters []string
}

func classOf(r *resource.Resource, selectors []string, machines []*machine, sets []*resource.Resource) *class {
	c := &class{Resource: r, selectors: selectors, provider: resource.MachineClasses.Spec(r).GetAutoProvision().GetProviderId()}
	var queries []*cosi.LabelQuery
	for _, selector := range selectors {
		query, err := resource.ParseSelector(selector)
		queries, c.wrong = append(queries, query), cmp.Or(c.wrong, err)
	}
	if c.wrong == nil && len(queries) > 0 {
		c.matches = where(machines, func(m *machine) bool { return m.labels.MatchesAny(queries) })
	}
	for _, set := range sets {
		if name := set.Labels[resource.LabelCluster]; r.ID != "" && declare.ClassOf(set).GetName() == r.ID && !slices.Contains(c.clusters, name) {
			c.clusters = append(c.clusters, name)
		}
	}
	return c
}

// addHosts asks the server which hosts each class would have powered on.
func (v *visit) addHosts(classes ...*class) error {
	if len(v.list(resource.HostStatuses.Type, "")) == 0 {
		return nil
	}
	classes = where(classes, func(c *class) bool { return c.wrong == nil })
	for batch := range slices.Chunk(classes, client.MaxMatchedClasses) {
		var selectors [][]string
		for _, c := range batch {
			selectors = append(selectors, c.selectors)
		}
		matched, err := v.API.Metal().Match(v.ctx, selectors...)
		if err != nil {
			return err
		}
		for i, hosts := range matched {
			batch[i].hosts = hosts
		}
	}
	return nil
}

func (c *class) free() []*machine { return where(c.matches, groupFree.has) }

// freeFirst puts first the machines that a cluster could take.
func (c *class) freeFirst() []*machine {
	return append(c.free(), where(c.matches, func(m *machine) bool { return !groupFree.has(m) })...)
}

func classesPage(v *visit) (screen, error) {
	machines, sets := v.machines(), v.list(resource.MachineSets.Type, "")
	var all []*class
	for _, r := range v.list(resource.MachineClasses.Type, "") {
		all = append(all, classOf(r, resource.MachineClasses.Spec(r).MatchLabels, machines, sets))
	}
	err := v.addHosts(all...)
	return live(classesLink.Text, classesView(v, all)), err
}

func classPage(v *visit) (screen, error) {
	r, err := v.draft("machine class", resource.MachineClasses.New("", &omni.MachineClassSpec{}))
	if err != nil {
		return screen{}, err
	}
	spec := resource.MachineClasses.Spec(r)
	if v.posted() {
		spec.MatchLabels = lines(v.text("selectors"))
	}
	machines, title := v.machines(), cmp.Or(r.ID, "New machine class")
	c := classOf(r, spec.MatchLabels, machines, v.list(resource.MachineSets.Type, ""))
	if err := v.addHosts(c); err != nil {
		return screen{}, err
	}
	return v.submit(title, classView(v, title, c, commonLabels(machines)), func() (screen, error) {
		if len(spec.MatchLabels) == 0 {
			return screen{}, invalid("Give a selector. To match every machine, use `%s`.", resource.LabelAvailable)
		}
		if err := v.name(r, v.value("name")); err != nil {
			return screen{}, err
		}
		warnings, err := v.save(r)
		return goTo(classesLink.URL, "Saved the class %s.%s", r.ID, warnings), err
	})
}

func deleteClassPage(v *visit) (screen, error) {
	return v.askToDelete(resource.MachineClasses.Ref(v.r.PathValue("id")), "class", "No machine changes. A class that a cluster uses cannot be deleted.", classesLink)
}

// askToDelete is for a resource whose loss harms no machine.
func (v *visit) askToDelete(ref resource.Ref, kind, text string, back ui.Link) (screen, error) {
	r := v.find(ref)
	if r == nil {
		return screen{}, missing(kind, ref.ID)
	}
	if err := requireUnowned(r); err != nil {
		return screen{}, err
	}
	return v.ask(question{
		title: "Delete the " + kind + " " + r.ID + "?", text: text, button: "Delete", back: back, danger: true, typed: r.ID,
		do: func() (string, error) { return "Deleted the " + kind + " " + r.ID + ".", v.remove(ref) },
	})
}

// commonLabels returns labels that are worth selecting by, as examples.
func commonLabels(machines []*machine) (found []string) {
	for _, m := range first(500, machines) {
		found = append(found, m.ownLabels()...)
		for _, key := range []string{resource.LabelArch, resource.LabelCores, resource.LabelMemory} {
			if m.labels.Has(key) {
				found = append(found, key+"="+m.labels[key])
			}
		}
	}
	slices.SortFunc(found, func(a, b string) int { return cmp.Or(natural(a, b), strings.Compare(a, b)) })
	return first(24, slices.Compact(found))
}
