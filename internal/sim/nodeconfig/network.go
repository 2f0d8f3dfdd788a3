package nodeconfig

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// uplink is the name of a simulated machine's one network card.
const uplink = "eth0"

// Network is what a config says about addresses, routes, names and time, in either spelling.
type Network struct {
	// Addresses are the static ones of every link, and UplinkAddresses those of the network card.
	Addresses, UplinkAddresses []netip.Prefix
	// UplinkDHCP means that the config asks for DHCP on the network card by name.
	UplinkDHCP bool
	// Blackholes are the destinations that the main table routes into a dummy link.
	Blackholes []netip.Prefix

	Nameservers []string
	// Hosts has the entries of /etc/hosts, by name.
	Hosts map[string]string

	TimeServers  []string
	TimeDisabled bool
	// TimeBootTimeout, unless zero, is when a boot stops waiting for the time.
	TimeBootTimeout time.Duration

	routes []route
}

// KeepsLease reports whether the network card has its address from DHCP.
func (n Network) KeepsLease() bool { return n.UplinkDHCP || len(n.UplinkAddresses) == 0 }

// networkSection is machine.network.
type networkSection struct {
	Hostname    string   `yaml:"hostname"`
	Interfaces  []device `yaml:"interfaces"`
	KubeSpan    toggle   `yaml:"kubespan"`
	Nameservers []string `yaml:"nameservers"`
	HostEntries []struct {
		IP      string   `yaml:"ip"`
		Aliases []string `yaml:"aliases"`
	} `yaml:"extraHostEntries"`
}

// timeSection is machine.time.
type timeSection struct {
	Disabled    bool          `yaml:"disabled"`
	Servers     []string      `yaml:"servers"`
	BootTimeout time.Duration `yaml:"bootTimeout"`
}

type device struct {
	Interface string `yaml:"interface"`
	Selector  struct {
		Physical bool `yaml:"physical"`
	} `yaml:"deviceSelector"`
	Ignore    bool      `yaml:"ignore"`
	Dummy     bool      `yaml:"dummy"`
	DHCP      bool      `yaml:"dhcp"`
	CIDR      string    `yaml:"cidr"`
	Addresses []string  `yaml:"addresses"`
	Routes    []route   `yaml:"routes"`
	VIP       *struct{} `yaml:"vip"`
	VLANs     []device  `yaml:"vlans"`
}

// route covers both spellings: v1alpha1 says network, the link documents say destination.
type route struct {
	Network     string `yaml:"network"`
	Destination string `yaml:"destination"`
	Gateway     string `yaml:"gateway"`
	Table       string `yaml:"table"`
}

func (n *Network) addSections(network networkSection, clock timeSection) {
	for _, d := range network.Interfaces {
		n.addDevice(d)
	}
	for _, entry := range network.HostEntries {
		n.addHost(entry.IP, entry.Aliases)
	}
	n.Nameservers = append(n.Nameservers, network.Nameservers...)
	n.addTime(clock)
}

func (n *Network) addDevice(d device) {
	if d.Ignore {
		return
	}
	isUplink := d.Interface == uplink || d.Selector.Physical
	if isUplink && d.DHCP {
		n.UplinkDHCP = true
	}
	for _, text := range append(slices.Clip(d.Addresses), d.CIDR) {
		address, ok := parseAddress(text)
		if !ok {
			continue
		}
		n.Addresses = append(n.Addresses, address)
		if isUplink && address.Addr().Is4() {
			n.UplinkAddresses = append(n.UplinkAddresses, address)
		}
	}
	for _, r := range d.Routes {
		n.addRoute(r, d.Dummy)
	}
	for _, vlan := range d.VLANs {
		n.addDevice(vlan)
	}
}

// parseAddress takes an address with no prefix length for a single host, as Talos does.
func parseAddress(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

func (r route) inMainTable() bool { return slices.Contains([]string{"", "main", "254"}, r.Table) }

func (r route) destination() string { return cmp.Or(r.Network, r.Destination, "/0") }

func (n *Network) addRoute(r route, onDummy bool) {
	n.routes = append(n.routes, r)
	if prefix, err := netip.ParsePrefix(r.destination()); err == nil && onDummy && r.inMainTable() {
		n.Blackholes = append(n.Blackholes, prefix)
	}
}

// DefaultGateways returns the gateways of the IPv4 default routes in the main table.
func (n Network) DefaultGateways() []netip.Addr {
	var gateways []netip.Addr
	for _, r := range n.routes {
		gateway, err := netip.ParseAddr(r.Gateway)
		if err == nil && gateway.Is4() && strings.HasSuffix(r.destination(), "/0") && r.inMainTable() {
			gateways = append(gateways, gateway)
		}
	}
	return gateways
}

func (n *Network) addHost(address string, names []string) {
	for _, name := range names {
		if n.Hosts == nil {
			n.Hosts = map[string]string{}
		}
		n.Hosts[name] = address
	}
}

func (n *Network) addTime(clock timeSection) {
	n.TimeServers = append(n.TimeServers, clock.Servers...)
	n.TimeDisabled = n.TimeDisabled || clock.Disabled
	n.TimeBootTimeout = max(n.TimeBootTimeout, clock.BootTimeout)
}

// networkDocument has the fields of the kinds that addNetworkDocument reads.
type networkDocument struct {
	Name      string `yaml:"name"`
	Addresses []struct {
		Address string `yaml:"address"`
	} `yaml:"addresses"`
	Routes      []route `yaml:"routes"`
	Nameservers []struct {
		Address string `yaml:"address"`
	} `yaml:"nameservers"`
	Hostnames   []string      `yaml:"hostnames"`
	Enabled     *bool         `yaml:"enabled"`
	BootTimeout time.Duration `yaml:"bootTimeout"`
	NTP         struct {
		Servers []string `yaml:"servers"`
	} `yaml:"ntp"`
}

func (n *Network) addNetworkDocument(node *yaml.Node, kind string) error {
	var doc networkDocument
	if err := node.Decode(&doc); err != nil {
		return err
	}
	switch kind {
	case "ResolverConfig":
		for _, server := range doc.Nameservers {
			n.Nameservers = append(n.Nameservers, server.Address)
		}
	case "StaticHostConfig":
		n.addHost(doc.Name, doc.Hostnames)
	case "TimeSyncConfig":
		n.addTime(timeSection{Disabled: doc.Enabled != nil && !*doc.Enabled, Servers: doc.NTP.Servers, BootTimeout: doc.BootTimeout})
	case "DHCPv4Config":
		n.addDevice(device{Interface: doc.Name, DHCP: true})
	default:
		link := device{Interface: doc.Name, Dummy: kind == "DummyLinkConfig", Routes: doc.Routes}
		for _, entry := range doc.Addresses {
			link.Addresses = append(link.Addresses, entry.Address)
		}
		n.addDevice(link)
	}
	return nil
}
