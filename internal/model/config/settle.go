package config

import (
	"cmp"
	"slices"
)

// What Roost generates must give way where a patch says the same thing in other words. A plain
// merge would keep both, and the node would refuse the config or ignore the patch.

// settleDisk lets a patch choose the disk, and otherwise names Roost's choice by identity.
func (d *draft) settleDisk() {
	disk, selector := d.main().at("machine", "install", "disk"), d.main().at("machine", "install", "diskSelector")
	diskPatched := disk.patched() && !disk.blank()
	own := d.in.Install
	diskHasIdentity := own.DiskSerial != "" || own.DiskWWID != ""
	switch {
	case selector != nil && !diskPatched:
		d.set(nil, "machine", "install", "disk")
	case selector != nil:
		d.warn(disk.origin, "machine.install.disk is ignored, because a patch also sets machine.install.diskSelector",
			"keep one, or remove the selector here with $patch: delete")
	case !diskPatched && diskHasIdentity:
		d.set(mapping(fields{"serial": optionalText(own.DiskSerial), "wwid": optionalText(own.DiskWWID)}), "machine", "install", "diskSelector")
	case disk.blank() && own.Disk != "":
		d.set(text(own.Disk), "machine", "install", "disk") // a patch deleted it and named no other
	}
}

// settleKernelArgs makes a patch's install.extraKernelArgs take effect, and adds the join
// arguments wherever GRUB would otherwise boot without them.
func (d *draft) settleKernelArgs() {
	argsPath, switchPath := []string{"machine", "install", "extraKernelArgs"}, []string{"machine", "install", "grubUseUKICmdline"}
	args, fromImage := d.main().at(argsPath...), d.main().at(switchPath...)
	if fromImage.isTrue() {
		if args.blank() {
			return
		}
		if fromImage.patched() {
			d.refuse(args.origin, "machine.install.extraKernelArgs cannot be used with grubUseUKICmdline: true",
				"move the arguments to the template's kernelArgs, or set grubUseUKICmdline: false")
			return
		}
		d.set(boolean(false), switchPath...)
		d.warn(args.origin, "machine.install.extraKernelArgs turns grubUseUKICmdline off, and has no effect on machines that boot with systemd-boot",
			"use the template's kernelArgs, which works with every boot loader")
	}
	if len(d.in.Install.KernelArgs) > 0 {
		d.set(list(slices.Concat(textList(d.in.Install.KernelArgs...).items, args.elements())...), argsPath...)
	}
}

var (
	hostnamePath       = []string{"machine", "network", "hostname"}
	stableHostnamePath = []string{"machine", "features", "stableHostname"}
	hostnameID         = documentID{apiVersion, "HostnameConfig", ""}
)

// settleHostname leaves one of the two ways to name a machine, as Talos accepts only one.
// A fixed name beats an automatic one, and of two fixed names the later patch wins.
func (d *draft) settleHostname() {
	i := d.documents.index(hostnameID)
	if i < 0 {
		return
	}
	document, legacy := d.documents[i], d.main().at(hostnamePath...)
	name, auto := document.at("hostname"), document.at("auto")
	legacyWins := name.blank() || d.legacyHostnameIsLater()
	hasLegacyName := !legacy.blank() && legacyWins
	hasLegacyStable := !document.patched() && d.main().at(stableHostnamePath...).patched()
	if hasLegacyName || hasLegacyStable {
		d.documents = slices.Delete(d.documents, i, i+1)
		return
	}
	d.set(nil, hostnamePath...)
	d.set(nil, stableHostnamePath...)
	if !name.blank() && auto != nil {
		d.documents[i] = document.with(text("off"), "auto")
	}
}

func (d *draft) legacyHostnameIsLater() bool {
	for _, patch := range slices.Backward(d.in.Patches) {
		for _, document := range slices.Backward(patch.documents) {
			if document.id == hostnameID && !document.body.at("hostname").blank() {
				return false
			}
			if !document.body.at(hostnamePath...).blank() {
				return true
			}
		}
	}
	return false
}

func (d *draft) hostname() *value {
	return cmp.Or(d.documents.get("HostnameConfig", "").at("hostname"), d.main().at(hostnamePath...))
}

func (d *draft) kubeSpan() *value {
	return cmp.Or(d.documents.get("KubeSpanConfig", ""), d.main().at("machine", "network", "kubespan"))
}
