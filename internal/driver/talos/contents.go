package talos

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// formatStacked stands for a format that Talos does not know, on a disk that the kernel has made
// part of another device, such as a RAID array.
const formatStacked = "part of another device"

// diskContents is what Talos has found on the disks, by their ID.
type diskContents struct {
	probed map[string]bool
	// byPartition has the whole disk's own format at zero.
	byPartition map[string]map[uint64]fleet.Content
	count       int
	// overflowed has the disks with more on them than Roost keeps.
	overflowed map[string]bool
}

func (n *node) readContents(ctx context.Context) (*diskContents, error) {
	found := &diskContents{probed: map[string]bool{}, byPartition: map[string]map[uint64]fleet.Content{}, overflowed: map[string]bool{}}
	var volume resources.DiscoveredVolumeSpec
	var device resources.DeviceSpec
	err := errors.Join(
		n.list(ctx, resources.NamespaceRuntime, resources.TypeDiscoveredVolume, &volume, func(id string) {
			content := fleet.Content{Size: volume.Size, Format: Text(volume.Name), Label: Text(volume.Label), UUID: Text(volume.Uuid)}
			if volume.Parent != "" {
				content.Partition, content.PartitionLabel, content.PartitionUUID = volume.PartitionIndex, Text(volume.PartitionLabel), Text(volume.PartitionUuid)
				found.add(Text(volume.Parent), content)
				return
			}
			found.probed[Text(id)] = true
			if volume.Name != "" && volume.Name != resources.FormatGPT { // a table with no partitions holds nothing
				found.add(Text(id), content)
			}
		}),
		// Talos takes a disk with an MBR for blank. The kernel knows better.
		n.list(ctx, resources.NamespaceRuntime, resources.TypeDevice, &device, func(string) {
			if device.Parent != "" {
				found.add(Text(device.Parent), fleet.Content{Partition: uint64(device.PartitionNumber)})
			}
		}))
	return found, err
}

// add keeps the first that is said of each partition.
func (c *diskContents) add(disk string, content fleet.Content) {
	switch _, known := c.byPartition[disk][content.Partition]; {
	case known:
	case c.count >= maxItems:
		c.overflowed[disk] = true
	default:
		if c.byPartition[disk] == nil {
			c.byPartition[disk] = map[uint64]fleet.Content{}
		}
		c.byPartition[disk][content.Partition] = content
		c.count++
	}
}

// noteStacked records that another device is built on a disk.
func (c *diskContents) noteStacked(disk string) {
	if len(c.byPartition[disk]) == 0 {
		c.add(disk, fleet.Content{Format: formatStacked})
	}
}

func (c *diskContents) fill(id string, disk *fleet.Disk) {
	disk.Unread = !c.probed[id] || c.overflowed[id]
	disk.Contents = slices.SortedFunc(maps.Values(c.byPartition[id]), func(a, b fleet.Content) int { return cmp.Compare(a.Partition, b.Partition) })
}

// readVolumes reads which volumes are encrypted. The config cannot tell: Talos accepts one that
// disagrees with the disk, and a partition outlives the document that made it.
func (n *node) readVolumes(ctx context.Context, h *fleet.Hardware) error {
	found := map[string]config.Volume{}
	add := func(volume config.Volume) {
		if config.IsVolumeID(volume.ID) && len(found) < maxItems {
			found[volume.ID] = volume
		}
	}
	var partition resources.DiscoveredVolumeSpec
	var status resources.VolumeStatusSpec
	err := errors.Join(
		n.list(ctx, resources.NamespaceRuntime, resources.TypeDiscoveredVolume, &partition, func(string) {
			if partition.Name != "" {
				add(config.Volume{ID: Text(partition.PartitionLabel), Encrypted: partition.Name == resources.FormatLUKS})
			}
		}),
		// A volume that is in use may be a whole disk, or hold a format that Talos does not know.
		n.list(ctx, resources.NamespaceRuntime, resources.TypeVolumeStatus, &status, func(id string) {
			isDirectory := status.Location == ""
			if status.Phase == resources.VolumePhase_VOLUME_PHASE_READY && !isDirectory && !n.maintenance {
				encrypted := status.EncryptionProvider != resources.EncryptionProvider_ENCRYPTION_PROVIDER_NONE
				volume := config.Volume{ID: Text(id), Encrypted: encrypted, Open: encrypted, SyncFailed: len(status.EncryptionFailedSyncs) > 0}
				for _, kind := range status.ConfiguredEncryptionKeys {
					volume.Kinds = appendBounded(volume.Kinds, config.KeyKind(Text(kind)))
				}
				add(volume)
			}
		}))
	h.Volumes = slices.SortedFunc(maps.Values(found), func(a, b config.Volume) int { return cmp.Compare(a.ID, b.ID) })
	return err
}

// isVolumeStatus and isVolumePartition pass over Talos's directories, and the disks that pods attach.
func isVolumeStatus(r *cosi.Resource) bool { return config.IsVolumeID(r.GetMetadata().GetId()) }

func isVolumePartition(r *cosi.Resource) bool {
	var partition resources.DiscoveredVolumeSpec
	return proto.Unmarshal(r.GetSpec().GetProtoSpec(), &partition) == nil && config.IsVolumeID(partition.PartitionLabel)
}
