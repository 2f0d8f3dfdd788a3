package plan

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/fleet"
)

// saveAttempts is how often a lost control plane that returns is asked for its data. It cannot be
// left running for ever: with another it could bring the old etcd back.
const saveAttempts = 5

// RestoreFrom returns the snapshot that a bootstrap starts from, or nil for an empty etcd.
func (in Input) RestoreFrom() *fleet.SnapshotRef {
	if in.Cluster.Recovery != nil {
		return in.Cluster.Recovery
	}
	return in.Intent.Restore
}

func (p *planner) bootstrapNote() string {
	if from := p.RestoreFrom(); from != nil {
		return "starting etcd from snapshot " + from.Name
	}
	return "starting etcd"
}

func (p *planner) recoverRemedy() string {
	return fmt.Sprintf("if the quorum is lost for good, run `roost cluster recover %s`", p.Intent.Name)
}

// recoverEtcd wipes the control planes that hold a replaced etcd. They are then installed, and one
// is bootstrapped, as in a new cluster.
func (p *planner) recoverEtcd() {
	for _, m := range p.members {
		if m.next.OldEtcd != "" && !m.Busy {
			p.wipeOldEtcd(m)
		}
	}
	switch from := p.cluster.Recovery; {
	case from == nil || p.Intent.Deleting:
	case p.cluster.Bootstrapped:
		p.editCluster("etcd is recovered from snapshot " + from.Name).Recovery = nil
	default:
		p.waitCluster(fleet.WaitRecovery, "etcd is being rebuilt from snapshot "+from.Name, "")
	}
}

// wipeOldEtcd heeds no lock, budget or quorum: the etcd that they protect is elsewhere.
func (p *planner) wipeOldEtcd(m *member) {
	opened := m.op != nil && m.op.Action == fleet.ActionRecover
	p.watch(m)
	switch {
	case p.Intent.Deleting:
		if opened {
			m.edit()
			m.op = nil // the removal resets it
		}
	case m.Seen.InMaintenance():
		next := m.edit()
		next.OldEtcd, next.Joined, next.Reinstall, next.Patches, next.Setback = "", false, false, nil, nil
		m.op, m.pending.Note = nil, "rid of the old etcd"
	case !m.configured():
	case p.hasNewEtcdCA(m):
		// Roost was restored from a backup that caught the recovery halfway.
		m.edit().OldEtcd, m.op = "", nil
	case !opened:
		p.open(m, fleet.Operation{Action: fleet.ActionRecover}, "to be wiped of the old etcd")
	case !m.observed():
	case m.next.OldEtcd == fleet.OldEtcdLost:
		p.saveOldEtcd(m)
	case p.noWayHome(m) != "":
		p.wait(m, fleet.WaitNoWayHome, "it holds the old etcd, and after a reset it could not reach Roost: "+p.noWayHome(m),
			fmt.Sprintf("power it off, and run `roost cluster machine delete %s --force`", m.ID))
	case !p.mayWipe(m, stateAndEphemeral):
	case p.call(m, fleet.CallReset):
		m.verifySelf()
		m.op.Committed, m.op.Reboots = true, true
	}
}

func (p *planner) saveOldEtcd(m *member) {
	switch op := m.op; {
	case m.accepted(fleet.CallSaveEtcd):
		m.edit().OldEtcd, m.pending.Note = fleet.OldEtcdSaved, "its data is saved as a rescued snapshot"
	case op.Call == fleet.CallSaveEtcd && op.Attempts >= saveAttempts && op.Error != "":
		m.edit().OldEtcd, m.pending.Note = fleet.OldEtcdSaved, "its data could not be saved: "+op.Error
	default:
		p.call(m, fleet.CallSaveEtcd)
	}
}

func (p *planner) hasNewEtcdCA(m *member) bool {
	authority, _ := p.cluster.Secrets.Certs.Etcd.Certificate.MarshalText()
	return bytes.Contains(m.Seen.Config, authority)
}

// oldEtcdRemains reports whether a bootstrap could leave two etcd clusters: a machine that Roost has
// reached since the recovery began still holds the old one.
func (p *planner) oldEtcdRemains() bool {
	return slices.ContainsFunc(p.members, func(m *member) bool {
		return m.Member.OldEtcd == fleet.OldEtcdSaved || m.Member.OldEtcd != "" && (m.Seen.Reachable || m.Member.Operation != nil)
	})
}

// heldByRecovery keeps all but the rebuilding of control planes from starting. Without a Kubernetes
// API, no worker could be drained.
func (p *planner) heldByRecovery(m *member) bool {
	if p.cluster.Recovery != nil && !m.next.ControlPlane && !p.dismantling() {
		p.wait(m, fleet.WaitRecovery, "it has a change pending, and etcd is being rebuilt", "")
		return true
	}
	return m.Member.OldEtcd != "" && m.Seen.Reachable
}

// Survey is how a cluster's control planes stand before a recovery.
type Survey struct {
	// Survivors answer, and WithData are those of them that have been members of etcd.
	Survivors, WithData []string
	// Lost do not answer, or have lost their config.
	Lost []string
	// Quorum means that etcd works.
	Quorum bool
}

// SurveyEtcd looks at a cluster that someone wants to recover, and fails if that cannot be done now.
func SurveyEtcd(in Input) (Survey, error) {
	p, name := newPlanner(in), in.Intent.Name
	switch {
	case in.Intent.Deleting:
		return Survey{}, fmt.Errorf("cluster %q is being deleted", name)
	case in.Intent.Locked:
		return Survey{}, fmt.Errorf("cluster %q is locked; run `roost cluster unlock %[1]s` first", name)
	case in.Cluster.Restored:
		return Survey{}, fmt.Errorf("cluster %q is held since Roost was restored; run `roost cluster resume %[1]s` first", name)
	case !in.Cluster.Bootstrapped:
		return Survey{}, fmt.Errorf("etcd has yet to start in cluster %q; see `roost explain cluster %[1]s`", name)
	}
	var s Survey
	for _, m := range p.members {
		switch {
		case !m.next.ControlPlane || !m.next.Touched:
		case m.node.Locked:
			return Survey{}, fmt.Errorf("control plane %s is locked; run `roost cluster machine unlock %s` first", m.name(), m.ID)
		case m.op != nil && m.op.Action == fleet.ActionInstall && m.op.Committed && m.op.Landed.IsZero() && m.Seen.Connected:
			return Survey{}, fmt.Errorf("control plane %s is being installed; try again when that has ended", m.name())
		case p.mayYetAnswer(m):
			return Survey{}, fmt.Errorf("control plane %s has not been silent for long enough to count as lost; try again in a minute", m.name())
		case !m.configured() || m.next.OldEtcd != "":
			s.Lost = append(s.Lost, m.ID)
		case p.noWayHome(m) != "":
			return Survey{}, fmt.Errorf("after a reset, control plane %s could not reach Roost: %s; power it off, and recover from a snapshot", m.name(), p.noWayHome(m))
		default:
			if obstacle := p.reinstallObstacle(m, stateAndEphemeral); obstacle != nil {
				return Survey{}, fmt.Errorf("control plane %s would be wiped and could not be installed again, so nothing was changed: %s; %s",
					m.name(), obstacle.Message, cmp.Or(obstacle.Remedy, "try again in a moment"))
			}
			if s.Survivors = append(s.Survivors, m.ID); m.next.EtcdID != 0 || m.Seen.Etcd != nil {
				s.WithData = append(s.WithData, m.ID)
			}
			s.Quorum = s.Quorum || m.etcdHealthy()
		}
	}
	return s, nil
}

// mayYetAnswer keeps a hiccup of the link, or a restart of Roost, from passing for a loss.
func (p *planner) mayYetAnswer(m *member) bool {
	patience := p.Timing.Patience
	if m.Seen.Since.Before(p.Started.Add(patience)) {
		patience *= 12 // not heard of since the start, and links can take that long to come back
	}
	return !m.Seen.Reachable && p.Now.Before(later(m.Seen.Since, p.Started).Add(patience))
}
