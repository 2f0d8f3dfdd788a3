package plan

import (
	"cmp"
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

// TaskAdopt makes a member of a machine that the cluster names, if it runs that cluster's config.
const TaskAdopt TaskKind = "adopt"

func adoption(machine Machine) Task {
	return Task{Kind: TaskAdopt, ID: machine.ID, Revision: machine.Identity.Peer.Boot}
}

// adopt looks at the named machines whose config Roost did not give them: those of an import, and
// those that joined after the backup that Roost was restored from.
func (p *planner) adopt() {
	for _, machine := range p.Machines {
		node, identity := p.Intent.Nodes[machine.ID], machine.Identity
		if machine.Member != nil || node == nil || node.Deleting || identity == nil || !machine.Seen.Foreign || p.cluster.Exit != nil {
			continue
		}
		run, ran := p.Tasks[adoption(machine)]
		trusted := p.cluster.Importing || !identity.AwaitingApproval
		if due := !ran || run.Error != ""; due && trusted && identity.Quarantine == nil {
			p.runTask(adoption(machine), p.pause(run.Failing))
		}
	}
}

// unclaimed is Unclaimed for a machine that this cluster names.
func (p *planner) unclaimed(machine Machine) fleet.Wait {
	if wait := Unclaimed(machine); !p.cluster.Importing {
		if wait.Code != fleet.WaitUnavailable {
			return wait
		}
		if run := p.Tasks[adoption(machine)]; run.Error != "" && !run.Foreign {
			wait.Message = "it runs a config, and cannot be adopted: " + run.Error
		}
		return wait
	}
	wait := fleet.Wait{Code: fleet.WaitImport, Machine: machine.ID, Message: "it has not connected yet"}
	wait.Advise("see `talosctl logs controller-runtime` on it, and run the import again, or %s", fleet.RemedyAbortImport.On(p.Intent.Name))
	if machine.Identity != nil && machine.Seen.Connected {
		wait.Message = "it has connected, and is not adopted yet: " + cmp.Or(p.Tasks[adoption(machine)].Error, "it is being read")
	}
	return wait
}

// keepsImportedImage reports whether a member still boots what it was imported with.
func (m *member) keepsImportedImage() bool {
	image := m.next.Imported
	return image != nil && m.next.Joined && m.runsImage(fleet.Target{Talos: image.Talos, Schematic: image.Schematic})
}

// importedInstaller lets that image stand until another version, extension or argument is asked for.
func (m *member) importedInstaller() (fleet.Installer, bool) {
	if !m.keepsImportedImage() || m.talos != m.next.Imported.Talos || m.node.Extensions != nil || len(m.node.KernelArgs) > 0 {
		return fleet.Installer{}, false
	}
	return fleet.Installer{Schematic: m.next.Imported.Schematic, Image: m.next.Imported.Installer}, true
}

// PinDisk names the disk that a machine runs from.
func PinDisk(hardware *fleet.Hardware) fleet.DiskRef {
	system, _ := hardware.SystemDisk()
	return refTo(system, hardware.Disks)
}
