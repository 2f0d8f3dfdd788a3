package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// identity is a name or an address that only one machine of a cluster can have.
type identity struct {
	kind   identityKind
	value  string
	origin origin
}

type identityKind string

const (
	nodeName      identityKind = "Node"
	etcdName      identityKind = "etcd member"
	staticAddress identityKind = "address"
)

func (i identity) cause() Cause { return Cause{RuleIdentity, string(i.kind) + " " + i.value} }

var notInNodeName = regexp.MustCompile(`[^a-z0-9.-]`)

// names returns what Kubernetes and etcd know the machine by, where the config fixes that. Both
// go by the first label of the host name, unless the kubelet is told otherwise.
func (ds documents) names(main *value) (names []identity) {
	kubelet, node := main.at("machine", "kubelet"), ds.get("KubeNodeConfig", "")
	hostname := ds.get("HostnameConfig", "").at("hostname")
	if hostname.blank() {
		hostname = main.at(hostnamePath...)
	}
	firstLabel, _, _ := strings.Cut(hostname.plain(), ".")
	if strings.Contains(hostname.plain(), referenceStart) {
		firstLabel = hostname.plain() // offline, the dot is that of a secret's name
	}

	registered := firstLabel
	if cmp.Or(node, kubelet).at("registerWithFQDN").isTrue() {
		registered = hostname.plain()
	}
	registered = strings.ToLower(strings.ReplaceAll(registered, "_", "-"))
	registered = strings.Trim(notInNodeName.ReplaceAllString(registered, ""), "-.")
	switch override := ds.kubeletArg(main, "hostname-override"); {
	case cmp.Or(node, kubelet).at("skipNodeRegistration").isTrue():
	case override.plain() != "":
		names = append(names, identity{nodeName, strings.ToLower(override.plain()), override.origin})
	case !hostname.blank():
		names = append(names, identity{nodeName, registered, hostname.origin})
	}
	if !hostname.blank() && isControlPlane(main) {
		names = append(names, identity{etcdName, firstLabel, hostname.origin})
	}
	return names
}

func (ds documents) kubeletArg(main *value, name string) *value {
	return cmp.Or(ds.get("KubeletConfig", ""), main.at("machine", "kubelet")).at("extraArgs", name)
}

func isControlPlane(main *value) bool {
	return main != nil && main.at("machine", "type").str() != "worker"
}

// Holder is one machine of a cluster with its config, or several that will get the same one.
type Holder struct {
	// Name is how messages refer to it.
	Name    string
	facts   *Facts
	several bool
}

// MachineHolder is the machine with an ID.
func MachineHolder(id string, facts *Facts) Holder { return Holder{"machine " + id, facts, false} }

// SetHolder is the machine, or several, that a set is yet to take from its class.
func SetHolder(id string, facts *Facts, several bool) Holder {
	if several {
		return Holder{"the machines of set " + id, facts, true}
	}
	return Holder{"a machine of set " + id, facts, false}
}

// SharedIdentities returns, for each holder in turn, the names and addresses that it would share
// with another machine.
func SharedIdentities(holders []Holder) [][]Fault {
	// Two are enough to name, and the same two for all make one problem of a patch that many share.
	takenBy := map[Cause][]Holder{}
	for _, holder := range holders {
		for _, own := range holder.facts.identities {
			if earlier := takenBy[own.cause()]; len(earlier) < 2 {
				takenBy[own.cause()] = append(earlier, holder)
			}
		}
	}
	faults := make([][]Fault, len(holders))
	for i, holder := range holders {
		var last identity
		for _, own := range holder.facts.identities {
			sharers := takenBy[own.cause()]
			toldAlready := own.kind == etcdName && last.kind == nodeName && own.origin == last.origin
			if shared := len(sharers) > 1 || holder.several; !shared || toldAlready {
				continue
			}
			who := sharers[0].Name
			if !sharers[0].several {
				who += " and " + sharers[1].Name
			}
			faults[i], last = append(faults[i], own.sharedBy(who)), own
		}
	}
	return faults
}

func (i identity) sharedBy(who string) Fault {
	const ownPatch = "give each machine its own, in a patch of its Machine document"
	if i.kind == staticAddress {
		return i.origin.fault(i.cause(), who+" would have the same static address", ownPatch+"; for an address that moves between control planes, use a VIP")
	}
	return i.origin.fault(i.cause(), fmt.Sprintf("%s would have the same host name, and so be one %s", who, i.kind),
		ownPatch+", or set none; only the part before the first dot counts")
}
