package inventory

import (
	"cmp"
	"slices"
	"sync"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// noteKeys fills in the keys of freshly read volumes. Talos does not say what is in a volume's key
// slots, but it makes them match the config whenever it opens the volume. So they are those of
// the config at the first reading that finds it open on a boot. earlier may be nil.
func noteKeys(volumes []config.Volume, earlier *fleet.Hardware, boot string, active []byte) {
	facts := sync.OnceValue(func() *config.Facts {
		facts, _ := config.ReadFacts(active)
		return cmp.Or(facts, &config.Facts{}) // the keys stay unknown
	})
	for i := range volumes {
		volume := &volumes[i]
		before := encryptedVolume(earlier, volume.ID)
		switch {
		case !volume.Encrypted:
			continue
		case !volume.Open:
			volume.Keys, volume.NextKeys = before.Keys, before.NextKeys
			continue
		case before.OpenedOn == boot && len(before.Keys) > 0:
			volume.Keys, volume.NextKeys, volume.OpenedOn = before.Keys, before.NextKeys, boot
			continue
		}
		volume.Keys, volume.OpenedOn = facts().KeysOf(volume.ID, volume.Kinds...), boot
		if volume.ID == resources.IDVolumeState {
			volume.NextKeys = facts().KeysOf(volume.ID)
			if earlier != nil && !earlier.Talos.AtLeast(1, 11) && len(before.Keys) > 0 {
				volume.Keys = keysInMeta(before)
			}
		}
		if volume.SyncFailed && len(before.Keys) > 0 {
			volume.Keys = slices.DeleteFunc(slices.Clone(volume.Keys), func(key string) bool { return !slices.Contains(before.Keys, key) })
		}
	}
}

// keysInMeta returns the keys that STATE is opened with after a boot of a Talos before 1.11.
func keysInMeta(state config.Volume) []string {
	if len(state.NextKeys) > 0 {
		return state.NextKeys
	}
	return state.Keys
}

func encryptedVolume(hardware *fleet.Hardware, id string) config.Volume {
	if hardware != nil {
		if i := slices.IndexFunc(hardware.Volumes, func(v config.Volume) bool { return v.ID == id && v.Encrypted }); i >= 0 {
			return hardware.Volumes[i]
		}
	}
	return config.Volume{}
}
