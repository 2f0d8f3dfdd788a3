package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// addressing is how a config gives a machine its addresses.
type addressing struct {
	static []linkAddress
	// links are those that it configures, and sources whatever else may bring an address: DHCP
	// clients, KubeSpan, and extension services such as a VPN. Both are only compared between configs.
	links, sources []string
	// virtual addresses move between machines.
	virtual []netip.Addr
}

type linkAddress struct {
	address netip.Addr
	// local means that no other machine is on the link, so that each may have the same address.
	local  bool
	origin origin
}

func (ds documents) addressing(main *value) addressing {
	var a addressing
	devices := main.at("machine", "network", "interfaces").elements()
	for _, device := range devices {
		if device.at("ignore").isTrue() {
			continue
		}
		name := device.at("interface").plain()
		if selector := device.at("deviceSelector"); selector.present() {
			name = string(documents{selector}.encode())
		}
		hasPorts := !device.at("bridge", "interfaces").blank() ||
			slices.ContainsFunc(devices, func(other *value) bool { return other.at("bridgePort", "master").plain() == name })
		emptyBridge := device.at("bridge").present() && !hasPorts
		local := name == "lo" || device.at("dummy").isTrue() || emptyBridge
		a.addDevice(name, device, local)
		for _, vlan := range device.at("vlans").elements() {
			a.addDevice(name+"."+vlan.at("vlanId").str(), vlan, local)
		}
	}
	for _, body := range ds {
		switch id := identify(body); id.kind {
		case "LinkConfig", "BondConfig", "VLANConfig", "WireguardConfig":
			a.addLink(body, id.name == "lo")
		case "BridgeConfig":
			a.addLink(body, body.at("links").blank())
		case "DummyLinkConfig", "VRFConfig":
			a.addLink(body, true)
		case "VethConfig":
			a.addLink(body, true)
			a.addLink(body.at("peer"), true)
		case "DHCPv4Config", "DHCPv6Config", "ExtensionServiceConfig":
			a.sources = append(a.sources, id.String())
		case "Layer2VIPConfig", "HCloudVIPConfig":
			a.addVirtual(body.at("name"))
		}
	}
	if cmp.Or(ds.get("KubeSpanConfig", ""), main.at("machine", "network", "kubespan")).at("enabled").isTrue() {
		a.sources = append(a.sources, "KubeSpan")
	}
	for _, arg := range main.at("machine", "install", "extraKernelArgs").elements() {
		if ConfiguresNetwork(arg.plain()) {
			a.sources = append(a.sources, arg.plain())
		}
	}
	return a
}

// ConfiguresNetwork reports whether a kernel argument can give a machine an address.
func ConfiguresNetwork(arg string) bool {
	name, _, _ := strings.Cut(arg, "=")
	return name == "ip" || name == "vlan" || name == "bond"
}

// addDevice reads an item of machine.network.interfaces, or one of its VLANs.
func (a *addressing) addDevice(name string, device *value, local bool) {
	a.links = append(a.links, name)
	for _, address := range append([]*value{device.at("cidr")}, device.at("addresses").elements()...) {
		a.addStatic(address, local)
	}
	if device.at("dhcp").isTrue() {
		if v4 := device.at("dhcpOptions", "ipv4"); !v4.present() || v4.isTrue() {
			a.sources = append(a.sources, "DHCPv4Config/"+name)
		}
		if device.at("dhcpOptions", "ipv6").isTrue() {
			a.sources = append(a.sources, "DHCPv6Config/"+name)
		}
	}
	a.addVirtual(device.at("vip", "ip"))
}

// addLink reads a document such as LinkConfig.
func (a *addressing) addLink(link *value, local bool) {
	a.links = append(a.links, link.at("name").plain())
	for _, item := range link.at("addresses").elements() {
		a.addStatic(item.at("address"), local)
	}
}

func (a *addressing) addStatic(v *value, local bool) {
	if prefix, ok := parseSubnetOrAddress(v.plain()); ok && prefix.Addr().IsGlobalUnicast() {
		a.static = append(a.static, linkAddress{prefix.Addr(), local, v.origin})
	}
}

func (a *addressing) addVirtual(v *value) {
	if address, err := netip.ParseAddr(v.plain()); err == nil {
		a.virtual = append(a.virtual, address)
	}
}

func parseSubnetOrAddress(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

// identities returns each address once, however many of the machine's own links have it.
func (a addressing) identities() (all []identity) {
	seen := map[netip.Addr]bool{}
	for _, static := range a.static {
		if !static.local && !seen[static.address] {
			seen[static.address] = true
			all = append(all, identity{staticAddress, static.address.String(), static.origin})
		}
	}
	return all
}

// addressFilter is a list of subnets by which a service picks its address.
type addressFilter struct {
	key, service string
	terms        []subnetTerm
	// public means that the service may also take a cloud's public address.
	public bool
	origin origin
}

type subnetTerm struct {
	subnet  netip.Prefix
	negated bool
}

func (ds documents) addressFilters(main *value) (filters []addressFilter) {
	// Talos never takes an address of a pod or a service.
	var reserved []subnetTerm
	network := cmp.Or(ds.get("KubeNetworkConfig", ""), main.at("cluster", "network"))
	for _, item := range slices.Concat(network.at("podSubnets").elements(), network.at("serviceSubnets").elements()) {
		if subnet, ok := parseSubnetOrAddress(item.plain()); ok {
			reserved = append(reserved, subnetTerm{subnet, true})
		}
	}
	add := func(filter addressFilter, subnets *value) {
		if subnets.blank() {
			return
		}
		items := subnets.elements()
		if subnets.form != formList {
			items = []*value{subnets}
		}
		for _, item := range items {
			text, negated := strings.CutPrefix(item.plain(), "!")
			subnet, ok := parseSubnetOrAddress(text)
			if !ok {
				return // validation refuses it
			}
			filter.terms = append(filter.terms, subnetTerm{subnet, negated})
		}
		filter.terms, filter.origin = append(filter.terms, reserved...), subnets.origin
		filters = append(filters, filter)
	}
	if ds.kubeletArg(main, "node-ip") == nil {
		kubelet := cmp.Or(ds.get("KubeNodeConfig", ""), main.at("machine", "kubelet"))
		add(addressFilter{key: "nodeIP.validSubnets", service: "the kubelet"}, kubelet.at("nodeIP", "validSubnets"))
	}
	if etcd := main.at("cluster", "etcd"); isControlPlane(main) {
		// Without listenSubnets, etcd also listens on what it advertises, which must then be on a link.
		listen, advertised := etcd.at("listenSubnets"), etcd.at("advertisedSubnets")
		add(addressFilter{key: "cluster.etcd.listenSubnets", service: "etcd"}, listen)
		add(addressFilter{key: "cluster.etcd.advertisedSubnets", service: "etcd", public: !listen.blank()}, advertised)
		add(addressFilter{key: "cluster.etcd.subnet", service: "etcd", public: true}, when(advertised.blank(), etcd.at("subnet")))
	}
	return filters
}

// admits applies the terms in order, as Talos does: one with ! takes back what earlier ones matched.
func (f addressFilter) admits(address netip.Addr) bool {
	for _, term := range slices.Backward(f.terms) {
		if term.subnet.Contains(address) {
			return !term.negated
		}
	}
	return false
}

// openSubnets returns the subnets that no later term takes back as a whole.
func (f addressFilter) openSubnets() (open []netip.Prefix) {
	for i, term := range f.terms {
		takesBack := func(later subnetTerm) bool {
			return later.negated && later.subnet.Bits() <= term.subnet.Bits() && later.subnet.Contains(term.subnet.Addr())
		}
		if !term.negated && !slices.ContainsFunc(f.terms[i+1:], takesBack) {
			open = append(open, term.subnet)
		}
	}
	return open
}

// subnetFaults finds the services that would have no address. Talos keeps such a service running as
// it is, and does not start it after the next boot.
func (f *Facts) subnetFaults(m Machine) (faults []Fault) {
	for _, filter := range f.filters {
		cause, open := Cause{RuleSubnets, fmt.Sprint(filter.key, filter.terms)}, filter.openSubnets()
		outcome := ", so " + filter.service + " would not start after the next boot"
		if len(open) == 0 {
			faults = append(faults, filter.origin.fault(cause, filter.key+" can match no address"+outcome,
				"list a subnet before those with !, such as 0.0.0.0/0; those of pods and services never count"))
			continue
		}
		mayHavePublic := filter.public && m.InCloud
		if len(m.Addresses) == 0 || m.MayGainAddresses || mayHavePublic {
			continue
		}
		var before addressing
		if m.Running != nil {
			before = cmp.Or(m.Running(), &Facts{}).addressing
		}
		wantsIPv6 := slices.ContainsFunc(open, func(subnet netip.Prefix) bool { return subnet.Addr().Is6() })
		if f.addressing.mayBringMore(before, wantsIPv6) || slices.ContainsFunc(f.addressing.foresee(m.Addresses, before), filter.admits) {
			continue
		}
		faults = append(faults, filter.origin.fault(cause,
			fmt.Sprintf("%s matches none of the addresses that it would have (now %s)%s", filter.key, listAddresses(m.Addresses), outcome),
			"add the machine's subnet, or give it an address in one of these"))
	}
	return faults
}

// mayBringMore reports whether going from one config to this one could bring an address that
// cannot be foreseen.
func (a addressing) mayBringMore(before addressing, ipv6 bool) bool {
	anyMissing := func(some, from []string) bool {
		return slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(from, name) })
	}
	newSource := anyMissing(a.sources, before.sources)
	backToDefaultDHCP := anyMissing(before.links, a.links)
	newLinkMayHearRouter := ipv6 && anyMissing(a.links, before.links)
	return newSource || backToDefaultDHCP || newLinkMayHearRouter
}

// foresee returns the addresses that a machine would have with this config, given those that it
// has with another.
func (a addressing) foresee(present []netip.Prefix, before addressing) (addresses []netip.Addr) {
	for _, prefix := range present {
		wasStatic := slices.ContainsFunc(before.static, func(old linkAddress) bool { return old.address == prefix.Addr() })
		if !wasStatic && !slices.Contains(a.virtual, prefix.Addr()) {
			addresses = append(addresses, prefix.Addr())
		}
	}
	for _, static := range a.static {
		addresses = append(addresses, static.address)
	}
	return addresses
}

func listAddresses(prefixes []netip.Prefix) string {
	const most = 8
	var texts []string
	for _, prefix := range prefixes[:min(len(prefixes), most)] {
		texts = append(texts, prefix.Addr().String())
	}
	if len(prefixes) > most {
		texts = append(texts, "and more")
	}
	return strings.Join(texts, ", ")
}
