package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

func (d *draft) validateInstall() {
	selector := d.get("machine.install.diskSelector")
	switch {
	case selector == nil && d.get("machine.install.disk").blank():
		d.refuse(origin{}, "the config names no install disk", "set install.disk on the template's Machine, or machine.install.disk in a patch")
	case !selector.at("name").blank():
		d.refuse(selector.at("name").origin, "Talos does not select a disk by name", "use machine.install.disk, or select by serial, wwid or model")
	case selector != nil && *readDiskSelector(selector) == DiskSelector{}:
		d.refuse(selector.origin, "an empty machine.install.diskSelector would install to any disk", "select by serial, wwid, model, size or type")
	}
}

func (d *draft) validateHost() {
	if persist := d.get("persist"); persist != nil && !persist.isTrue() {
		d.refuse(persist.origin, "Talos does not allow persist: false", "remove it")
	}
	d.validateHostname()
	if dns := d.setting("machine.features.hostDNS"); d.atLeast(13) && !dns.at("enabled").isTrue() {
		dns.refuseIf(dns.at("forwardKubeDNSToHost").isTrue(), "is off, and yet forwardKubeDNSToHost is on", "set forwardKubeDNSToHost: false too")
	}
	for _, destination := range d.setting("machine.logging.destinations").items() {
		if !destination.at("endpoint").set() || !destination.at("format").set() {
			d.refuse(destination.origin, "a log destination needs a tcp:// or udp:// endpoint and a format", "set endpoint, and format: json_lines")
		}
	}
	for _, volume := range []string{"state", "ephemeral"} {
		if encryption := d.setting("machine.systemDiskEncryption").key(volume); encryption.present() {
			validateEncryptionKeys(encryption)
		}
	}
	for _, disk := range d.setting("machine.disks").items() {
		partitions := disk.at("partitions").items()
		for i, partition := range partitions {
			size, _ := humanize.ParseBytes(partition.at("size").text())
			partition.refuseIf(size == 0 && i < len(partitions)-1, "has one with no size before the last", "give it a size: only the last can take the rest of the disk")
		}
	}
	for _, file := range d.setting("machine.files").items() {
		warnOfDecimalMode(file.at("permissions"))
	}
	validateRuntimeSpec(d.setting("machine.baseRuntimeSpecOverrides"))
}

func (d *draft) validateHostname() {
	if name := d.hostname(); !name.blank() {
		if host, _, _ := strings.Cut(name.text, "."); host == "" || len(host) > 63 || len(name.text) > 253 {
			d.refuse(name.origin, "the host name is empty or too long", "use 1 to 63 characters before the first dot, and 253 in all")
		}
		return
	}
	talos := d.in.Talos
	backported := talos.Minor == 12 && reaches(talos, parseSince("12.9"))
	takesOffAlone := reaches(talos, parseSince("13.3")) || backported
	for _, document := range d.documentsOf("HostnameConfig") {
		auto := document.at("auto")
		validlyOff := auto.is("off") && takesOffAlone
		if complete := auto.is("stable") || validlyOff; !complete {
			d.refuse(document.origin, "HostnameConfig has neither a hostname nor auto: stable",
				"set one of them, or remove the document with $patch: delete")
		}
	}
}

// warnOfDecimalMode notices 644 written for 0o644.
func warnOfDecimalMode(mode setting) {
	if n, _ := strconv.ParseInt(mode.text(), 0, 64); n >= 600 && n <= 777 {
		mode.draft.warn(mode.origin, mode.String()+" looks like an octal mode that was read as decimal", "write it as 0o644, not 644")
	}
}

func validateKernelLog(log setting) {
	address := log.at("url")
	address.refusePath()
	address.refuseIf(address.set() && address.readable() && address.url().Port() == "", "has no port", "write it as tcp://192.0.2.10:5044")
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func validateEnvironment(environment setting) {
	variables := environment.at("variables")
	for _, name := range variables.keys() {
		variables.key(name).refuseIf(!variableName.MatchString(name), "is not the name of a variable", "use letters, digits and _, and start with no digit")
	}
}

func validateExtensionService(service setting) {
	service.refuseIf(!service.at("configFiles").set() && !service.at("environment").set(), "sets nothing", "add configFiles or environment")
}

func validateKernelParameters(document setting) {
	params := document.at("params")
	params.refuseIf(slices.Contains(params.keys(), ""), "has an empty name", "name the parameter or remove it")
}
