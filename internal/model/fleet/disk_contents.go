package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/config"
)

// BootedArg is on the kernel command line of every Talos that Roost itself boots. It tells such a
// machine from one that a person started from media, even if no host is declared for it.
const BootedArg = "roost.booted=1"

// BootedByRoost reports whether the machine runs an image with BootedArg.
func (h *Hardware) BootedByRoost() bool {
	if h == nil {
		return false
	}
	return strings.Contains(h.Cmdline, BootedArg) || strings.Contains(h.Schematic.YAML, BootedArg)
}

// Content is one thing on a disk: a partition, or a format that takes the whole disk.
type Content struct {
	// Partition is its number, and zero for the whole disk.
	Partition      uint64 `json:"partition,omitempty"`
	PartitionLabel string `json:"partitionLabel,omitempty"`
	PartitionUUID  string `json:"partitionUUID,omitempty"`
	Size           uint64 `json:"size,omitempty"`
	// Format is empty if Talos does not recognise it. Label and UUID are the format's own.
	Format string `json:"format,omitempty"`
	Label  string `json:"label,omitempty"`
	UUID   string `json:"uuid,omitempty"`
}

// BootPartitions are the labels of what Talos's installer writes, besides its volumes.
var BootPartitions = []string{"EFI", "BIOS", "BOOT", "META"}

func (c Content) madeByTalos() bool {
	return slices.Contains(BootPartitions, c.PartitionLabel) || config.IsVolumeID(c.PartitionLabel)
}

// continues reports whether c is what was there earlier. A reset or an upgrade formats one of
// Talos's partitions anew, and leaves its entry in the table.
func (c Content) continues(earlier Content) bool {
	sameEntry := earlier.PartitionUUID == "" || earlier.PartitionUUID == c.PartitionUUID
	formattedAnew := c.madeByTalos() && c.PartitionLabel == earlier.PartitionLabel && sameEntry
	return c == earlier || formattedAnew
}

// Foreign reports whether the disk holds something that neither Roost nor one of its clusters put
// there. A disk that could not be read may.
func (d Disk) Foreign() bool {
	othersWrote := len(d.Contents) > 0 && !d.Own
	return d.Unread || othersWrote
}

// Nameless reports whether the disk has neither a serial nor a WWID.
func (d Disk) Nameless() bool { return d.Serial == "" && d.WWID == "" }

// Fingerprint identifies the disk together with what is on it. It does not depend on the disk's path.
func (d Disk) Fingerprint() string {
	place := ""
	if d.Nameless() {
		place = d.BusPath
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d %t %#v", d.Serial, d.WWID, place, d.Size, d.Unread, append([]Content{}, d.Contents...)))
	return hex.EncodeToString(sum[:6])
}

// DiskConsent is someone's consent to overwrite some of a machine's disks.
type DiskConsent struct {
	// Disks are as they were shown. The consent does not hold for one that has changed since.
	Disks   []Disk    `json:"disks"`
	Expires time.Time `json:"expires"`
}

// Fingerprints returns those of the disks that may be overwritten at a time. c may be nil.
func (c *DiskConsent) Fingerprints(now time.Time) (fingerprints []string) {
	if c != nil && now.Before(c.Expires) {
		for _, disk := range c.Disks {
			fingerprints = append(fingerprints, disk.Fingerprint())
		}
	}
	return fingerprints
}

// Unspent returns the disks of the consent that a new reading shows neither overwritten nor changed.
func (c *DiskConsent) Unspent(hardware *Hardware) []Disk {
	return slices.DeleteFunc(slices.Clone(c.Disks), func(shown Disk) bool {
		now, found := findDisk(hardware.Disks, shown)
		if !found {
			return false
		}
		changed := !now.Unread && now.Fingerprint() != shown.Fingerprint()
		takenOver := now.Own && !shown.Own
		return changed || takenOver
	})
}

func findDisk(disks []Disk, wanted Disk) (Disk, bool) {
	if i := slices.IndexFunc(disks, wanted.Is); i >= 0 {
		return disks[i], true
	}
	return Disk{}, false
}
