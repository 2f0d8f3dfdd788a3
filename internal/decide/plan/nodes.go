package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// maxOrphanedNodes bounds a cluster's record of them. The oldest go first.
const maxOrphanedNodes = 256

func (p *planner) memberHasNode(name string) bool {
	return slices.ContainsFunc(p.members, func(m *member) bool { return !m.released && m.next.NodeName == name })
}

// deleteFormerNodes cleans up after a member whose name changed, by a patch or a new installation.
func (p *planner) deleteFormerNodes() {
	for _, m := range p.members {
		if len(m.next.FormerNodes) == 0 || m.Busy || m.pending.Call != "" || !p.kubernetesUp() {
			continue
		}
		task := Task{Kind: TaskDeleteNode, ID: m.next.FormerNodes[0], Revision: m.next.NodeName}
		// An earlier run was for an earlier time that it had the name.
		run := p.Tasks[task]
		if run.succeededSince(m.next.Changed) || p.memberHasNode(task.ID) {
			m.edit().FormerNodes = m.next.FormerNodes[1:]
		} else {
			p.runTask(task, p.pause(run.Failing))
		}
	}
}

// noteOrphanedNode remembers the Node of a member that leaves without a reset.
func (p *planner) noteOrphanedNode(m *member) {
	if m.next.NodeName != "" && !p.dismantling() {
		kept := p.cluster.OrphanedNodes[max(0, len(p.cluster.OrphanedNodes)-maxOrphanedNodes+1):]
		p.editCluster().OrphanedNodes = append(slices.Clip(kept), fleet.OrphanedNode{Machine: m.ID, Node: m.next.NodeName})
	}
}

// deleteOrphanedNodes deletes a quarantined machine's Node whenever its kubelet has registered it
// again, and a last time when the quarantine has ended.
func (p *planner) deleteOrphanedNodes() {
	// A member may be taking such a name, and its kubelet would not register a second time.
	if len(p.cluster.OrphanedNodes) == 0 || !p.kubernetesUp() || slices.ContainsFunc(p.members, (*member).mayTakeName) {
		return
	}
	var left []fleet.OrphanedNode
	for _, orphan := range p.cluster.OrphanedNodes {
		task, quarantined := Task{Kind: TaskDeleteNode, ID: orphan.Node}, p.quarantined(orphan.Machine)
		if !quarantined {
			task.Revision = orphan.Machine
		}
		run := p.Tasks[task]
		if goneForGood := !quarantined && run.succeeded(); goneForGood || p.memberHasNode(orphan.Node) {
			continue
		}
		left = append(left, orphan)
		_, listed := p.Kubernetes.Nodes[orphan.Node]
		deletedSince := run.succeeded() && !run.Ended.Before(p.Kubernetes.At)
		if registered := listed && !deletedSince; registered || !quarantined {
			p.runTask(task, p.pause(run.Failing))
		}
	}
	if len(left) < len(p.cluster.OrphanedNodes) {
		p.editCluster().OrphanedNodes = left
	}
}

// quarantined also covers a machine that this very plan releases.
func (p *planner) quarantined(id string) bool {
	return p.Quarantined[id] || slices.ContainsFunc(p.members, func(m *member) bool { return m.ID == id && m.released })
}

func (m *member) mayTakeName() bool {
	nameIsOpen := m.next.NodeName == "" || m.doing(fleet.ActionInstall, fleet.ActionConfigure)
	return nameIsOpen && m.next.Touched && !m.released
}
