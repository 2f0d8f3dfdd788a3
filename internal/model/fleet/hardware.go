package fleet

import (
	"net/netip"
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/version"
)

// Hardware is what a machine says about itself and rarely changes. It is saved when it changes,
// so that an offline machine can still be described.
type Hardware struct {
	Talos version.Version `json:"talos"`
	Arch  string          `json:"arch"`
	// UUID is the one that Talos goes by: the override in META, or else that of the firmware.
	UUID       string         `json:"uuid,omitempty"`
	Processors []Processor    `json:"processors,omitempty"`
	Memory     []MemoryModule `json:"memory,omitempty"`
	Disks      []Disk         `json:"disks,omitempty"`
	// Absent has disks that were marked, and do not show now. One may only be slow to start.
	Absent []Disk `json:"absent,omitempty"`
	// Volumes are those of Talos that are formatted, by ID.
	Volumes  []config.Volume `json:"volumes,omitempty"`
	Links    []NetworkLink   `json:"links,omitempty"`
	Hostname string          `json:"hostname,omitempty"`
	Domain   string          `json:"domain,omitempty"`
	// Addresses leave out the link's own.
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Gateways  []netip.Addr   `json:"gateways,omitempty"`
	Platform  Platform       `json:"platform"`
	Security  Security       `json:"security,omitzero"`
	Schematic Schematic      `json:"schematic,omitzero"`
	// ImageLabels came with the boot medium.
	ImageLabels map[string]string `json:"imageLabels,omitempty"`
	// ReportsEvents means that the machine has sent an event to Roost.
	ReportsEvents bool `json:"reportsEvents,omitempty"`
	// Cmdline is empty before Talos 1.11. It holds secrets.
	Cmdline string `json:"cmdline,omitempty"`
}

// Processor is one socket.
type Processor struct {
	Manufacturer string `json:"manufacturer"`
	Product      string `json:"product"`
	Cores        uint32 `json:"cores"`
	Threads      uint32 `json:"threads"`
	MHz          uint32 `json:"mhz"`
}

// MemoryModule is one filled slot.
type MemoryModule struct {
	MiB          uint32 `json:"mib"`
	Manufacturer string `json:"manufacturer"`
}

// Disk is one block device. Its path may change from one boot to the next.
type Disk struct {
	Path       string   `json:"path"`
	Size       uint64   `json:"size"`
	Model      string   `json:"model,omitempty"`
	Serial     string   `json:"serial,omitempty"`
	WWID       string   `json:"wwid,omitempty"`
	UUID       string   `json:"uuid,omitempty"`
	Modalias   string   `json:"modalias,omitempty"`
	BusPath    string   `json:"busPath,omitempty"`
	Transport  string   `json:"transport,omitempty"`
	Symlinks   []string `json:"symlinks,omitempty"`
	Rotational bool     `json:"rotational,omitempty"`
	ReadOnly   bool     `json:"readOnly,omitempty"`
	CDROM      bool     `json:"cdrom,omitempty"`
	// System marks the disk that Talos is installed on.
	System bool `json:"system,omitempty"`
	// Data marks one that has been seen beside the system disk. It outlasts that installation.
	Data bool `json:"data,omitempty"`
	// Contents is empty for a blank disk. Unread means that Talos has not probed the disk, or has
	// failed to; Contents is then what was last seen.
	Contents []Content `json:"contents,omitempty"`
	Unread   bool      `json:"unread,omitempty"`
	// Own marks one on which Roost or one of its clusters wrote all that is there.
	Own bool `json:"own,omitempty"`
}

// Is reports whether two readings are of one disk. It ignores the path, which can change with each boot.
func (d Disk) Is(other Disk) bool {
	movedUnnamed := d.Nameless() && d.BusPath != other.BusPath
	return d.Serial == other.Serial && d.WWID == other.WWID && d.Size == other.Size && !movedUnnamed
}

// Type returns cd, nvme, sd, hdd or ssd.
func (d Disk) Type() string {
	switch {
	case d.CDROM:
		return "cd"
	case d.Transport == "nvme":
		return "nvme"
	case d.Transport == "mmc":
		return "sd"
	case d.Rotational:
		return "hdd"
	default:
		return "ssd"
	}
}

// NetworkLink is one physical network interface.
type NetworkLink struct {
	Name        string `json:"name"`
	MAC         string `json:"mac"`
	Mbps        uint32 `json:"mbps,omitempty"`
	Up          bool   `json:"up,omitempty"`
	Description string `json:"description,omitempty"`
}

// Platform is where a machine runs.
type Platform struct {
	Name         string `json:"name"`
	Hostname     string `json:"hostname,omitempty"`
	Region       string `json:"region,omitempty"`
	Zone         string `json:"zone,omitempty"`
	InstanceType string `json:"instanceType,omitempty"`
	InstanceID   string `json:"instanceID,omitempty"`
	ProviderID   string `json:"providerID,omitempty"`
	Spot         bool   `json:"spot,omitempty"`
}

// Security is how a machine booted.
type Security struct {
	SecureBoot bool `json:"secureBoot,omitempty"`
	UKI        bool `json:"uki,omitempty"`
	// SignedPCRs means that the image has a signed PCR policy, which a tpm key needs.
	SignedPCRs bool `json:"signedPCRs,omitempty"`
	// FIPS is empty, "enabled" or "strict".
	FIPS string `json:"fips,omitempty"`
}

// Schematic is the image factory recipe of an image. It is zero for an image made elsewhere.
type Schematic struct {
	ID string `json:"id"`
	// YAML holds secrets. Older images do not report it.
	YAML string `json:"yaml,omitempty"`
}

// SystemDisk returns the disk that Talos is installed on.
func (h *Hardware) SystemDisk() (Disk, bool) {
	if h != nil {
		if i := slices.IndexFunc(h.Disks, func(d Disk) bool { return d.System }); i >= 0 {
			return h.Disks[i], true
		}
	}
	return Disk{}, false
}

// Installed reports whether Talos is on one of the disks.
func (h *Hardware) Installed() bool {
	_, ok := h.SystemDisk()
	return ok
}

// StateKey is the key that features.diskEncryption gives a machine's STATE, which holds the
// cluster's keys. It is empty in a cluster without that feature.
type StateKey string

// The keys, the best first.
const (
	// StateKeyKMS is sealed by Roost.
	StateKeyKMS StateKey = "kms"
	// StateKeyTPM is sealed by the machine's TPM.
	StateKeyTPM StateKey = "tpm"
	// StateKeyUUID follows from the machine's UUID. Only a cluster with UUIDKeys gets it.
	StateKeyUUID StateKey = "nodeID"
	// StateKeyNone leaves STATE to the cluster's patches.
	StateKeyNone StateKey = "none"
)

// TPM is what a machine's kernel log last said of a TPM 2.0. It is empty if that is not known.
type TPM string

// What the log can say.
const (
	TPMPresent TPM = "present"
	TPMAbsent  TPM = "absent"
)

// WhyNoTPMKey says why a machine is not known to be able to seal a key with its TPM, or is empty.
// certain means that it cannot. Only under Secure Boot does Roost install a signed image, whose
// PCR policy the key needs at every boot. h may be nil.
func (h *Hardware) WhyNoTPMKey(tpm TPM) (why string, certain bool) {
	switch {
	case h == nil:
		return "it has not been read yet", false
	case !h.Security.SecureBoot:
		return "it does not boot with Secure Boot", !h.Security.SignedPCRs || !h.Installed()
	case tpm == TPMAbsent:
		return "it has no TPM 2.0", true
	case !h.Security.SignedPCRs || h.Schematic.ID == "":
		return "it did not boot an image with the image factory's signed PCR policy", false
	case tpm != TPMPresent:
		return "its kernel log has not told Roost of one, which it does at each boot", false
	default:
		return "", false
	}
}

// BestStateKey returns the best key that a machine's STATE can have. Talos reads no config document
// before STATE is open, so a machine that needs one to reach Roost could never fetch that key.
func (m *Machine) BestStateKey(hardware *Hardware) StateKey {
	if m.Origin.TrustRoot == "" && m.Origin.Documents == "" {
		return StateKeyKMS
	}
	if why, _ := hardware.WhyNoTPMKey(m.TPM); why == "" {
		return StateKeyTPM
	}
	return StateKeyNone
}
