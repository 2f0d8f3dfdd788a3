package inventory

import (
	"slices"

	"github.com/roostmetal/roost/internal/fleet"
	"github.com/roostmetal/roost/internal/talos/config"
)

// noteKeys fills in the keys of freshly read volumes. Talos does not say what is in a volume's key
// slots, but it makes them match the config whenever it opens the volume. So they are those of
// the config at the first reading that finds it open on a boot. earlier may be nil.
func noteKeys(volumes []config.Volume, earlier *fleet.Hardware, boot string, active []byte) {
	var facts *config.Facts
	for i := range volumes {
		volume := &volumes[i]
		before := encryptedVolume(earlier, volume.ID)
		switch {
		case !volume.Encrypted:
			continue
		case !volume.Open:
			volume.Keys = before.Keys
			continue
		case before.OpenedOn == boot && len(before.Keys) > 0:
			volume.Keys, volume.OpenedOn = before.Keys, boot
			continue
		case facts == nil:
			var err error
			if facts, err = config.ReadFacts(active); err != nil {
				facts = &config.Facts{} // the keys stay unknown
			}
		}
		volume.Keys, volume.OpenedOn = facts.KeysOf(volume.ID), boot
		if volume.SyncFailed && len(before.Keys) > 0 {
			volume.Keys = slices.DeleteFunc(volume.Keys, func(key string) bool { return !slices.Contains(before.Keys, key) })
		}
	}
}

func encryptedVolume(hardware *fleet.Hardware, id string) config.Volume {
	if hardware != nil {
		if i := slices.IndexFunc(hardware.Volumes, func(v config.Volume) bool { return v.ID == id && v.Encrypted }); i >= 0 {
			return hardware.Volumes[i]
		}
	}
	return config.Volume{}
}
