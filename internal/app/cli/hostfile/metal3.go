package hostfile

import "strings"

func (r *reader) readMetal3(o *object) {
	o.used = true
	e := entry{Name: o.name, Labels: o.labels(), BootMAC: o.text("spec.bootMACAddress"), Arch: o.text("spec.architecture"), InstallDisk: r.diskHints(o)}
	if e.BMC.Address = o.text("spec.bmc.address"); e.BMC.Address != "" {
		e.BMC.Insecure, _ = o.flag("spec.bmc.disableCertificateVerification")
		r.credentials(r.find(o, "spec.bmc.credentialsName", "Secret", o.namespace, o.text("spec.bmc.credentialsName")), &e.BMC)
		if mode := o.peek("spec.bootMode"); mode != nil && mode.Value != "UEFISecureBoot" {
			e.BMC.LegacyBoot = o.text("spec.bootMode") == "legacy"
		}
	}
	// Its other mode wipes every disk, which Roost does only where it is told to.
	if mode := o.peek("spec.automatedCleaningMode"); mode != nil && mode.Value == "disabled" {
		e.WipeOnRelease, o.read = "none", append(o.read, "spec.automatedCleaningMode")
	}
	r.pauseAtFirst(o, &e, "Metal3", metal3Signs(o))
	r.addEntry(o.file, o.root.Line, e)
}

// diskHints returns the hints that a selector can hold. As Roost installs only where exactly one
// disk matches, a hint that is left out cannot lead it to a disk that the others exclude.
func (r *reader) diskHints(o *object) string {
	const hints = "spec.rootDeviceHints."
	var terms []string
	plain := func(key string) string {
		if node := o.peek(hints + key); node == nil || strings.ContainsAny(node.Value, "=!<>(),*") {
			return ""
		}
		return strings.TrimSpace(o.text(hints + key))
	}
	if serial := plain("serialNumber"); serial != "" {
		terms = append(terms, "serial="+serial)
	}
	wwn := plain("wwnWithExtension")
	if wwn == "" {
		wwn = plain("wwn")
	}
	if wwn != "" {
		terms = append(terms, "wwid="+strings.Replace(strings.ToLower(wwn), "0x", "naa.", 1))
	}
	if model := plain("model"); model != "" {
		terms = append(terms, "model="+model)
		r.warn(o.file, o.line(hints+"model"), "a disk's model must match in full, where Metal3 takes a part of it", "")
	}
	if size := plain("minSizeGigabytes"); size != "" && size != "0" {
		terms = append(terms, "size>="+size+"GiB")
	}
	if rotational, given := o.flag(hints + "rotational"); rotational {
		terms = append(terms, "type=hdd")
	} else if given {
		terms = append(terms, "type!=hdd")
	}
	return strings.Join(terms, ",")
}
