package hostfile

import (
	"cmp"
	"net"
	"strings"
)

func (r *reader) readTinkerbell(o *object) {
	o.used = true
	e := entry{Name: o.name, Labels: o.labels()}
	card := bootInterface(o)
	e.BootMAC, e.Arch = o.text(card+"dhcp.mac"), o.text(card+"dhcp.arch")
	r.pauseAtFirst(o, &e, "Tinkerbell", r.tinkerbellSigns(o, card))
	if name := o.text("spec.bmcRef.name"); name != "" {
		o.read = append(o.read, "spec.bmcRef")
		if machine := r.find(o, "spec.bmcRef", "Machine", o.namespace, name); machine != nil {
			e.BMC = r.readConnection(machine)
			uefi, given := o.flag(card + "dhcp.uefi")
			e.BMC.LegacyBoot = given && !uefi
		}
	}
	r.addEntry(o.file, o.root.Line, e)
}

// bootInterface returns the path of the first interface that may boot, or else of the first.
func bootInterface(o *object) string {
	for _, card := range children(o.peek("spec.interfaces")) {
		if path := "spec.interfaces." + card.key + "."; readNetboot(o, path) {
			return path
		}
	}
	return "spec.interfaces.0."
}

// readConnection picks one protocol, where Tinkerbell tries each in turn.
func (r *reader) readConnection(machine *object) (b bmcEntry) {
	const connection = "spec.connection."
	const options = connection + "providerOptions."
	host, port, first := machine.text(connection+"host"), machine.text(connection+"port"), machine.text(options+"preferredOrder.0")
	redfish, ipmi := machine.peek(options+"redfish") != nil, machine.peek(options+"ipmitool") != nil
	unsaid, suggestsIPMI := first == "" && !redfish, ipmi || port == "623"
	scheme := "redfish"
	if implied := unsaid && suggestsIPMI; implied || strings.EqualFold(first, "ipmitool") {
		scheme, port = "ipmi", cmp.Or(machine.text(options+"ipmitool.port"), port)
	} else if port = cmp.Or(machine.text(options+"redfish.port"), port); port == "623" {
		port = ""
	}
	if unsaid && !ipmi {
		r.warn(machine.file, machine.line("spec.connection"), "the BMC is taken to speak "+scheme+", where Tinkerbell tries every protocol", "if it does not, change its address with `roost edit host`")
	}
	if b.Address = host; !strings.Contains(host, "://") {
		if port != "" && port != "0" {
			host = net.JoinHostPort(host, port)
		}
		b.Address = scheme + "://" + host
	}
	b.Insecure, _ = machine.flag(connection + "insecureTLS")
	namespace := cmp.Or(machine.text(connection+"authSecretRef.namespace"), machine.namespace)
	r.credentials(r.find(machine, connection+"authSecretRef", "Secret", namespace, machine.text(connection+"authSecretRef.name")), &b)
	return b
}
