package nodeconfig

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Etcd holds the fields of `cluster.etcd` that the simulator acts on.
type Etcd struct {
	CA    KeyPair `yaml:"ca"`
	Image string  `yaml:"image"`
	// ExtraArgs have a text or, from Talos 1.13, a list as their value.
	ExtraArgs         map[string]yaml.Node `yaml:"extraArgs"`
	AdvertisedSubnets []string             `yaml:"advertisedSubnets"`
	ListenSubnets     []string             `yaml:"listenSubnets"`
	// Subnet is the older spelling of one advertised subnet.
	Subnet string `yaml:"subnet"`
}

var etcdTagPattern = regexp.MustCompile(`^v?3\.(\d{1,2})\.\d+`)

// Minor returns 6 for etcd 3.6: that of the image, or else of the etcd that this Talos ships.
func (e Etcd) Minor(talos Version) int {
	if match := etcdTagPattern.FindStringSubmatch(ImageTag(e.Image)); match != nil {
		minor, _ := strconv.Atoi(match[1])
		return minor
	}
	switch {
	case talos.Minor() >= 14:
		return 7
	case talos.Minor() >= 11:
		return 6
	default:
		return 5
	}
}

// ForcesNewCluster reports whether etcd is told to drop every other member when it starts.
func (e Etcd) ForcesNewCluster() bool { return e.ExtraArgs["force-new-cluster"].Value == "true" }

// MayUse reports whether the subnets let etcd advertise an address and listen on it.
func (e Etcd) MayUse(address netip.Addr) bool {
	advertised := e.AdvertisedSubnets
	if len(advertised) == 0 && e.Subnet != "" {
		advertised = []string{e.Subnet}
	}
	return etcdSubnetsAdmit(advertised, address) && etcdSubnetsAdmit(e.ListenSubnets, address)
}

// etcdSubnetsAdmit reads a list in which "!" excludes, and which includes everything unless it says what.
func etcdSubnetsAdmit(subnets []string, address netip.Addr) bool {
	admitted := !slices.ContainsFunc(subnets, func(subnet string) bool { return !strings.HasPrefix(subnet, "!") })
	for _, subnet := range subnets {
		text, excludes := strings.CutPrefix(subnet, "!")
		prefix, _ := netip.ParsePrefix(text) // a lone address is compared as text
		if prefix.Contains(address) || text == address.String() {
			if excludes {
				return false
			}
			admitted = true
		}
	}
	return admitted
}
