package plan

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/fleet"
)

// Talos restores a snapshot only into an empty data directory, and empties that only with its
// partition. So a survivor goes on with its own data instead, and loses nothing: it boots once with
// the flag that makes its etcd drop the other members, and once more without.

const reseedFlag = "force-new-cluster"

var reseedPatch = fleet.Patch{
	PatchRef: fleet.PatchRef{ID: "etcd-recovery", Revision: reseedFlag},
	Data:     fmt.Sprintf(`cluster: {etcd: {extraArgs: {%s: "true"}}}`, reseedFlag),
}

// withReseedPatch returns what is wanted of a member while its etcd needs the flag.
func withReseedPatch(node fleet.NodeIntent) *fleet.NodeIntent {
	node.Patches = append(slices.Clone(node.Patches), reseedPatch)
	return &node
}

// reseeding reports whether no other control plane may be installed, as it would join and be dropped.
func (p *planner) reseeding() bool {
	return slices.ContainsFunc(p.controlPlanes, func(m *member) bool { return m.Member.Reseed != "" })
}

func (p *planner) reseed(m *member) {
	p.watch(m)
	withFlag := m.next.Reseed == fleet.ReseedWithFlag
	runsAlone := m.etcdHealthy() && len(m.Seen.Etcd.Members) == 1
	switch {
	case p.Intent.Deleting || m.Seen.InMaintenance():
		m.edit().Reseed = "" // what is left is the snapshot
	case !m.configured():
	case withFlag && p.hasNewEtcdCA(m) && !bytes.Contains(m.Seen.Config, []byte(reseedFlag)):
		// It has been through this. Roost was restored from a backup that caught it halfway.
		m.edit().Reseed, m.op = fleet.ReseedWithoutFlag, nil
	case m.op != nil && !m.op.Landed.IsZero() && m.current():
		p.finish(m, "") // Kubernetes is not watched until etcd is back, so only etcd is waited for
	case m.op != nil || m.setbackStands() || m.obstacle != nil:
		// explain says why.
	case !m.wanted:
		p.wait(m, fleet.WaitEtcd, "it is to leave, and etcd is being started on its data", "put it back in its set; "+p.orWipeInFull())
	case !m.current():
		p.startReseedBoot(m)
	case !m.etcdHealthy() || withFlag && !runsAlone:
		remedy := ""
		if p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin)) {
			remedy = p.inspect(m, "logs etcd") + "; " + p.orWipeInFull()
		}
		p.wait(m, fleet.WaitEtcd, "its etcd has yet to start on its own data", remedy)
	case withFlag:
		m.edit().Reseed, m.pending.Note = fleet.ReseedWithoutFlag, "it is etcd's only member"
	default:
		m.edit().Reseed, p.editCluster("etcd is running").Bootstrapped = "", true
	}
}

// startReseedBoot waits for no canary and no turn, since those wait for etcd.
func (p *planner) startReseedBoot(m *member) {
	switch {
	case p.Intent.Locked:
		p.wait(m, fleet.WaitLocked, "etcd is to be started on its data, and the cluster is locked", "roost cluster unlock "+p.Intent.Name)
	case m.node.Locked:
		p.wait(m, fleet.WaitLocked, "etcd is to be started on its data, and it is locked", "roost cluster machine unlock "+m.ID)
	case !p.hasNewEtcdCA(m) && p.oldEtcdInReach():
		p.wait(m, fleet.WaitBootstrap, "etcd starts on its data once no other machine holds the old one", "")
	case p.bootsAgain(m):
		op, note := p.configureOperation(m)
		p.openConfigure(m, op, note)
	}
}
