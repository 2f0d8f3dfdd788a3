package hosts

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

// machineOf takes a host's name or a machine's ID, and returns a machine whose disks have been read.
func (c *Controller) machineOf(r store.Reader, name string) (plan.Machine, error) {
	id := name
	if _, record := intent.Host(r, name); record != nil {
		id = record.Machine
	} else if store.Machines.Get(r, name) == nil {
		return plan.Machine{}, refusal{intent.ErrNotFound, fmt.Sprintf("there is no host or machine %.260q; `roost get hoststatus` lists the hosts", name)}
	}
	m := c.Engine.Machine(r, id)
	if m.Identity == nil || m.Seen.Hardware == nil {
		return m, refusef("Roost has not seen the disks of %s yet; `roost metal power on` boots a host into Talos, and writes to none", name)
	}
	return m, nil
}

// Disks says what was on the disks of a host or a machine when they were last read.
func (c *Controller) Disks(name string) (*roost.HostDisksResponse, error) {
	m, err := c.machineOf(c.Store.Snapshot(), name)
	if err != nil {
		return nil, err
	}
	reply := &roost.HostDisksResponse{}
	for _, disk := range plan.LocalDisks(m.Seen.Hardware) {
		reply.Disks = append(reply.Disks, &roost.HostDisk{
			Fingerprint: disk.Fingerprint(), Description: plan.DescribeDisk(disk), Contents: plan.DescribeContents(disk),
			State: diskState(m, disk), Unread: disk.Unread,
		})
	}
	return reply, nil
}

func diskState(m plan.Machine, disk fleet.Disk) roost.HostDisk_State {
	switch {
	case disk.Among(m.Host.Protected):
		return roost.HostDisk_PROTECTED
	case m.Host.SparesFromInstall(disk):
		return roost.HostDisk_NEEDS_CONSENT
	case slices.Contains(m.Host.Consented, disk.Fingerprint()):
		return roost.HostDisk_CONSENTED
	default:
		return roost.HostDisk_FREE
	}
}

// Overwrite records consent to overwrite disks, or withdraws it, and says what will happen.
func (c *Controller) Overwrite(ctx context.Context, request *roost.OverwriteDisksRequest, by string) (outcome string, err error) {
	var machine string
	err = c.Store.Update(ctx, func(tx *store.Tx) error {
		m, err := c.machineOf(tx, request.Host)
		if err != nil {
			return err
		}
		if machine = m.ID; request.Withdraw {
			store.DiskConsents.Delete(tx, m.ID)
			outcome = fmt.Sprintf("the consent to overwrite disks of %s is withdrawn, as far as it was unused", request.Host)
			return c.noteConsent(tx, m, fmt.Sprintf("consent to overwrite its disks withdrawn by %q", by), false)
		}
		disks, err := disksShown(m, request)
		if err != nil {
			return err
		}
		var names []string
		for _, disk := range disks {
			names = append(names, plan.DescribeDisk(disk))
		}
		list := strings.Join(names, " and ")
		outcome = fmt.Sprintf("Roost may overwrite %s of %s, once and within a week", list, request.Host)
		store.DiskConsents.Put(tx, m.ID, &fleet.DiskConsent{
			Disks: append(stillConsented(m, disks), disks...), Expires: time.Now().Add(intent.DiskConsentLifetime),
		})
		holdsTalos := slices.ContainsFunc(disks, func(d fleet.Disk) bool { return d.System && m.Host.Spares(d) })
		return c.noteConsent(tx, m, fmt.Sprintf("%q consents to overwriting %s", by, list), holdsTalos)
	})
	if err == nil {
		c.Inventory.Poll(machine) // its unique token may have been held back
	}
	return outcome, err
}

// disksShown returns the disks that a request names, if each is still as it was shown.
func disksShown(m plan.Machine, request *roost.OverwriteDisksRequest) (disks []fleet.Disk, err error) {
	present := plan.LocalDisks(m.Seen.Hardware)
	for _, fingerprint := range slices.Compact(slices.Sorted(slices.Values(request.Fingerprints))) {
		at := slices.IndexFunc(present, func(d fleet.Disk) bool { return d.Fingerprint() == fingerprint })
		if at < 0 {
			return nil, refusef("%s has no disk %.40q, or no longer with the same contents, so nothing was changed; `roost metal disks %[1]s` shows them as they are now",
				request.Host, fingerprint)
		}
		if present[at].Among(m.Host.Protected) {
			return nil, refusef("%s is protected, so nothing was changed; take it off the host's protected disks first", plan.DescribeDisk(present[at]))
		}
		disks = append(disks, present[at])
	}
	return disks, nil
}

// stillConsented returns the disks of an earlier consent, except those that are named again.
func stillConsented(m plan.Machine, named []fleet.Disk) []fleet.Disk {
	return slices.DeleteFunc(plan.LocalDisks(m.Seen.Hardware), func(d fleet.Disk) bool {
		return !slices.Contains(m.Host.Consented, d.Fingerprint()) || slices.ContainsFunc(named, d.Is)
	})
}

// noteConsent adds to the history of the machine's host, if it has one. With wipeTalos it also has
// another owner's Talos wiped: that cannot be installed over, and would not come home from the disk.
func (c *Controller) noteConsent(tx *store.Tx, m plan.Machine, text string, wipeTalos bool) error {
	h := c.hosts.Get(m.Host.Host)
	if h == nil || !m.Host.Bound {
		return nil
	}
	return h.editIn(tx, func(_ *store.Tx, in input, next *fleet.Host) error {
		next.Note(in.Now, text)
		if !wipeTalos || m.Member != nil || in.Spec.Bmc == nil {
			return nil
		}
		next.Wipe = &fleet.Wipe{Purpose: fleet.WipeOverwrite, Machine: m.ID, Lifetime: intent.WipeLifetime, Expires: in.Now.Add(intent.WipeLifetime)}
		next.Wiped = nil
		return checkWipe(in, next.Wipe, h.writing.Load())
	})
}
