package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// TaskSnapshot takes the snapshot before an upgrade. Its ID is the fleet.Software.
const TaskSnapshot TaskKind = "snapshot"

// clearanceLife is how long a snapshot, or the consent to go without, serves an upgrade that has
// not begun. One that is held up for longer, or is tried again another day, gets a new snapshot.
const clearanceLife = time.Hour

// awaitTalosSnapshot holds the first control plane of an upgrade until etcd has a snapshot. Workers
// come after the control planes, and going back never waits.
func (p *planner) awaitTalosSnapshot(m *member, next version.Version) bool {
	if !m.next.ControlPlane || next.Compare(m.running()) <= 0 {
		return true
	}
	underWay := slices.ContainsFunc(p.controlPlanes, func(other *member) bool {
		arrived := other.Seen.Hardware != nil && other.running() == p.Intent.Talos
		return other.next.Joined && arrived
	})
	upgrade := p.Intent.UpgradeOf(fleet.SoftwareTalos)
	return p.awaitSnapshot(upgrade, underWay, func(message string) *fleet.Wait { return p.wait(m, fleet.WaitSnapshot, message, "") })
}

// awaitKubernetesSnapshot holds the first component of an upgrade until etcd has a snapshot.
func (p *planner) awaitKubernetesSnapshot() bool {
	upgrade := p.Intent.UpgradeOf(fleet.SoftwareKubernetes)
	return p.awaitSnapshot(upgrade, false, func(message string) *fleet.Wait { return p.waitCluster(fleet.WaitSnapshot, message, "") })
}

// awaitSnapshot has a snapshot taken, and reports whether the upgrade may go on. One that is under way
// already, or that may be the cure for a broken machine, waits for a single try.
func (p *planner) awaitSnapshot(upgrade fleet.Upgrade, underWay bool, wait func(message string) *fleet.Wait) bool {
	// The stored one counts: the history must have the snapshot before the upgrade's first step.
	stored := p.Cluster.Cleared
	given := stored.Of(upgrade.Of)
	inDate := underWay || p.Now.Sub(given.At) < clearanceLife
	holds := given.To == upgrade.To && inDate
	if holds || !p.Intent.SnapshotUpgrades || !p.cluster.Bootstrapped {
		return true
	}
	task := Task{Kind: TaskSnapshot, ID: string(upgrade.Of), Revision: upgrade.To.String()}
	run := p.Tasks[task]
	justRan := !run.Ended.IsZero() && p.Now.Sub(run.Ended) < clearanceLife
	clearance := fleet.Clearance{To: upgrade.To, At: run.Ended}
	switch {
	case justRan && run.Error == "":
		*p.editCluster().Cleared.Of(upgrade.Of) = clearance
	case justRan && underWay, justRan && slices.ContainsFunc(p.members, p.broken):
		note := fmt.Sprintf("the upgrade to %s cannot wait, and goes on without a snapshot of etcd: %s", upgrade, run.Error)
		*p.record(fleet.EventSnapshotSkipped, note).Cleared.Of(upgrade.Of) = clearance
	case run.Error != "":
		// A try may move a whole database over a thin link, so they get rarer.
		p.runTask(task, min(max(p.Timing.Patience, p.Now.Sub(run.Failing)/4), 30*p.Timing.Patience))
		wait(fmt.Sprintf("the upgrade to %s has no snapshot of etcd to go back to: %s", upgrade, run.Error)).
			Advise("mend that, and Roost tries again; to upgrade without one, run %s", fleet.RemedySkipSnapshot.On(p.Intent.Name))
		return false
	default:
		p.runTask(task, 0)
	}
	wait(describeSnapshot(task))
	return false
}

// broken reports whether a member answers, has had its time to start, and does not work.
func (p *planner) broken(m *member) bool {
	down := m.wanted && m.next.Joined && m.configured() && m.Health() == fleet.HealthDown
	return down && p.upLongEnoughForEtcd(m)
}

func describeSnapshot(task Task) string {
	return fmt.Sprintf("taking a snapshot of etcd before the upgrade to %s %s", task.ID, task.Revision)
}
