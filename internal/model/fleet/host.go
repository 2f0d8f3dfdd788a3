package fleet

import (
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/model/version"
)

// HostPhase says in a word how a host stands. It is worked out from the host's record and the
// latest readings, and is never stored.
type HostPhase string

// The phases. Package lifecycle has the table that says when each holds.
const (
	HostWiping         HostPhase = "wiping"
	HostInUse          HostPhase = "in-use"
	HostParked         HostPhase = "parked"
	HostDecommissioned HostPhase = "decommissioned"
	HostPaused         HostPhase = "paused"
	HostStopping       HostPhase = "stopping"
	HostStarting       HostPhase = "starting"
	HostOff            HostPhase = "off"
	HostAvailable      HostPhase = "available"
	HostOccupied       HostPhase = "occupied"
	HostUnknown        HostPhase = "unknown"
)

// Host is what Roost has learnt and decided about a physical server.
type Host struct {
	Name string `json:"name"`
	// BootMAC, Expected and Protected repeat the resource's, for the indexes.
	Expected  string   `json:"expected,omitempty"`
	BootMAC   string   `json:"bootMAC,omitempty"`
	Protected []string `json:"protected,omitempty"`
	// Inventory is nil until the BMC has been read.
	Inventory *HostInventory `json:"inventory,omitempty"`
	// Machine is the one that runs on it. Only with Verified is the BMC known to be that machine's.
	Machine  string `json:"machine,omitempty"`
	Verified bool   `json:"verified,omitempty"`
	// Rejected lists the machines that look like it, and were not taken for it.
	Rejected []string `json:"rejected,omitempty"`
	// EndedBoot is the machine's last boot before the BMC said "off". Its link outlives it.
	EndedBoot string `json:"endedBoot,omitempty"`
	// ResetBoot is the boot on which Talos was last told to wipe its own disk. Talos still takes
	// itself for installed on that boot, so no cluster can claim it.
	ResetBoot string `json:"resetBoot,omitempty"`
	// PowerManaged means that Roost powered it on for a set or got it back from one, and so may power it off.
	PowerManaged bool `json:"tended,omitempty"`
	// Start is a power-on whose machine has not answered yet.
	Start *HostStart `json:"start,omitempty"`
	// Stopping is when Roost decided to power it off. No cluster can claim its machine meanwhile.
	Stopping time.Time `json:"stopping,omitzero"`
	// Stops counts the tries to power it off.
	Stops int `json:"stops,omitempty"`
	// Media means that Roost may have left an image in its virtual drive.
	Media bool  `json:"media,omitempty"`
	Wipe  *Wipe `json:"wipe,omitempty"`
	// Wiped is the record of the latest wipe that ended.
	Wiped []DiskWipe `json:"wiped,omitempty"`
	// Parked says why Roost has given up on it.
	Parked  string      `json:"parked,omitempty"`
	Retired bool        `json:"retired,omitempty"`
	History []HostEvent `json:"history,omitempty"`
}

// HostInventory is what a BMC says of its host. IPMI gives little more than the UUID.
type HostInventory struct {
	UUID         string         `json:"uuid,omitempty"`
	Serial       string         `json:"serial,omitempty"`
	MACs         []string       `json:"macs,omitempty"`
	Manufacturer string         `json:"manufacturer,omitempty"`
	Model        string         `json:"model,omitempty"`
	Arch         string         `json:"arch,omitempty"`
	Cores        uint32         `json:"cores,omitempty"`
	MemoryMiB    uint64         `json:"memoryMiB,omitempty"`
	Disks        []Disk         `json:"disks,omitempty"`
	Firmware     []HostFirmware `json:"firmware,omitempty"`
}

// UUIDs returns the ways in which the host's own firmware may spell its UUID, as BMCs disagree
// with it about byte order. A placeholder has none.
func (i *HostInventory) UUIDs() []string {
	if i == nil {
		return nil
	}
	id, err := uuid.Parse(i.UUID)
	if err != nil {
		return nil
	}
	mixed, reversed := id, id
	slices.Reverse(mixed[0:4])
	slices.Reverse(mixed[4:6])
	slices.Reverse(mixed[6:8])
	slices.Reverse(reversed[:])
	spellings := []string{id.String(), mixed.String(), reversed.String()}
	if id == reversed || slices.Contains(spellings, "03000200-0400-0500-0006-000700080009") {
		return nil
	}
	return spellings
}

// Cards returns the MACs that tell the host from others. A locally administered one does not: a
// vendor's USB links to the BMC all have the same.
func (i *HostInventory) Cards() []string {
	if i == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(i.MACs), func(mac string) bool { return len(mac) < 2 || strings.ContainsRune("2367abef", rune(mac[1])) })
}

// HostFirmware is the version of one component.
type HostFirmware struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// HostStart is a power-on, stored before the BMC is told.
type HostStart struct {
	At       time.Time `json:"at"`
	Attempts int       `json:"attempts"`
	// Talos means that it is to boot Roost's Talos, not its disk.
	Talos bool `json:"talos,omitempty"`
	// Release is the Talos to boot, unless its preset names one. Zero is the latest.
	Release version.Version `json:"release,omitzero"`
	// After is the machine's previous boot, which does not count as an answer.
	After string `json:"after,omitempty"`
}

// WipePurpose is why a host is wiped.
type WipePurpose string

// The purposes.
const (
	WipeRelease      WipePurpose = "release"
	WipeReimage      WipePurpose = "reimage"
	WipeDecommission WipePurpose = "decommission"
	// WipeOverwrite takes away another owner's Talos, under a DiskConsent.
	WipeOverwrite WipePurpose = "overwrite"
)

// SparesDisksInUse is false where a person asked for this very wipe, whatever the disks hold.
func (p WipePurpose) SparesDisksInUse() bool { return p == WipeRelease || p == WipeOverwrite }

// Wipe is consent to wipe a host, and the journal of doing so.
type Wipe struct {
	Purpose WipePurpose `json:"purpose"`
	// All takes in the disks besides the system disk.
	All    bool `json:"all,omitempty"`
	Zeroes bool `json:"zeroes,omitempty"`
	// Expires is moved on by Lifetime whenever a disk is done.
	Expires  time.Time     `json:"expires"`
	Lifetime time.Duration `json:"lifetime"`
	// Machine is the one that the consent is for. It is empty if none was known.
	Machine string `json:"machine,omitempty"`
	// Evict takes the machine out of its cluster first. It ends with the claim.
	Evict bool `json:"evict,omitempty"`
	// Stalled keeps the machine in its cluster for now, as the host could not be booted again.
	Stalled bool `json:"stalled,omitempty"`
	// ListedOn is the boot on which Disks was filled in. It is empty until then.
	ListedOn string     `json:"listedOn,omitempty"`
	Disks    []DiskWipe `json:"disks,omitempty"`
}

// WipeResult is what became of one disk.
type WipeResult string

// The results.
const (
	DiskPending WipeResult = "pending"
	// DiskWiped has lost its partition table and signatures; DiskZeroed has been overwritten.
	DiskWiped     WipeResult = "wiped"
	DiskZeroed    WipeResult = "zeroed"
	DiskProtected WipeResult = "protected"
	DiskSkipped   WipeResult = "skipped"
	DiskFailed    WipeResult = "failed"
)

// DiskWipe is one disk of a wipe.
type DiskWipe struct {
	Disk     Disk       `json:"disk"`
	Result   WipeResult `json:"result"`
	Detail   string     `json:"detail,omitempty"`
	Attempts int        `json:"attempts,omitempty"`
	At       time.Time  `json:"at,omitzero"`
	// WrittenOn is the boot on which Talos said that it had wiped its own disk. Only what a later
	// boot finds there gives the result.
	WrittenOn string `json:"writtenOn,omitempty"`
}

// HostEvent is one line of a host's history.
type HostEvent struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

const hostHistoryLength = 50

// Clone returns a copy whose start, wipe and history may be changed.
func (h *Host) Clone() *Host {
	next := *h
	next.History = slices.Clip(h.History)
	if h.Start != nil {
		next.Start = new(*h.Start)
	}
	if h.Wipe != nil {
		next.Wipe = new(*h.Wipe)
		next.Wipe.Disks = slices.Clone(h.Wipe.Disks)
	}
	return &next
}

// Note adds to the history, and drops the oldest lines.
func (h *Host) Note(at time.Time, text string) {
	h.History = append(slices.Clip(h.History[max(0, len(h.History)-hostHistoryLength+1):]), HostEvent{at, text})
}

// HostTerms is what hosts ask of one machine. The zero value asks nothing.
type HostTerms struct {
	Host string
	// Bound means that the machine is that host's, and does not only look like it.
	Bound bool
	// Hold says why no cluster may claim the machine.
	Hold string
	// Evict asks a member to leave its cluster, keeping its place, so that it can be reimaged.
	Evict    bool
	DiskRule string
	// Protected has the serials and WWIDs of the disks that must not be written.
	Protected []string
	// Guarded means that Roost boots the machine by itself, so nobody may have looked at its disks.
	Guarded bool
	// Consented has the fingerprints of the disks that may be overwritten all the same.
	Consented []string
	// WipesSystem and WipesAll say which disks are wiped once the machine has left its cluster.
	WipesSystem, WipesAll bool
}

// Spares reports whether a disk must not be written without consent.
func (t HostTerms) Spares(d Disk) bool { return t.Guarded && d.Foreign() && !t.consents(d) }

// SparesFromInstall also holds, on any machine, for a former data disk that has nothing to be named
// by. One with a serial or a WWID is installed to only when a rule names it.
func (t HostTerms) SparesFromInstall(d Disk) bool {
	namelessData := d.Data && d.Nameless() && !t.consents(d)
	return t.Spares(d) || namelessData
}

func (t HostTerms) consents(d Disk) bool {
	return len(t.Consented) > 0 && slices.Contains(t.Consented, d.Fingerprint())
}

// DiskName is the form in which serials and WWIDs are compared.
func DiskName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// Among reports whether one of the names, each a DiskName, is the disk's serial or WWID.
func (d Disk) Among(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == DiskName(d.Serial) || name == DiskName(d.WWID) })
}

// MissingDisks returns the names that no disk has. One that is misspelt protects nothing, so no
// disk is written while there is any.
func MissingDisks(disks []Disk, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(disks, func(d Disk) bool { return d.Among([]string{name}) })
	})
}
