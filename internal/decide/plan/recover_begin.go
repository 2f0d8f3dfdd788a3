package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// A recovery is first only planned. It changes nothing until the moment when it has a machine to
// change, and the control planes still stand as they did when someone consented.

// beginRecovery ends, holds or begins a planned recovery. It reports whether it began one, which
// leaves the rest of this plan out of date.
func (p *planner) beginRecovery() bool {
	planned := p.cluster.PlannedRecovery
	if planned == nil {
		return false
	}
	if reason := p.reasonToStop(planned); reason != "" {
		p.record(fleet.EventRecoveryAborted, "the recovery stopped by itself, and changed nothing: "+reason).PlannedRecovery = nil
		return false
	}
	p.watchEtcd()
	if reason := p.reasonToHold(planned); reason != "" {
		p.waitCluster(fleet.WaitRecovery, "a recovery is planned, and has changed nothing yet: "+reason, "").
			Advise("to call it off, run %s", fleet.RemedyAbortRecovery.On(p.Intent.Name))
		return false
	}
	p.replaceEtcd(planned)
	return true
}

func rebuildOf(planned *fleet.PlannedRecovery, m *member) (fleet.Rebuilt, bool) {
	if at := slices.IndexFunc(planned.ControlPlanes, func(r fleet.Rebuilt) bool { return r.Machine == m.ID }); at >= 0 {
		return planned.ControlPlanes[at], true
	}
	return fleet.Rebuilt{}, false
}

func (p *planner) reasonToStop(planned *fleet.PlannedRecovery) string {
	switch {
	case p.Intent.Deleting || p.cluster.Exit != nil:
		return "the cluster is being deleted or ejected"
	case p.cluster.Restored:
		return "Roost was restored from a backup, and it may have been carried out or aborted since"
	}
	for _, m := range p.controlPlanes {
		if m.etcdHealthy() && !planned.RollBack {
			return "etcd has its quorum again"
		}
		if _, covered := rebuildOf(planned, m); m.next.Touched && !covered {
			return m.name() + " has become a control plane since"
		}
	}
	return ""
}

func (p *planner) reasonToHold(planned *fleet.PlannedRecovery) string {
	for _, m := range p.controlPlanes {
		switch rebuilt, covered := rebuildOf(planned, m); {
		case !covered || m.Seen.InMaintenance():
		case p.Intent.Locked || m.node.Locked:
			return fmt.Sprintf("the cluster or %s is locked", m.name())
		case rebuilt.Lost && m.Seen.Reachable:
			return m.name() + " was taken for lost and is back, and etcd's quorum may follow; if it does not, ask for the recovery again"
		case rebuilt.Lost && p.mayYetAnswer(m):
			return m.name() + " may yet answer"
		case rebuilt.Lost:
		case !m.configured():
			return m.name() + " survived, and does not answer now; if it stays so, ask for the recovery again"
		case !p.admitWipe(m, stateAndEphemeral):
			return m.name() + " could not be installed again"
		}
	}
	switch {
	case !p.reached(planned.NotBefore):
		return "it begins at " + planned.NotBefore.UTC().Format(time.TimeOnly) + " UTC"
	case !slices.ContainsFunc(p.controlPlanes, func(m *member) bool { return m.wanted && m.Seen.Reachable }):
		return "it begins when there is a control plane to start etcd on"
	}
	return ""
}

// replaceEtcd takes a cluster back to before its bootstrap. etcd gets a new authority, so that an
// old member which returns can neither join the new etcd nor be joined by a rebuilt machine.
func (p *planner) replaceEtcd(planned *fleet.PlannedRecovery) {
	cluster, secrets := p.record(fleet.EventRecoveryStarted, "the recovery begins, and can no longer be aborted"), *p.cluster.Secrets
	secrets.Certs.Etcd = planned.EtcdCA
	cluster.Secrets, cluster.Recovery, cluster.PlannedRecovery = &secrets, &planned.Snapshot, nil
	cluster.Bootstrapped, cluster.BootstrapTried, cluster.BootstrapNode = false, false, ""
	// A snapshot may predate any of the manifests.
	cluster.Manifests = maps.Clone(cluster.Manifests)
	for id, applied := range cluster.Manifests {
		if len(applied.Objects) > 0 {
			applied.Revision = ""
			cluster.Manifests[id] = applied
		}
	}
	for _, m := range p.controlPlanes {
		rebuilt, covered := rebuildOf(planned, m)
		if !covered {
			continue
		}
		next := m.edit()
		m.op, next.EtcdID, next.Failure, next.Reinstall = nil, 0, nil, false
		switch {
		case rebuilt.Wipe == fleet.WipeNothing:
			next.Reseed, cluster.BootstrapNode = fleet.ReseedWithFlag, m.ID
		case rebuilt.Lost:
			next.OldEtcd, next.Wipe = fleet.OldEtcdLost, rebuilt.Wipe
		default:
			next.OldEtcd, next.Wipe = fleet.OldEtcdSaved, rebuilt.Wipe
		}
		p.verifyEtcd(m)
	}
	p.waitForRecovery()
}
