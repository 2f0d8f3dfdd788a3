package render

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// firewallDocument has the fields of NetworkDefaultActionConfig and NetworkRuleConfig.
type firewallDocument struct {
	patch    string
	line     int
	block    bool
	protocol string
	ports    []string
	ingress  []ingressRule
}

type ingressRule struct{ Subnet, Except string }

// CheckFirewall says why these patches would shut Roost out of a machine that uses the tunnel, or
// returns nil. Talos exempts the link's interface from its ingress firewall, but not the tunnel's.
func CheckFirewall(patches []fleet.Patch, controlPlane bool) *yamlfile.Problem {
	policy, rules := firewallOf(patches)
	ports := []int{50000}
	if controlPlane {
		ports = append(ports, 6443)
	}
	for _, port := range ports {
		var culprit *firewallDocument
		admitted := false
		for _, name := range slices.Sorted(maps.Keys(rules)) {
			// Under an accepting policy each rule closes its ports to all others; under a blocking
			// one, any rule opens them.
			if rule := rules[name]; rule.covers(port) && rule.admitsRoost() {
				admitted = true
			} else if rule.covers(port) && !policy.block {
				culprit = rule
			}
		}
		if policy.block && !admitted {
			culprit = policy
		}
		if culprit != nil {
			return &yamlfile.Problem{
				File: culprit.patch, Line: culprit.line,
				Message: fmt.Sprintf("closes TCP port %d to Roost on machines that use the tunnel, which Talos does not exempt from its firewall", port),
				Fix:     fmt.Sprintf("admit the subnet %s/128 to TCP ports 50000 and 6443 in a NetworkRuleConfig", joinargs.ServerAddress),
			}
		}
	}
	return nil
}

// firewallOf merges the firewall documents as Talos does: by name, with lists replaced.
func firewallOf(patches []fleet.Patch) (policy *firewallDocument, rules map[string]*firewallDocument) {
	policy, rules = &firewallDocument{}, map[string]*firewallDocument{}
	for _, patch := range patches {
		if !strings.Contains(patch.Data, "NetworkRuleConfig") && !strings.Contains(patch.Data, "NetworkDefaultActionConfig") {
			continue
		}
		documents, _ := yamlfile.Parse(patch.ID, []byte(patch.Data)) // its errors are reported with the patch
		for _, node := range documents {
			text := func(keys ...string) string {
				if found := yamlfile.Lookup(node, keys...); found != nil {
					return found.Value
				}
				return ""
			}
			switch kind, name, deleted := text("kind"), text("name"), text("$patch") == "delete"; {
			case kind == "NetworkDefaultActionConfig":
				policy = &firewallDocument{patch: patch.ID, line: node.Line, block: text("ingress") == "block" && !deleted}
			case kind == "NetworkRuleConfig" && deleted:
				delete(rules, name)
			case kind == "NetworkRuleConfig":
				if rules[name] == nil {
					rules[name] = &firewallDocument{}
				}
				rule := rules[name]
				rule.patch, rule.line = patch.ID, node.Line
				if protocol := text("portSelector", "protocol"); protocol != "" {
					rule.protocol = protocol
				}
				if ports := yamlfile.Lookup(node, "portSelector", "ports"); !yamlfile.IsNull(ports) {
					_ = ports.Decode(&rule.ports)
				}
				if ingress := yamlfile.Lookup(node, "ingress"); !yamlfile.IsNull(ingress) {
					_ = ingress.Decode(&rule.ingress)
				}
			}
		}
	}
	return policy, rules
}

func (d *firewallDocument) covers(port int) bool {
	return d.protocol == "tcp" && slices.ContainsFunc(d.ports, func(text string) bool {
		first, last, isRange := strings.Cut(text, "-")
		if !isRange {
			last = first
		}
		low, _ := strconv.Atoi(strings.TrimSpace(first))
		high, _ := strconv.Atoi(strings.TrimSpace(last))
		return low <= port && port <= high
	})
}

func (d *firewallDocument) admitsRoost() bool {
	holdsRoost := func(subnet string) bool {
		prefix, err := netip.ParsePrefix(subnet)
		return err == nil && prefix.Contains(netip.MustParseAddr(joinargs.ServerAddress))
	}
	return slices.ContainsFunc(d.ingress, func(r ingressRule) bool { return holdsRoost(r.Subnet) }) &&
		!slices.ContainsFunc(d.ingress, func(r ingressRule) bool { return holdsRoost(r.Except) })
}
