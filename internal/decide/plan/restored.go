package plan

import (
	"fmt"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// holdSinceRestore keeps Roost's hands off a cluster that it knows only from a backup: what looks
// like drift may be a later change that the backup lacks. The hold ends once nothing differs.
func (p *planner) holdSinceRestore() bool {
	if !p.cluster.Restored {
		return false
	}
	if len(p.cluster.OrphanedNodes) > 0 {
		p.editCluster().OrphanedNodes = nil // their names may be in use again
	}
	const advice = "sync the cluster's latest template, see what `roost cluster template plan` would still change, and then run %s"
	resume := fleet.RemedyResumeCluster.On(p.Intent.Name)
	const held = "held since Roost was restored from a backup or lost a stored row: "
	waits := len(p.out.Waits)
	for _, m := range p.members {
		if difference := m.differsFromBackup(); difference != "" {
			p.wait(m, fleet.WaitRestored, held+difference, "").Advise(advice, resume)
		}
	}
	if difference := p.differsFromBackup(); difference != "" && len(p.out.Waits) == waits {
		p.waitCluster(fleet.WaitRestored, held+difference, "").Advise(advice, resume)
	}
	if len(p.out.Waits) == waits {
		p.record(fleet.EventClusterResumed, "every machine is as the backup expects").Restored = false
	}
	return true
}

func (m *member) differsFromBackup() string {
	switch {
	case !m.wanted:
		return "it is to be reset, but may have been put to use since"
	case !m.Seen.Reachable:
		return "it has not answered yet"
	case m.next.OldEtcd != "":
		return "a recovery was to wipe it"
	case m.op != nil:
		return fmt.Sprintf("the step %q was under way", m.op.Action)
	case !m.next.Joined:
		return "it is to be installed"
	case !m.configured():
		return "it does not run the cluster's config"
	case !m.upToDate():
		return "it runs another Talos version or image than is declared"
	case !m.current():
		return "it runs another config than is declared"
	}
	return ""
}

func (p *planner) differsFromBackup() string {
	for _, s := range p.etcd.seats {
		if s.machine == nil {
			return "etcd has a member that Roost does not know, and would remove"
		}
	}
	switch {
	case p.Intent.Deleting && len(p.members) > 0:
		return "it is to be deleted"
	case p.wouldDeleteObjects():
		return "Kubernetes objects that no manifest has are to be deleted"
	case p.cluster.Bootstrapped && len(p.members) > 0 && len(p.etcd.seats) == 0:
		p.watchEtcd()
		return "etcd's members have not been read yet"
	}
	return ""
}
