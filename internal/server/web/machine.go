package web

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/a-h/templ"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// machineDetail is a machine on its own pages. It came through the API, so its secrets are masked.
type machineDetail struct {
	*machine
	// node and cluster are nil for a machine in no cluster.
	node, cluster *resource.Resource
	reboot        *client.RebootStatus
	// indispensable marks its cluster's only control plane.
	indispensable bool
}

// onMachine makes a page of one that is about the machine in the path.
func onMachine(p func(*visit, machineDetail) (screen, error)) page {
	return func(v *visit) (screen, error) {
		id := strings.ToLower(v.r.PathValue("id"))
		status := v.find(resource.MachineStatuses.Ref(id))
		if status == nil {
			return screen{}, missing("machine", id)
		}
		m := machineDetail{
			machine: newMachine(status, v.find(resource.ClusterMachineStatuses.Ref(id)), v.hostPhases()[id], access.Redaction(v.ctx)),
			node:    v.find(resource.MachineSetNodes.Ref(id)), reboot: resource.RebootStatuses.Spec(v.find(resource.RebootStatuses.Ref(id))),
		}
		if m.node != nil {
			m.cluster = v.find(resource.Clusters.Ref(m.node.Labels[resource.LabelCluster]))
		}
		if m.controlPlane() {
			m.indispensable = len(v.list(resource.MachineSetNodes.Type, inCluster(m.spec.Cluster)+", "+resource.LabelControlPlane)) == 1
		}
		return p(v, m)
	}
}

func (m machineDetail) locked() bool {
	return m.node != nil && m.node.Annotations.Has(resource.AnnotationLocked)
}

func (m machineDetail) rebootWaits() bool {
	return m.reboot.GetPhase() == roost.RebootStatusSpec_WAITING
}

func (m machineDetail) bulk(action string) string {
	return with("/machines/bulk", "do", action, "id", m.id, "back", "1")
}

func (v *visit) explainMachine(m machineDetail) *client.Explanation {
	v.watch(resource.ClusterReports.Type)
	story, err := v.API.Management().ExplainMachine(v.ctx, m.id)
	v.failed = cmp.Or(v.failed, err)
	return story
}

func machinePage(v *visit, m machineDetail) (screen, error) {
	return live(m.name, machineOverview(v, m, v.explainMachine(m))), nil
}

func machineHistoryPage(v *visit, m machineDetail) (screen, error) {
	return live(m.name, templ.Join(machineHeading(v, m, m.url("history")), history(v, v.explainMachine(m).GetHistory(), nil))), nil
}

func machineConfigPage(v *visit, m machineDetail) (screen, error) {
	if m.node == nil {
		return live(m.name, machineConfig(v, m, "", nil)), nil
	}
	v.watch(resource.ConfigPatches.Type)
	config, err := v.API.Management().MachineConfig(v.ctx, m.id, false)
	return live(m.name, machineConfig(v, m, string(config), err)), nil
}

func rebootPage(v *visit, m machineDetail) (screen, error) {
	return v.ask(question{
		title: "Reboot " + m.name + "?", button: "Reboot", back: m.link(),
		text: "It is drained first, and waits its turn: for its lock, its set's budget and etcd's quorum. The request lapses after an hour.",
		do:   func() (string, error) { return "Asked " + m.name + " to reboot.", v.reboot([]*machine{m.machine}) },
	})
}

func cancelReboot(v *visit, m machineDetail) (screen, error) {
	_, err := v.API.CancelReboot(v.ctx, m.id)
	return goTo(m.url(), "The reboot is called off."), err
}

func shutDownPage(v *visit, m machineDetail) (screen, error) {
	return v.ask(question{
		title: "Shut down " + m.name + "?", button: "Shut down", back: m.link(), danger: true, typed: m.name,
		text:    "Roost refuses if etcd would lose its quorum, or if no BMC could power the machine on again.",
		details: ui.Checkbox(ui.Field{Name: "force", Label: "Shut it down even so", Hint: "etcd may lose its quorum, and someone may have to go there and press the button."}, v.checked("force", false)),
		do: func() (string, error) {
			power, err := v.API.Metal().ShutDownMachine(v.ctx, m.id, v.checked("force", false))
			return m.name + " is " + strings.ToLower(sentenceCase(power)) + ".", err
		},
	})
}

func powerOn(v *visit, m machineDetail) (screen, error) {
	return goTo(m.url(), "%s is powering on.", m.name), v.API.Metal().PowerOnMachine(v.ctx, m.id)
}

func reinstallPage(v *visit, m machineDetail) (screen, error) {
	return v.ask(question{
		title: "Wipe and reinstall " + m.name + "?", button: "Wipe and reinstall", back: m.link(), danger: true, typed: m.name,
		text: "Whatever its system disk holds is lost. This is for a quarantined machine, a member that came back in maintenance mode, or one that came back with an etcd that a recovery has replaced.",
		do: func() (string, error) {
			outcome, err := v.API.Management().Reinstall(v.ctx, m.id)
			return capital(directory{m.id: m.machine}.named(outcome)), err
		},
	})
}

func identityPage(v *visit, m machineDetail) (screen, error) {
	return v.ask(question{
		title: "Let " + m.name + " take up its identity again?", button: "Reset its token", back: m.link(), danger: true, typed: m.name,
		text: "The next machine that joins with this UUID becomes this one, and receives its cluster's secrets. Do it only if you know why it lost its unique token.",
		do: func() (string, error) {
			return "The token of " + m.name + " is reset.", v.API.Management().ResetNodeUniqueToken(v.ctx, m.id)
		},
	})
}

func lockMachine(locked bool) page {
	return onMachine(func(v *visit, m machineDetail) (screen, error) {
		return goTo(m.url(), "%s is %s.", m.name, choose(locked, "locked", "unlocked")),
			v.annotate(resource.MachineSetNodes.Ref(m.id), resource.AnnotationLocked, locked)
	})
}

func (v *visit) annotate(ref resource.Ref, key string, present bool) error {
	_, err := v.API.Resources().Modify(v.ctx, ref, func(r *resource.Resource) error {
		if delete(r.Annotations, key); present {
			r.Annotations[key] = ""
		}
		return nil
	})
	return err
}

func removeMemberPage(v *visit, m machineDetail) (screen, error) {
	if m.cluster == nil {
		return screen{}, invalid("%s is in no cluster.", m.name)
	}
	c := change{
		cluster: m.cluster.ID, title: fmt.Sprintf("Remove %s from %s", m.name, m.cluster.ID), button: "Remove it", typed: m.name,
		request: client.ApplyRequest{Remove: []resource.Ref{m.node.Ref()}},
	}
	if m.node.Labels.Has(resource.LabelAllocated) && m.node.Phase != resource.TearingDown {
		c.notes = append(c.notes, "Its set keeps its size, and takes a free machine of its class, which may be this one again.")
	}
	if v.r.Form.Has("force") {
		forced := resource.NodeForceDestroyRequests.New(m.id, &omni.NodeForceDestroyRequestSpec{})
		forced.Labels[resource.LabelCluster] = m.cluster.ID
		c.request.Resources, c.button = []*resource.Resource{forced}, "Force it out"
		c.notes = append(c.notes, "A forced removal does not wait for the machine: it may keep its data and the cluster's secrets, and etcd may lose its quorum. Force only a machine that is down for good.")
	} else if v.silentAlone(m) {
		c.alternative = ui.Link{Text: "It is offline. Force it out without a wipe…", URL: m.url("remove") + "?force=1"}
	}
	return v.review(c)
}

func processors(hardware *omni.MachineStatusSpec_HardwareStatus) string {
	var all []string
	for _, cpu := range hardware.GetProcessors() {
		all = append(all, joined(cmp.Or(cpu.Description, cpu.Manufacturer), fmt.Sprintf("%d cores, %d threads", cpu.CoreCount, cpu.ThreadCount)))
	}
	return strings.Join(all, "; ")
}
