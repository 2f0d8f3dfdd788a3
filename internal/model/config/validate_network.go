package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// validateLink judges the addresses and routes that every kind of link has.
func validateLink(link setting) {
	for _, address := range link.at("addresses").items() {
		address.at("address").refuseUnspecified("give the link an address of its own")
	}
	for _, route := range link.at("routes").items() {
		route.at("destination").refuseUnspecified("for a default route, leave destination out and set gateway")
		route.at("gateway").refuseUnspecified("name the router, or leave gateway out")
		route.at("source").refuseUnspecified("name an address of the machine, or leave source out")
	}
}

func (s setting) refuseUnspecified(fix string) {
	host, _, _ := strings.Cut(s.text(), "/")
	address, err := netip.ParseAddr(host)
	s.refuseIf(err == nil && address.IsUnspecified(), "cannot be 0.0.0.0 or ::", fix)
}

func validateVeth(pair setting) {
	validateLink(pair)
	validateLink(pair.at("peer"))
}

func validateLinkAlias(alias setting) {
	prefix, verb, numbered := strings.Cut(alias.id.name, "%")
	misplaced := prefix == "" || verb != "d"
	alias.at("name").refuseIf(alias.draft.atLeast(13) && numbered && misplaced, "has a % that is not a final %d", "write it as net%d")
}

func validateDHCP(dhcp setting) {
	duid, wanted := dhcp.at("duidRaw"), dhcp.at("clientIdentifier").is("duid")
	given := strings.Trim(duid.text(), ":") != ""
	duid.refuseIf(given && !wanted, "needs clientIdentifier: duid", "set that, or remove it")
	duid.refuseIf(wanted && !given, "is missing, and clientIdentifier is duid", "set it, or choose another identifier")
}

func validateFirewallRule(rule setting) {
	type span struct {
		setting
		first, last int64
	}
	var spans []span
	for _, ports := range rule.at("portSelector.ports").items() {
		first, last, _ := strings.Cut(ports.text(), "-")
		spans = append(spans, span{ports, magnitude(first), magnitude(cmp.Or(last, first))})
	}
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for i := 1; i < len(spans); i++ {
		spans[i].refuseIf(spans[i].first <= spans[i-1].last, "names a port twice", "make the ranges distinct")
	}
}

func validateResolver(resolver setting) {
	d := resolver.draft
	if !d.atLeast(14) {
		return
	}
	dns := resolver.at("hostDNS")
	for _, feature := range []setting{dns.at("forwardKubeDNSToHost"), dns.at("resolveMemberNames")} {
		feature.refuseIf(feature.isTrue() && !dns.at("enabled").isTrue(), "needs hostDNS.enabled", "add enabled: true")
	}
	cached := dns.at("enabled").isTrue() || d.get("machine.features.hostDNS.enabled").isTrue()
	for _, server := range resolver.at("nameservers").items() {
		server.at("address").require()
		protocol, name := server.at("protocol"), server.at("tlsServerName")
		encrypted := protocol.is("DoT", "DoH")
		name.refuseIf(encrypted && !name.set(), "is missing, and DoT and DoH need it", "set the name in the server's certificate")
		name.refuseIf(name.set() && !encrypted && protocol.readable(), "is only for DoT and DoH", "set protocol, or remove it")
		protocol.refuseIf(encrypted && !cached, "needs the host's DNS cache", "leave machine.features.hostDNS.enabled on")
	}
}

func validateTimeSync(time setting) {
	time.refuseIf(time.at("ntp").present() && time.at("ptp").present(), "has both ntp and ptp", "keep one")
	for _, server := range time.at("ntp.servers").items() {
		server.refuseIf(time.at("ntp.useNTS").isTrue() && isIP(server.text()), "has an address, and NTS needs a name", "name the server as its certificate does")
	}
}

func (d *draft) validateKubeSpan() {
	const leastMTU = 1280
	kubeSpan := d.setting("machine.network.kubespan")
	if documents := d.documentsOf("KubeSpanConfig"); documents != nil {
		kubeSpan = documents[0]
	} else if !kubeSpan.at("enabled").isTrue() {
		return // Talos does not look further
	}
	mtu := kubeSpan.at("mtu")
	zeroInDocument := mtu.present() && kubeSpan.id.kind != ""
	given := mtu.set() || zeroInDocument // the main document takes 0 for the default
	mtu.refuseIf(given && mtu.number() < leastMTU, "is too small", "use 1280 or more")
	for _, subnet := range kubeSpan.at("filters.endpoints").items() {
		subnet.require()
	}
	for _, network := range d.setting("machine.network.kubespan.filters.excludeAdvertisedNetworks").items() {
		network.require()
	}

	discovery := d.setting("cluster.discovery")
	// From Talos 1.14 the Kubernetes registry alone does not count.
	serviceOff := d.atLeast(14) && discovery.at("registries.service.disabled").isTrue()
	byMainDocument := discovery.at("enabled").isTrue() && !serviceOff
	discovers := byMainDocument || d.documentsOf("DiscoveryServiceConfig") != nil
	if kubeSpan.at("enabled").isTrue() && !discovers {
		d.refuse(kubeSpan.origin, "KubeSpan needs cluster discovery", "leave cluster.discovery and its service registry on")
	}
}

func validateVRF(vrf setting) {
	validateLink(vrf)
	table := vrf.at("table")
	table.refuseIf(table.is(namedRoutingTables...), "is one of the kernel's own", "use a number from 1 to 252")
}

func validateRoutingRule(rule setting) {
	noTable, looksUp := rule.at("table").is("", "unspec"), rule.at("action").is("", "unspec", "unicast")
	rule.refuseIf(noTable && looksUp, "does nothing", "set table, or an action such as blackhole")
	mask := rule.at("fwMask")
	mask.refuseIf(mask.set() && !rule.at("fwMark").set(), "needs fwMark", "set fwMark, or remove it")
}

func validateBGP(instance setting) {
	instance.at("routerID").mustBe("an IPv4 address", "write it as 192.0.2.1", func(id string) bool {
		address, _ := netip.ParseAddr(id)
		return address.Is4()
	})

	neighbors := instance.at("neighbors").items()
	for _, neighbor := range neighbors {
		neighbor.refuseIf(neighbor.at("address").set() == neighbor.at("link").set(), "has one without exactly one of address and link", "keep or add one")
		neighbor.at("bfd").refuseIf(neighbor.at("bfd").present() && instance.at("vrf").set(), "does not work in a VRF", "remove bfd or vrf")
	}
	repeats(neighbors, func(n setting) string { return n.at("address").text() + n.at("link").text() }, func(later, _ setting) {
		later.refuse("has one twice", "remove one")
	})

	imports := instance.at("importRoutes").items()
	repeats(imports, func(i setting) string { return i.at("bgpInstance").text() }, func(later, _ setting) {
		later.refuse("names one instance twice", "join the two lists of prefixes")
	})
	var imported []netip.Prefix
	for _, source := range imports {
		source.refuseIf(source.at("bgpInstance").text() == instance.id.name, "names its own instance", "name another one")
		for _, item := range source.at("prefixes").items() {
			prefix := item.network()
			if len(imported) == mostSearched {
				return // the machine judges the rest
			}
			item.refuseIf(slices.ContainsFunc(imported, prefix.Overlaps), "has prefixes that overlap", "import each network once")
			imported = append(imported, prefix)
		}
	}
}

// network returns a prefix, and refuses one that has bits set beyond its length.
func (s setting) network() netip.Prefix {
	prefix, _ := netip.ParsePrefix(s.text())
	s.refuseIf(prefix != prefix.Masked(), "has the address of a host, not of a network", "write it as 10.0.0.0/24, not 10.0.0.1/24")
	return prefix
}
