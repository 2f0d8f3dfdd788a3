package render

import (
	"cmp"
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Running returns the facts of the config that a machine was seen to run, or nil.
func (c *Cache) Running(reading fleet.Reading) *config.Facts {
	if len(reading.Config) == 0 {
		return nil
	}
	facts, _ := c.facts.get(reading.ConfigHash, func() (*config.Facts, int, error) {
		alike, _ := likeness(reading.Config)
		facts, err := c.facts.get("alike "+alike, func() (*config.Facts, int, error) {
			facts, err := config.ReadFacts(reading.Config)
			return facts, 0, err
		})
		return facts, 0, err
	})
	return facts // one that cannot be read excuses nothing
}

// Machine describes a machine to the rules that judge a config for it. It must have been read
// once. installed is false for one that is yet to get its first config, or will be reset first.
func (c *Cache) Machine(seen *fleet.Observation, node *fleet.NodeIntent, installed bool) config.Machine {
	hardware := seen.Hardware
	volumes := hardware.Volumes
	if !installed && !seen.InMaintenance() {
		volumes = slices.DeleteFunc(slices.Clone(volumes), config.Volume.WipedByReset)
	}
	// A key may be tied to the UUID.
	anyEncrypted := slices.ContainsFunc(volumes, func(v config.Volume) bool { return v.Encrypted })
	if !hardware.Installed() {
		volumes = nil // the installer may wipe the disk that they are on
	}
	var keys config.KeySupport
	whyNoTPM, certain := hardware.WhyNoTPMKey(node.TPM)
	if certain {
		keys.NoTPM = whyNoTPM
	}
	if node.StateKey == fleet.StateKeyNone && !installed {
		keys.NoStateKey = cmp.Or(whyNoTPM, "it had none when its install began; take it out of its set and put it back")
	}
	return config.Machine{
		Talos: hardware.Talos, UUID: hardware.UUID, CanChangeUUID: !installed && !anyEncrypted, Volumes: volumes, Keys: keys,
		Addresses: hardware.Addresses, MayGainAddresses: slices.ContainsFunc(node.KernelArgs, config.ConfiguresNetwork),
		InCloud: cmp.Or(hardware.Platform.Name, "metal") != "metal",
		Running: func() *config.Facts { return c.Running(seen.Reading) },
	}
}
