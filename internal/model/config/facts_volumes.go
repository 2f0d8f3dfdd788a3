package config

import (
	"slices"
	"strings"
)

// The volumes that a reset wipes.
const (
	volumeState     = "STATE"
	volumeEphemeral = "EPHEMERAL"
)

// volumePrefixes turn the name in a document into the ID of its volume, which is also the label
// of its partition.
var volumePrefixes = map[string]string{"VolumeConfig": "", "UserVolumeConfig": "u-", "RawVolumeConfig": "r-", "SwapVolumeConfig": "s-"}

// systemVolumes are those that a VolumeConfig can encrypt.
var systemVolumes = []string{volumeState, volumeEphemeral, "IMAGECACHE", "ETCD", "CRI", "KUBELET", "LOG"}

// IsVolumeID reports whether a config could ask for a volume with this ID to be encrypted.
func IsVolumeID(id string) bool {
	for _, prefix := range volumePrefixes {
		if prefix != "" && strings.HasPrefix(id, prefix) {
			return true
		}
	}
	return slices.Contains(systemVolumes, id)
}

// Volume is a volume as it is on a machine's disk, whatever the machine's config says by now.
type Volume struct {
	ID        string `json:"id"`
	Encrypted bool   `json:"encrypted,omitempty"`
	// Keys has a digest of each key that it was last opened with. Talos brings the key slots in line
	// with the config only then. It is empty if Roost has never seen the volume open.
	Keys []string `json:"keys,omitempty"`
	// NextKeys are those of the config that STATE's machine last booted with. Before Talos 1.11 the
	// next boot opens it with these, since only a boot copies them to META.
	NextKeys []string `json:"nextKeys,omitempty"`
	// Kinds are those of the keys that it is open with. Talos 1.9 does not tell.
	Kinds []KeyKind `json:"kinds,omitempty"`
	// Open means that it is encrypted and in use, and SyncFailed that Talos could not enrol every key.
	Open       bool `json:"open,omitempty"`
	SyncFailed bool `json:"syncFailed,omitempty"`
	// OpenedOn is the boot that has it open.
	OpenedOn string `json:"openedOn,omitempty"`
}

// WipedByReset reports whether the volume is empty again once its machine has been reset.
func (v Volume) WipedByReset() bool { return v.ID == volumeState || v.ID == volumeEphemeral }

// declaredVolume is a volume as a config wants it.
type declaredVolume struct {
	id        string
	encrypted bool
	keys      []Key
	origin    origin
}

// volumes reads both spellings. Talos refuses a config that has both for one volume.
func (ds documents) volumes(main *value) []declaredVolume {
	all := []declaredVolume{{id: volumeState}, {id: volumeEphemeral}}
	for i, volume := range all {
		if section := main.at("machine", "systemDiskEncryption", strings.ToLower(volume.id)); section.present() {
			all[i].encryptWith(section)
		}
	}
	for _, body := range ds {
		id := identify(body)
		prefix, isVolume := volumePrefixes[id.kind]
		if !isVolume {
			continue
		}
		i := slices.IndexFunc(all[:2], func(v declaredVolume) bool { return v.id == prefix+id.name })
		if i < 0 {
			i, all = len(all), append(all, declaredVolume{id: prefix + id.name, origin: body.origin})
		}
		// Unlike the older spelling, a document has no default provider.
		if provider := body.at("encryption", "provider"); provider.plain() == "luks2" {
			all[i].encryptWith(body.at("encryption"))
		}
	}
	return all
}

func (v *declaredVolume) encryptWith(section *value) {
	v.encrypted, v.origin = true, section.origin
	for _, key := range section.at("keys").elements() {
		v.keys = append(v.keys, readKey(v.id, key))
	}
}

func (f *Facts) volume(id string) (declaredVolume, bool) {
	i := slices.IndexFunc(f.volumes, func(v declaredVolume) bool { return v.id == id })
	if i < 0 {
		return declaredVolume{}, false
	}
	return f.volumes[i], true
}

// KeysOf returns what Volume.Keys is once a volume has been opened with this config. If the kinds
// of key that opened it are known, a key of another kind has come since.
func (f *Facts) KeysOf(id string, kinds ...KeyKind) []string {
	volume, _ := f.volume(id)
	var digests []string
	for _, key := range volume.keys {
		if len(kinds) == 0 || slices.Contains(kinds, key.Kind) {
			digests = append(digests, key.digest)
		}
	}
	return digests
}

// EncryptedBy returns the patch that encrypts a volume, or "".
func (f *Facts) EncryptedBy(id string) string {
	if volume, _ := f.volume(id); volume.encrypted {
		return volume.origin.file
	}
	return ""
}

// encryptionFaults finds the volumes that Talos would not open at its next boot, or not protect.
func (f *Facts) encryptionFaults(m Machine) (faults []Fault) {
	for _, actual := range m.Volumes {
		wanted, declared := f.volume(actual.ID)
		if !declared {
			continue // Talos leaves it alone
		}
		afresh := "use this only for machines that are yet to be installed, such as a new set"
		if !actual.WipedByReset() {
			afresh = "remove the volume from the config and wipe it with `talosctl wipe disk` first"
		}
		refuse := func(message, fix string) {
			faults = append(faults, wanted.origin.fault(Cause{RuleEncryption, actual.ID}, message, fix))
		}
		opens := slices.ContainsFunc(wanted.keys, func(key Key) bool { return slices.Contains(actual.Keys, key.digest) })
		switch {
		case wanted.encrypted && !actual.Encrypted:
			refuse(actual.ID+" is not encrypted, and that cannot change: Talos encrypts only an empty partition, and would fail to mount this one at its next boot",
				"leave it unencrypted, or "+afresh)
		case !wanted.encrypted && actual.Encrypted:
			refuse(actual.ID+" is encrypted, and that cannot change: with no encryption in its config, Talos would fail to mount it at its next boot",
				"keep its encryption, or "+afresh)
		case wanted.encrypted && len(actual.Keys) > 0 && !opens:
			refuse("none of these keys is one that "+actual.ID+" was last opened with, so nothing would open it at the next boot",
				"keep an old key in its slot and add the new one in another, reboot the machines so that Talos enrols it (twice for STATE before Talos 1.11), and only then remove the old one")
		}
	}
	return append(faults, f.keyFaults(m.Keys)...)
}

// TooUniformForNodeID reports whether Talos refuses to derive a disk key from a UUID, as it does
// when one character fills more than half of it.
func TooUniformForNodeID(uuid string) bool {
	return strings.ContainsFunc(uuid, func(c rune) bool { return strings.Count(uuid, string(c)) > len(uuid)/2 })
}

// NeedsOtherUUID reports whether the config has a key that Talos would refuse to make on a machine with this UUID.
func (f *Facts) NeedsOtherUUID(uuid string) bool {
	_, found := f.nodeIDKey()
	return found && TooUniformForNodeID(uuid)
}

func (f *Facts) nodeIDKey() (Key, bool) {
	for _, volume := range f.volumes {
		if i := slices.IndexFunc(volume.keys, func(key Key) bool { return key.Kind == KeyNodeID }); i >= 0 {
			return volume.keys[i], true
		}
	}
	return Key{}, false
}

func (f *Facts) nodeIDFaults(m Machine) []Fault {
	if m.CanChangeUUID || !f.NeedsOtherUUID(m.UUID) {
		return nil
	}
	key, _ := f.nodeIDKey()
	return []Fault{key.origin.fault(Cause{Rule: RuleNodeID},
		"Talos makes no nodeID key from its UUID, which is mostly one character; Roost gives such a machine another UUID only as it installs it, and only if none of its volumes is encrypted",
		"use a tpm, kms or static key, or wipe its encrypted volumes and install it again")}
}
