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

// Talos says what is on a disk, and not who put it there. Roost works that out from one reading to
// the next, and keeps it in each disk's Own and Data.

// maxAbsentDisks bounds the disks that are remembered while they do not show.
const maxAbsentDisks = 64

// RememberDisks carries what is known of each disk over to a fresh reading, from the machine's
// reading before, which may be nil. It also marks the disks that are now seen beside the system disk.
func (h *Hardware) RememberDisks(earlier *Hardware) {
	known := earlier.knownDisks()
	h.Absent = slices.DeleteFunc(slices.Clone(known), func(old Disk) bool {
		// Network disks come and go with the pods that use them.
		local, marked := old.Transport != "" && old.Transport != "iscsi", old.Own || old.Data
		return !local || !marked || slices.ContainsFunc(h.Disks, old.Is)
	})
	installed := h.Installed()
	for i := range h.Disks {
		disk := &h.Disks[i]
		before, _ := findDisk(known, *disk)
		if disk.Unread {
			disk.Contents = before.Contents // to compare with, once it can be read again
		}
		disk.Own = before.Own && disk.holdsNothingNewSince(before)
		seenBesideSystem := installed || before.Data || disk.mayHaveMoved(known, h.Absent)
		disk.Data = !disk.System && seenBesideSystem
	}
	// A nameless disk is known only by its place, so the record of one that has turned up elsewhere is done with.
	h.Absent = slices.DeleteFunc(h.Absent, func(old Disk) bool { return slices.ContainsFunc(h.Disks, old.looksLike) })
	if h.Absent = h.Absent[:min(len(h.Absent), maxAbsentDisks)]; len(h.Absent) == 0 {
		h.Absent = nil
	}
}

func (h *Hardware) knownDisks() []Disk {
	if h == nil {
		return nil
	}
	return slices.Concat(h.Disks, h.Absent)
}

func (d Disk) holdsNothingNewSince(earlier Disk) bool {
	return !slices.ContainsFunc(d.Contents, func(c Content) bool { return !slices.ContainsFunc(earlier.Contents, c.continues) })
}

// looksLike reports whether two nameless disks could be one, in different places.
func (d Disk) looksLike(other Disk) bool {
	return d.Nameless() && other.Nameless() && d.Size == other.Size && d.Model == other.Model
}

// mayHaveMoved reports whether a nameless disk could be a data disk from another place: it has
// that disk's contents, or looks like one that is gone from its own place.
func (d Disk) mayHaveMoved(known, absent []Disk) bool {
	return slices.ContainsFunc(known, func(old Disk) bool {
		if !old.Data || !d.looksLike(old) {
			return false
		}
		sameContents := len(d.Contents) > 0 && slices.Equal(d.Contents, old.Contents)
		return sameContents || slices.ContainsFunc(absent, old.Is)
	})
}

// Custody is what Roost has done to a machine, or may do.
type Custody struct {
	// Configured means that the machine runs one of Roost's configs now.
	Configured bool
	// Imported means that its cluster ran before Roost first saw it, and had made its volumes by then.
	Imported bool
	// InstallDisk is where Roost has sent an install, if it has.
	InstallDisk DiskRef
	// Consented has the fingerprints of the disks that it may overwrite.
	Consented []string
}

// MarkOwnDisks marks the disks of a fresh reading that Roost or its cluster has written since the
// reading before, which may be nil. It follows RememberDisks.
func (h *Hardware) MarkOwnDisks(earlier *Hardware, custody Custody) {
	known := earlier.knownDisks()
	for i := range h.Disks {
		disk := &h.Disks[i]
		if disk.Unread {
			continue
		}
		onlyTalos := !slices.ContainsFunc(disk.Contents, func(c Content) bool { return !c.madeByTalos() })
		if !custody.Configured {
			// An install that failed half way leaves some of Talos's partitions.
			halfInstalled := onlyTalos && custody.InstallDisk.names(*disk)
			disk.Own = disk.Own || halfInstalled
			continue
		}
		before, seenBefore := findDisk(known, *disk)
		heldNothingForeign := before.Own || !before.Foreign()
		wasFree := seenBefore && heldNothingForeign
		writtenByConsent := seenBefore && slices.Contains(custody.Consented, before.Fingerprint()) && !slices.Equal(disk.Contents, before.Contents)
		madeBeforeImport := custody.Imported && onlyTalos
		disk.Own = disk.System || len(disk.Contents) == 0 || wasFree || writtenByConsent || madeBeforeImport
	}
}

func (r DiskRef) names(d Disk) bool {
	switch {
	case r.Serial != "":
		return r.Serial == d.Serial
	case r.WWID != "":
		return r.WWID == d.WWID
	default:
		return r.Path != "" && r.Path == d.Path
	}
}
