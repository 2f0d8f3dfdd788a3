package web

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
)

// maxSelection keeps a form below the number of fields that net/http reads.
const maxSelection = 9000

// selectAllPage lists every match, ticked, and is not live. So the boxes are the whole selection,
// which no update, other page or later match can add to.
func selectAllPage(v *visit) (screen, error) {
	l := listMachines(v.machines(), v.r.URL.Query())
	if len(l.matches) > maxSelection {
		return screen{}, invalid("At most %d machines can be selected at once. Narrow the list first.", maxSelection)
	}
	return screen{title: "Select machines", body: selectAllView(v, l)}, l.wrong
}

// selection returns the machines that an action is for. They are always named one by one, and never
// by a filter, which may match others by now.
func (v *visit) selection() (chosen []*machine, err error) {
	var ids []string
	for name, values := range choose(v.posted(), v.r.PostForm, v.r.Form) {
		if name == "id" || strings.HasPrefix(name, "id.") {
			ids = append(ids, values...)
		}
	}
	known := directoryOf(v.machines())
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if known[id] == nil {
			return nil, missing("machine", id)
		}
		chosen = append(chosen, known[id])
	}
	if len(chosen) == 0 || len(chosen) > maxSelection {
		err = invalid("Select from 1 to %d machines first.", maxSelection)
	}
	slices.SortStableFunc(chosen, machineOrders["name"])
	return chosen, err
}

// bulkURL leads to an action's confirmation page for exactly these machines.
func bulkURL(action string, machines []*machine) string {
	return "/machines/bulk?" + url.Values{"do": {action}, "id": idsOf(machines)}.Encode()
}

func idsOf(machines []*machine) (ids []string) {
	for _, m := range machines {
		ids = append(ids, m.id)
	}
	return ids
}

func bulkPage(v *visit) (screen, error) {
	chosen, err := v.selection()
	if err != nil {
		return screen{}, err
	}
	what, ids := count(len(chosen), "machine"), idsOf(chosen)
	q := question{
		back:    ui.Link{Text: "Machines", URL: with("/machines", "q", v.value("q"), "labels", v.value("labels"), "state", v.value("state"))},
		details: bulkDetails(v, chosen, nil),
	}
	if len(chosen) == 1 {
		what = chosen[0].name
	}
	if v.r.Form.Has("back") {
		q.back = chosen[0].link()
	}
	switch v.value("do") {
	case "cluster":
		if len(ids) > maxCandidates {
			return screen{}, invalid("At most %d machines can be picked one by one. Label these, and give the cluster a class that selects them.", maxCandidates)
		}
		return screen{redirect: "/new/cluster?id=" + strings.Join(ids, "&id=")}, nil
	case "label":
		q.title, q.button, q.details = "Label "+what, "Save labels", bulkDetails(v, chosen, labelFields(v))
		q.text = "Classes choose machines by their labels, so a free machine may join a cluster that wants more. A member stays where it is."
		q.do = func() (string, error) { return "Labelled " + what + ".", v.label(chosen) }
	case "approve":
		q.title, q.button = "Approve "+what+"?", "Approve"
		q.text = "Clusters may then take them, and hand them their secrets. Approve only machines that you know."
		q.do = func() (string, error) {
			return "Approved " + what + ".", v.API.Management().ApproveMachines(v.ctx, ids...)
		}
		q.next = choose(v.r.Form.Has("back"), "", "/machines")
		err = access.Require(v.ctx, access.Admin, "approving a machine")
	case "reboot":
		q.title, q.button = "Reboot "+what+"?", "Reboot"
		q.text = "Each is drained first, and waits its turn: for its lock, its set's budget and etcd's quorum."
		q.do = func() (string, error) { return "Asked " + what + " to reboot.", v.reboot(chosen) }
		if free := where(chosen, func(m *machine) bool { return m.spec.Cluster == "" }); len(free) > 0 {
			err = invalid("%s is in no cluster, and only members are rebooted this way. Leave it out.", free[0].name)
		}
	case "forget":
		q.title, q.button, q.danger, q.typed, q.next = "Forget "+what+"?", "Forget", true, what, "/machines"
		q.text = "Roost deletes its record, labels and logs, and touches no disk. One that is still running joins again as a newcomer."
		q.do = func() (string, error) { return "Forgot " + what + ".", v.forget(chosen) }
		if members := where(chosen, func(m *machine) bool { return m.spec.Cluster != "" }); len(members) > 0 {
			err = invalid("%s is a member of cluster %q. Remove it from there first, or leave it out.", members[0].name, members[0].spec.Cluster)
		}
	default:
		err = invalid("There is no action %q.", v.value("do"))
	}
	if err != nil {
		return screen{}, err
	}
	return v.ask(q)
}

// label changes all the machines' labels in one transaction.
func (v *visit) label(machines []*machine) error {
	set, err := parseLabels(v.value("set"))
	unset, unsetErr := parseLabels(v.value("unset"))
	if err = cmp.Or(err, unsetErr); err != nil {
		return err
	}
	if len(set)+len(unset) == 0 {
		return invalid("Name a label to add or to remove.")
	}
	stored := byID(v.list(resource.MachineLabels.Type, ""))
	var changed []*resource.Resource
	for _, m := range machines {
		next := resource.MachineLabels.New(m.id, &omni.MachineLabelsSpec{})
		if stored[m.id] != nil {
			next = stored[m.id].Clone()
		}
		for key := range unset {
			if m.labels.Has(key) && !next.Labels.Has(key) {
				return invalid("%s has the label %q from its boot media or its host, so it cannot be removed here. Give it another value instead.", m.name, key)
			}
			delete(next.Labels, key)
		}
		maps.Copy(next.Labels, set)
		changed = append(changed, next)
	}
	_, err = v.save(changed...)
	return err
}

func (v *visit) reboot(machines []*machine) error {
	return each(machines, func(m *machine) error {
		_, err := v.API.Reboot(v.ctx, m.id, client.RebootOptions{})
		return err
	})
}

func (v *visit) forget(machines []*machine) error {
	return each(machines, func(m *machine) error { return v.API.Resources().TeardownAndDestroy(v.ctx, resource.Links.Ref(m.id)) })
}

// each stops at the first failure, and says how far it came.
func each(machines []*machine, do func(*machine) error) error {
	for i, m := range machines {
		if err := do(m); err != nil && i == 0 {
			return err
		} else if err != nil {
			return partlyDone{fmt.Errorf("%s of %d done.\nIt stopped at %s: %s", count(i, "machine"), len(machines), m.name, strings.Join(explain(err), " "))}
		}
	}
	return nil
}
