package config

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

// provisions reports whether a volume says anything of its disk or size.
func provisions(volume setting) bool {
	p := volume.at("provisioning")
	return p.at("grow").present() || count(setting.set, p.at("diskSelector.match"), p.at("minSize"), p.at("maxSize")) > 0
}

// encrypts reports whether Talos takes a volume to ask for encryption.
func encrypts(volume setting) bool {
	return volume.at("encryption.provider").set() || volume.at("encryption.keys").set()
}

func validateSystemVolume(volume setting) {
	validateSizes(volume.at("provisioning"))
	validateEncryption(volume)

	const fix = "remove it"
	mount := volume.at("mount")
	mounts := volume.draft.atLeast(14) && len(mount.keys()) > 0
	switch volume.id.name {
	case "STATE":
		volume.at("provisioning").refuseIf(provisions(volume), "cannot be set, as the installer makes that partition", fix)
		mount.refuseIf(mounts, "cannot be set for that volume", fix)
		for _, key := range volume.at("encryption.keys").items() {
			key.at("lockToState").refuseIf(key.at("lockToState").isTrue(), "would lock STATE with what is inside it", fix)
		}
	case "IMAGECACHE":
		mount.refuseIf(mounts, "cannot be set for that volume", fix)
		volume.at("filesystem").refuseIf(volume.at("filesystem.xfs").present(), "cannot be set for that volume", fix)
	case "ETCD", "CRI", "KUBELET", "LOG":
		mount.refuseIf(mounts && !provisions(volume), "needs a partition of its own", "add provisioning, or remove it")
	}
}

func validateUserVolume(volume setting) {
	filesystem := volume.at("filesystem")
	format, quota, xfs := filesystem.at("type"), filesystem.at("projectQuotaSupport"), filesystem.at("xfs")
	switch sort := volume.at("volumeType"); {
	case !sort.readable():
	case sort.is("directory"):
		const fault, fix = "does not apply to a directory", "remove it, or use volumeType: partition"
		volume.at("provisioning").refuseIf(provisions(volume), fault, fix)
		volume.at("encryption").refuseIf(encrypts(volume), fault, fix)
		volume.at("mount").refuseIf(len(volume.at("mount").keys()) > 0, fault, fix)
		filesystem.refuseIf(!format.is("", "none") || quota.present() || xfs.present(), fault, fix)
		return
	case sort.is("disk"):
		p := volume.at("provisioning")
		p.at("diskSelector.match").require()
		sized := p.at("grow").present() || p.at("minSize").set() || p.at("maxSize").set()
		p.refuseIf(sized, "sets a size, and volumeType: disk takes the whole disk", "remove minSize, maxSize and grow, or use volumeType: partition")
		validateEncryption(volume)
	default:
		validatePartition(volume)
	}
	if format.is("ext4", "btrfs") {
		quota.refuseIf(quota.isTrue(), "needs xfs", "remove it, or use type: xfs")
		xfs.refuseIf(xfs.present(), "needs xfs", "remove it, or use type: xfs")
	}
}

// validatePartition judges a volume for which Talos makes a new partition.
func validatePartition(volume setting) {
	p := volume.at("provisioning")
	hasDisk, hasSize := p.at("diskSelector.match").set(), p.at("minSize").set() || p.at("maxSize").set()
	switch {
	case !hasDisk && !hasSize:
		volume.refuse("has no disk and no size", "add provisioning with diskSelector.match, and with minSize or maxSize")
	case !hasDisk:
		volume.refuse("has no disk", "add provisioning.diskSelector.match, such as '!system_disk'")
	case !hasSize:
		volume.refuse("has no size", "add provisioning.minSize or provisioning.maxSize")
	}
	validateSizes(p)
	validateEncryption(volume)
}

func validateSizes(provisioning setting) {
	least, leastErr := humanize.ParseBytes(provisioning.at("minSize").text())
	most, mostErr := humanize.ParseBytes(provisioning.at("maxSize").text())
	provisioning.at("minSize").refuseIf(leastErr == nil && mostErr == nil && least > most, "is above maxSize", "lower it, or raise maxSize")
}

func validateEncryption(volume setting) {
	if !encrypts(volume) {
		return
	}
	provider := volume.at("encryption.provider")
	provider.refuseIf(!provider.present(), "is missing", "add provider: luks2")
	validateEncryptionKeys(volume.at("encryption"))
}

func validateEncryptionKeys(encryption setting) {
	keys := encryption.at("keys").items()
	encryption.refuseIf(len(keys) == 0, "has no keys", "add keys, each with a slot")
	slot := func(key setting) string { return fmt.Sprint(key.at("slot").number()) }
	repeats(keys, slot, func(key, _ setting) {
		key.draft.refuse(key.origin, "two encryption keys are in slot "+slot(key), "give each key its own slot; the keys of all patches are appended")
	})
	for _, key := range keys {
		sources := []setting{key.at("static"), key.at("nodeID"), key.at("kms"), key.at("tpm")}
		key.refuseIf(!slices.ContainsFunc(sources, setting.present), "has a key with no source", "add nodeID: {}, tpm: {}, static or kms")
	}
}

func validateLogicalVolume(volume setting) {
	layout, mirrors, stripes := volume.at("type"), volume.at("mirrors"), volume.at("stripes")
	mirrors.refuseIf(mirrors.present() && !layout.is("raid1", "raid10"), "is only for raid1 and raid10", "set type, or remove it")
	stripes.refuseIf(stripes.present() && !layout.is("raid0", "raid10"), "is only for raid0 and raid10", "set type, or remove it")
	limit := volume.at("provisioning.maxSize")
	limit.refuseIf(limit.set() && limit.text()[0] == '-', "cannot be negative", "write the size that the volume may reach")
	validateSizes(volume.at("provisioning"))
}
