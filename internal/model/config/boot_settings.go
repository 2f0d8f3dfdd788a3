package config

import "slices"

var etcdImagePath = []string{"cluster", "etcd", "image"}

// BootSettings are the parts of a config that decide what a machine runs after an upgrade.
type BootSettings struct {
	// GRUBUsesImageArgs means that GRUB takes the installer's kernel arguments, and not ExtraKernelArgs.
	GRUBUsesImageArgs bool
	ExtraKernelArgs   []string
	// EtcdImage is empty for Talos's own etcd.
	EtcdImage string
}

// ReadBootSettings returns Talos's defaults for a config that is partial or cannot be read.
func ReadBootSettings(data []byte) BootSettings {
	ds, err := parseDocuments(data)
	if err != nil {
		return BootSettings{}
	}
	install := ds.main().at("machine", "install")
	settings := BootSettings{GRUBUsesImageArgs: install.at("grubUseUKICmdline").isTrue(), EtcdImage: ds.main().at(etcdImagePath...).str()}
	for _, arg := range install.at("extraKernelArgs").elements() {
		settings.ExtraKernelArgs = append(settings.ExtraKernelArgs, arg.str())
	}
	return settings
}

// PinnedEtcd returns the etcd image that these patches leave in a config, and the patch that sets
// it. Both are empty if none does.
func PinnedEtcd(patches []*Patch) (image, patchName string) {
	removesImage := func(d deletion) bool {
		return d.key == "" && hasPrefix(etcdImagePath, d.path...)
	}
	for _, patch := range patches {
		for _, document := range patch.documents {
			if document.id != (documentID{}) {
				continue
			}
			if slices.ContainsFunc(document.deletions, removesImage) {
				image, patchName = "", ""
			}
			if pinned := document.body.at(etcdImagePath...); !pinned.blank() {
				image, patchName = pinned.str(), patch.Name
			}
		}
	}
	return image, patchName
}
