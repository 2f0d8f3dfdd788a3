package intent

import (
	"cmp"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

// WipeLifetime is how long a wipe may stand still before its consent lapses, unless another is given.
const WipeLifetime = time.Hour

// The values of a host's wipe_on_release.
const (
	wipeSystem = "system"
	wipeAll    = "all"
	wipeNone   = "none"
)

var hosts = store.Resources(resource.Hosts.Type)

// Host returns a host's resource and record, or nil twice.
func Host(r store.Reader, name string) (*resource.Resource, *fleet.Host) {
	declared, record := hosts.Get(r, name), store.Hosts.Get(r, name)
	if declared == nil || record == nil {
		return nil, nil
	}
	return declared, record
}

// HostOf returns the resource and record of the host that a machine is bound to, or nil twice.
func HostOf(r store.Reader, machine string) (*resource.Resource, *fleet.Host) {
	if record := store.Hosts.First(r, store.OnMachine(machine)); record != nil {
		return Host(r, record.Name)
	}
	return nil, nil
}

// LikelyHosts returns the hosts that name a machine, or share a network card or a UUID with it.
func LikelyHosts(r store.Reader, identity *fleet.Machine, hardware *fleet.Hardware) []*fleet.Host {
	likely := store.Hosts.By(r, store.FirmwareUUID(identity.FirmwareUUID))
	if len(likely) > 1 {
		likely = nil // a UUID that a whole batch of boards shares
	}
	likely = append(likely, store.Hosts.By(r, store.Expecting(identity.ID))...)
	if hardware != nil {
		for _, link := range hardware.Links {
			likely = append(likely, store.Hosts.By(r, store.MAC(link.MAC))...)
		}
	}
	return likely
}

// Terms returns what hosts ask of a machine. It does not wait for the machine to be bound, as the
// allocator would be quicker: a disk is protected wherever it turns up, and a machine that looks
// like a host is held until that is settled.
func Terms(r store.Reader, identity *fleet.Machine, hardware *fleet.Hardware) (terms fleet.HostTerms) {
	if identity == nil || hardware == nil {
		return terms
	}
	for _, disk := range hardware.Disks {
		for _, name := range []string{disk.Serial, disk.WWID} {
			if store.Hosts.First(r, store.ProtectedDisk(name)) != nil {
				terms.Protected = append(terms.Protected, fleet.DiskName(name))
			}
		}
	}
	terms.Guarded, terms.Consented = hardware.BootedByRoost(), store.DiskConsents.Get(r, identity.ID).Fingerprints(time.Now())
	declared, record := HostOf(r, identity.ID)
	if record == nil {
		for _, likely := range LikelyHosts(r, identity, hardware) {
			if !slices.Contains(likely.Rejected, identity.ID) {
				terms.Host, terms.Hold, terms.Guarded = likely.Name, "is being matched with it", true
			}
		}
		return terms
	}
	spec := resource.Hosts.Spec(declared)
	terms.Host, terms.DiskRule, terms.Protected = record.Name, spec.InstallDisk, slices.Concat(terms.Protected, record.Protected)
	terms.Bound, terms.Guarded = true, true
	if spec.Bmc != nil && wipesOnRelease(spec) {
		terms.WipesSystem, terms.WipesAll = true, spec.WipeOnRelease == wipeAll
	}
	switch {
	case record.Wipe != nil:
		terms.Hold, terms.Evict = "is being wiped", record.Wipe.Evict && !record.Wipe.Stalled && time.Now().Before(record.Wipe.Expires)
	case record.Retired:
		terms.Hold = "is decommissioned"
	case record.Parked != "":
		terms.Hold = "is parked: " + record.Parked
	case spec.Paused:
		terms.Hold = "is paused"
	case record.EndedBoot == identity.Peer.Boot:
		terms.Hold = "is powered off"
	case !record.Stopping.IsZero():
		terms.Hold = "is being powered off"
	case record.ResetBoot != "" && record.ResetBoot == identity.Peer.Boot:
		terms.Hold = "has not been powered off since a wipe of its system disk began"
	}
	return terms
}

func wipesOnRelease(spec *roost.HostSpec) bool { return spec.WipeOnRelease != wipeNone && !spec.Paused }

// Held reports whether a host keeps every cluster from claiming a machine.
func Held(r store.Reader, machine string) bool {
	return Terms(r, store.Machines.Get(r, machine), store.Hardware.Get(r, machine)).Hold != ""
}

// HostLabels returns the labels that a host gives its machine.
func HostLabels(declared *resource.Resource) resource.Labels {
	if declared == nil {
		return nil
	}
	labels := declared.Clone().Labels
	labels[resource.LabelHost] = declared.ID
	if site := resource.Hosts.Spec(declared).Site; site != "" {
		labels[resource.LabelSite] = site
	}
	return labels
}

// ReleaseHost belongs in the transaction that ends a claim, so that no other cluster can take the
// machine before its host is wiped. Only a reset that Roost saw through leads to a wipe.
func ReleaseHost(tx *store.Tx, member *fleet.Member, reset bool, now time.Time) {
	declared, record := HostOf(tx, member.Machine)
	if record == nil {
		return
	}
	spec, next := resource.Hosts.Spec(declared), record.Clone()
	poweredByRoost := member.Touched || record.PowerManaged
	next.PowerManaged = reset && poweredByRoost
	next.Note(now, "released by cluster "+member.Cluster)
	switch {
	case next.Wipe != nil:
		next.Wipe.Evict, next.Wipe.Expires = false, now.Add(next.Wipe.Lifetime)
	case reset && member.Touched && wipesOnRelease(spec):
		next.Wipe = &fleet.Wipe{
			Purpose: fleet.WipeRelease, All: spec.WipeOnRelease == wipeAll, Machine: member.Machine, Expires: now.Add(WipeLifetime), Lifetime: WipeLifetime,
		}
	}
	store.Hosts.Put(tx, next.Name, next)
}

// DiskConsentLifetime bounds a consent to overwrite. A disk's partitions stay the same while the
// files in them change, so an old consent may be for data that nobody has looked at.
const DiskConsentLifetime = 7 * 24 * time.Hour

// DiskRuleOf returns the rule by which a set chooses install disks, or "".
func DiskRuleOf(r store.Reader, set string) string {
	if stored := sets.Get(r, set); stored != nil {
		return stored.Annotations[resource.AnnotationInstallDisk]
	}
	return ""
}

// DiskRuleOfNode returns the rule that chooses the install disk of a machine in a set, or "".
func DiskRuleOfNode(r store.Reader, machine string) string {
	node := nodes.Get(r, machine)
	if node == nil {
		return ""
	}
	return cmp.Or(node.Annotations[resource.AnnotationInstallDisk], DiskRuleOf(r, node.Labels[resource.LabelMachineSet]))
}

// CustodyOf returns what Roost has done to a machine's disks, or may do.
func CustodyOf(r store.Reader, machine string, configured bool) fleet.Custody {
	custody := fleet.Custody{Configured: configured, Consented: store.DiskConsents.Get(r, machine).Fingerprints(time.Now())}
	if member := store.Members.Get(r, machine); member != nil && member.Touched {
		custody.InstallDisk, custody.Imported = member.Disk, member.Imported != nil
	}
	return custody
}

// SpendDiskConsent ends the consent for each disk that a new reading shows overwritten or changed.
func SpendDiskConsent(tx *store.Tx, machine string, hardware *fleet.Hardware) {
	consent := store.DiskConsents.Get(tx, machine)
	if consent == nil {
		return
	}
	switch left := consent.Unspent(hardware); {
	case len(left) == 0:
		store.DiskConsents.Delete(tx, machine)
	case len(left) < len(consent.Disks):
		store.DiskConsents.Put(tx, machine, &fleet.DiskConsent{Disks: left, Expires: consent.Expires})
	}
}
