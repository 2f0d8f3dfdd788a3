package plan

import (
	"cmp"

	"github.com/roostmetal/roost/internal/model/fleet"
)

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
