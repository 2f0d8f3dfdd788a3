package config

import (
	"net/netip"
	"slices"
)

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
