package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/roost"
)

// leaving reports whether a member's removal has gone too far to be called off.
func leaving(member *fleet.Member) bool {
	return member != nil && member.Operation != nil && member.Operation.Action == fleet.ActionRemove && member.Operation.Committed
}

func (d *decision) continueWipe() {
	h, w, m := d.next, d.next.Wipe, d.Machine
	w.Stalled = w.Evict && m.Member != nil && !leaving(m.Member) && d.cannotComeBack() != ""
	bmcHadItsSay := d.Spec.Bmc == nil || h.Inventory != nil
	switch {
	case !leaving(m.Member) && d.awaitTime(w.Expires):
		d.expireWipe()
	case w.Stalled:
		d.wait(fleet.WaitBMC, fmt.Sprintf("its machine stays in cluster %s for now: %s", m.Member.Cluster, d.cannotComeBack()), "").
			Advise("correct that, or run %s to call the reimage off", fleet.RemedyResumeHost.On(h.Name))
	case m.Member != nil && d.Power.Off():
		d.wait(fleet.WaitOffline, fmt.Sprintf("its machine must leave cluster %s first, and it is off", m.Member.Cluster), "run "+fleet.RemedyPowerOn.On(m.ID).Quoted()).
			Advise("if it cannot start, run %s", fleet.RemedyForceRemove.On(m.ID))
	case m.Member != nil:
		d.wait(fleet.WaitWorking, fmt.Sprintf("its machine leaves cluster %s first", m.Member.Cluster), fmt.Sprintf("`roost explain machine %s` shows how that goes", m.ID))
	case w.Machine != "" && w.Machine != h.Machine:
		d.park("it was to be wiped as machine %s, which it no longer is", w.Machine)
	case d.foreign():
		d.park("it runs a Talos config that is not from this Roost, so it was not wiped")
	case w.Purpose == fleet.WipeRelease && !h.Verified && d.doubt == "" && bmcHadItsSay:
		h.Wipe = nil
		d.note("reset, and not wiped: no BMC is known to be its machine's")
	case w.Purpose == fleet.WipeRelease && d.Spec.Paused:
		d.wait(fleet.WaitHostHeld, "it was paused after its release, so it is not wiped", "").
			Advise("unpause it to go on, or run %s to call the wipe off", fleet.RemedyResumeHost.On(h.Name))
	case d.doubt != "":
		d.waitForIdentity()
	case !d.Power.Known() || h.Inventory == nil:
		// Without its BMC, a host whose disk is wiped could not be brought back.
	case !d.Power.On:
		// An ISO halts on a machine that has Talos installed.
		d.start(!d.Installed() || d.Source == roost.BMCCommand_SOURCE_NETWORK, version.Version{}, "to be wiped")
	case d.Up() && !h.Verified:
		d.waitForIdentity()
	case d.Up() && m.Identity.Quarantine != nil:
		if d.wait(fleet.WaitWorking, "its quarantined machine is reset first", ""); !m.Identity.Quarantine.Wipe {
			d.out.Call = ResetQuarantined
		}
	case d.Up() && m.Seen.InMaintenance():
		w.Machine = h.Machine
		d.wipeDisks()
	default:
		d.wait(fleet.WaitOffline, "it is on, and no machine in maintenance mode answers; Roost does not cut the power of what it cannot see", "").
			Advise("if nothing that matters runs on it, run %s, and the wipe goes on", fleet.RemedyPowerOff.On(h.Name))
	}
}

// cannotComeBack says what has gone wrong since a reimage was checked and accepted, or returns "".
func (in Input) cannotComeBack() string {
	switch {
	case in.Power.Error != "":
		return in.Power.Error
	case in.Power.Known() && !in.CanBoot():
		return "Roost has no way to boot it"
	case in.Spec.Paused:
		return "it is paused"
	default:
		return ""
	}
}

func (d *decision) expireWipe() {
	h, w := d.next, d.next.Wipe
	// After a release or for a decommission, disks that were not wiped must keep the host out of use.
	optional := w.Purpose == fleet.WipeReimage || w.Purpose == fleet.WipeOverwrite
	if harmless := optional && w.ListedOn == ""; harmless || d.Machine.Member != nil {
		h.Wipe = nil
		d.note("the request to %s it expired, and no disk was wiped", w.Purpose)
	} else if left := describeDisks(w.Disks, fleet.DiskPending, fleet.DiskFailed); left != "" {
		d.park("the consent to wipe it expired before these were wiped: %s", left)
	} else {
		d.park("the consent to wipe it expired before any disk was wiped")
	}
}

func (d *decision) wipeDisks() {
	h, w := d.next, d.next.Wipe
	present := plan.LocalDisks(d.Machine.Seen.Hardware)
	if missing := fleet.MissingDisks(present, h.Protected); len(missing) > 0 {
		d.wait(fleet.WaitDisk, fmt.Sprintf("it protects %s, which is not among its disks, so none is wiped", strings.Join(missing, " and ")),
			"correct its protected disks, and import it again")
		return
	}
	if w.ListedOn == "" && d.boot() == h.ResetBoot {
		// An earlier wipe got this far, and Talos may no longer know which disk is its own.
		d.stopToLook()
		return
	}
	if w.ListedOn == "" {
		w.ListedOn, w.Disks = d.boot(), d.listDisks(present)
		d.note("wiping, for its %s", w.Purpose)
	}
	for i := range w.Disks {
		if w.Disks[i].Result == fleet.DiskPending {
			if d.wipeDisk(i, present); w.Disks[i].Result == fleet.DiskPending {
				d.wait(fleet.WaitWorking, "wiping "+plan.DescribeDisk(w.Disks[i].Disk), "")
				return
			}
		}
	}
	h.PowerManaged = true
	if failed := describeDisks(w.Disks, fleet.DiskFailed); failed != "" {
		d.park("could not wipe %s", failed)
		return
	}
	h.Wipe, h.Wiped, h.Retired = nil, w.Disks, w.Purpose == fleet.WipeDecommission
	d.note("its %s is done; wiped: %s", w.Purpose, cmp.Or(describeDisks(w.Disks, fleet.DiskWiped, fleet.DiskZeroed), "nothing"))
}

// listDisks fixes what the consent covers. The system disk goes last, as Talos goes with it.
func (d *decision) listDisks(present []fleet.Disk) (disks []fleet.DiskWipe) {
	w := d.next.Wipe
	for _, system := range []bool{false, true} {
		for _, disk := range where(present, func(disk fleet.Disk) bool { return disk.System == system }) {
			entry := fleet.DiskWipe{Disk: disk, Result: fleet.DiskSkipped, At: d.Now}
			switch {
			case disk.Among(d.Machine.Host.Protected):
				entry.Result = fleet.DiskProtected
			case !system && !w.All:
				entry.Detail = "it is not the system disk"
			case !system && slices.Contains([]string{"usb", "iscsi", "fc"}, disk.Transport):
				entry.Detail = "a disk on " + disk.Transport + " may not be this host's"
			case system && !d.CanBoot() && w.Purpose == fleet.WipeRelease:
				entry.Detail = "it was only reset, as Roost has no way to boot the host without it"
			default:
				entry.Result = fleet.DiskPending
			}
			disks = append(disks, entry)
		}
	}
	return disks
}

// wipeDisk takes one disk a call further, or gives it its result.
func (d *decision) wipeDisk(index int, present []fleet.Disk) {
	h, w := d.next, d.next.Wipe
	entry := &w.Disks[index]
	settle := func(result fleet.WipeResult, detail string) {
		entry.Result, entry.Detail, entry.At = result, detail, d.Now
	}
	found := where(present, entry.Disk.Is)
	if len(found) > 1 {
		found = where(found, func(disk fleet.Disk) bool { return disk.Path == entry.Disk.Path && d.boot() == w.ListedOn })
	}
	if len(found) != 1 {
		settle(fleet.DiskFailed, "it is no longer there, or cannot be told from another")
		return
	}
	// What Talos says on the boot that wrote its own disk proves nothing: it may still know the old
	// partitions, or have lost sight of them while they are whole.
	disk := found[0]
	seenBlank := entry.Disk.System && !disk.System && d.boot() != h.ResetBoot
	switch {
	case d.Machine.Seen.Boot != d.boot():
		// Its disks have not been read on this boot yet.
	case entry.WrittenOn == d.boot():
		d.stopToLook()
	case disk.Among(d.Machine.Host.Protected):
		settle(fleet.DiskProtected, "")
	case disk.ReadOnly:
		settle(fleet.DiskFailed, "it is read-only")
	case disk.Unread && !d.awaitTime(d.Machine.Seen.Since.Add(d.Timing.Settle/4)):
		// Talos may not have got to it yet.
	case seenBlank && disk.Unread:
		settle(fleet.DiskFailed, "Talos cannot read it, so it was not seen to be blank")
	case w.Purpose.SparesDisksInUse() && d.boot() != h.ResetBoot && d.Machine.Host.Spares(disk):
		settle(fleet.DiskSkipped, "there is no consent to overwrite this disk, which "+plan.DescribeUse(disk))
	case seenBlank && w.Zeroes:
		entry.Disk.System, entry.Attempts, entry.Detail = false, 0, ""
	case seenBlank:
		settle(fleet.DiskWiped, "Talos was gone from it on the next boot")
	case entry.Attempts >= MaxAttempts:
		settle(fleet.DiskFailed, cmp.Or(entry.Detail, "it was not seen to be wiped")+fmt.Sprintf(", in %d tries", entry.Attempts))
	case entry.Attempts > 0 && !d.awaitTime(entry.At.Add(d.Timing.Poll)):
	case disk.System && !d.CanBoot():
		d.wait(fleet.WaitBMC, "with its system disk wiped, Roost would have no way to boot it", BootRemedy)
	default:
		entry.Attempts, entry.At = entry.Attempts+1, d.Now
		d.out.Disk, d.out.Path = index, disk.Path
		if disk.System || entry.Disk.System {
			d.out.Call, d.out.EarlierResetBoot = WipeSystem, h.ResetBoot
			h.ResetBoot = d.boot()
		} else {
			d.out.Call, d.out.Zeroes = WipeDisk, w.Zeroes
		}
	}
}

// stopToLook ends the boot on which Talos wiped its own disk, so that the next can show what is left.
// The BMC does it, since Talos up to 1.12 cannot stop from maintenance mode.
func (d *decision) stopToLook() {
	h := d.next
	if h.Stops >= MaxAttempts {
		h.Stops = 0
		d.park("it was still on after %d tries to power it off, so its system disk could not be seen to be blank", MaxAttempts)
		return
	}
	d.stop("to see on the next boot that its system disk is blank")
}

func describeDisks(disks []fleet.DiskWipe, results ...fleet.WipeResult) string {
	var names []string
	for _, entry := range disks {
		if slices.Contains(results, entry.Result) {
			name := plan.DescribeDisk(entry.Disk)
			if entry.Result == fleet.DiskFailed {
				name += ": " + entry.Detail
			}
			names = append(names, name)
		}
	}
	return strings.Join(names, "; ")
}
