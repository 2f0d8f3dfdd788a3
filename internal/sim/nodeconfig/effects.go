package nodeconfig

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// What Talos can change without a reboot, besides debug, cluster and the separate documents.
var (
	liveMachineKeys = strings.Fields(`ca acceptedCAs certSANs time install network sysfs sysctls logging controlPlane
		kubelet kernel registries pods seccompProfiles nodeLabels nodeAnnotations nodeTaints`)
	liveFeatureKeys = strings.Fields("kubernetesTalosAPIAccess kubePrism hostDNS imageCache nodeAddressSortAlgorithm")
)

// rebootFields returns the machine settings that take effect only at boot, by path.
func rebootFields(document tree) tree {
	fields := tree{}
	collect := func(prefix string, section tree, live []string) {
		for key, value := range section {
			if value != nil && key != "features" && !slices.Contains(live, key) {
				fields[prefix+key] = value
			}
		}
	}
	machine, _ := document["machine"].(tree)
	features, _ := machine["features"].(tree)
	collect("machine.", machine, liveMachineKeys)
	collect("machine.features.", features, liveFeatureKeys)
	return fields
}

// RebootReasons names the fields that differ in next and need a reboot to change.
func (c *Config) RebootReasons(next *Config) []string {
	all := tree{}
	maps.Copy(all, c.rebootFields)
	maps.Copy(all, next.rebootFields)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(path string) bool {
		return reflect.DeepEqual(c.rebootFields[path], next.rebootFields[path])
	})
}

// Admits reports whether the ingress firewall lets a new TCP connection in.
// A port that any rule names is open only to the subnets of such rules.
func (c *Config) Admits(from netip.Addr, port uint16) bool {
	named := false
	for _, rule := range c.firewall {
		covers := slices.ContainsFunc(rule.PortSelector.Ports, func(ports string) bool { return inRange(ports, int(port)) })
		if !covers || rule.PortSelector.Protocol != "tcp" {
			continue
		}
		named = true
		for _, ingress := range rule.Ingress {
			if inSubnet(ingress.Subnet, from) && !inSubnet(ingress.Except, from) {
				return true
			}
		}
	}
	return !named && !c.blockIngress
}

func inRange(ports string, port int) bool {
	lowText, highText, _ := strings.Cut(ports, "-")
	low, _ := strconv.Atoi(strings.TrimSpace(lowText))
	high, _ := strconv.Atoi(strings.TrimSpace(cmp.Or(highText, lowText)))
	return low <= port && port <= high
}

func inSubnet(subnet string, addr netip.Addr) bool {
	prefix, err := netip.ParsePrefix(subnet)
	return err == nil && prefix.Contains(addr)
}
