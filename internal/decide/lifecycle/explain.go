package lifecycle

import (
	"cmp"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

// BootRemedy says how to give Roost a way to boot a host.
const BootRemedy = "serve network boot at its site with --netboot-listen and give it a boot MAC, or write its BMC address as redfish-virtualmedia://"

// KeepsTrying is the remedy for a fault whose message already says what is wrong.
const KeepsTrying = "correct that; Roost keeps trying"

// explain gives a reason where the step has none yet.
func (d *decision) explain() {
	var inUse *fleet.Wait
	if !d.Machine.Touched() {
		inUse = plan.DiskInUse(d.Machine, "")
	}
	switch h, m := d.next, d.Machine; {
	case h.Parked != "":
		d.wait(fleet.WaitHostParked, "it is parked: "+h.Parked, "").
			Advise("mend it; then ask for the wipe again, or run %s to use it as it is", fleet.RemedyResumeHost.On(h.Name))
	case d.Power.Error != "":
		d.wait(fleet.WaitBMC, d.Power.Error, KeepsTrying)
	case h.Retired || d.Spec.Paused || h.Wipe != nil || h.Start != nil || !h.Stopping.IsZero() || !d.Power.Known():
	case inUse != nil:
		d.wait(inUse.Code, inUse.Message, inUse.Remedy).Action = inUse.Action
	case m.Member != nil && !d.Power.On:
		d.wait(fleet.WaitOffline, "its machine is a member of cluster "+m.Member.Cluster+", and it is off", "").Offer(fleet.RemedyPowerOn.On(m.ID))
	case m.Identity == nil && !d.Power.On && !d.CanBoot():
		d.wait(fleet.WaitBMC, "Roost has no way to boot it into Talos, so no cluster can have it", BootRemedy)
	case m.Identity != nil && !h.Verified && h.Inventory != nil:
		d.waitForIdentity()
	case d.RunsWithoutDisk() && m.Member == nil:
		d.wait(fleet.WaitHostHeld, "Talos has been running since a wipe of its system disk began, and cannot be installed until it boots again", "").
			Advise("run %s", fleet.RemedyPowerOff.On(h.Name))
	case d.Up() && m.Member == nil && plan.Unclaimed(m).Code != fleet.WaitWorking:
		d.out.Wait = cmp.Or(d.out.Wait, plan.Unclaimed(m))
	case d.Phase() == fleet.HostOccupied:
		d.wait(fleet.WaitUnavailable, "it is on, and runs something that Roost does not know", "").
			Advise("to let clusters have it, run %s", fleet.RemedyPowerOff.On(h.Name))
	}
}

// Boot is the one decision on what a host boots from the network, whichever protocol asks.
func Boot(in Input) (verdict roost.DecideBootResponse_Verdict, reason string) {
	const disk, talos = roost.DecideBootResponse_DISK, roost.DecideBootResponse_TALOS
	switch h, m := in.Host, in.Machine; {
	case h.Start != nil && h.Start.Talos:
		return talos, "Roost powered it on to boot Talos"
	case in.Spec.Paused:
		return roost.DecideBootResponse_IGNORE, "it is paused"
	case h.Retired:
		return roost.DecideBootResponse_IGNORE, "it is decommissioned"
	// A member that has had its config reboots before Roost can see that it is installed.
	case in.Installed() || m.Touched():
		return disk, "Talos is installed on it"
	case m.Identity != nil && m.Seen.Hardware != nil:
		return talos, "Talos is not installed on it"
	case m.Identity == nil && in.Spec.Bmc == nil:
		return talos, "it has no BMC, and has never joined"
	default:
		return disk, "Roost did not power it on, and does not know what is on its disk"
	}
}
