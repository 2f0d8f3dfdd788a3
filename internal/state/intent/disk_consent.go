package intent

import (
	"cmp"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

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
