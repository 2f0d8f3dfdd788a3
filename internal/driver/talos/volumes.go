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
