package config

import (
	"bytes"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/talos/version"
)

// Change says what going from one config to another involves.
type Change struct {
	// NeedsReboot is true if some of the change takes effect only at boot.
	NeedsReboot bool
	// RefusedLive is true if Talos takes the change only together with a reboot, and so not in try
	// mode either. It implies NeedsReboot.
	RefusedLive bool
	// RisksLink is true if the change could cut the machine off from Roost.
	RisksLink bool
	// ChangesTime is true if the machine's sources of time differ. It implies RisksLink.
	ChangesTime bool
	// Paths lists what differs, sorted, such as machine.env.https_proxy or LinkConfig/eth0.mtu.
	// A list counts as one value. Paths hold no secrets.
	Paths []string
}

// Compare classifies the difference between two configs, for a machine that runs this Talos. Layout
// and key order do not count. If either cannot be read, it assumes the worst.
func Compare(before, after []byte, talos version.Version) Change {
	if bytes.Equal(before, after) {
		return Change{}
	}
	old, oldErr := parseDocuments(before)
	current, err := parseDocuments(after)
	if oldErr != nil || err != nil {
		return Change{NeedsReboot: true, RefusedLive: !talos.AtLeast(1, 14), RisksLink: true, Paths: []string{"(unreadable config)"}}
	}

	pairs := map[documentID][2]*value{}
	for side, ds := range []documents{old, current} {
		for _, body := range ds {
			pair := pairs[identify(body)]
			pair[side] = body
			pairs[identify(body)] = pair
		}
	}
	var change Change
	for id, pair := range pairs {
		whole := id.kind != "" && (pair[0] == nil || pair[1] == nil)
		if whole {
			change.Paths = append(change.Paths, id.String())
		}
		differences(pair[0], pair[1], nil, func(path []string) {
			change.NeedsReboot = change.NeedsReboot || id.kind == "" && needsReboot(path)
			change.RisksLink = change.RisksLink || risksLink(id, path)
			if id.kind != "" {
				path = append([]string{id.String()}, path...)
			}
			if !whole {
				change.Paths = append(change.Paths, strings.Join(path, "."))
			}
		})
	}
	change.RefusedLive = change.NeedsReboot && !talos.AtLeast(1, 14)
	slices.Sort(change.Paths)
	return change
}

// RisksLink reports whether the patch touches anything that could cut a machine off from Roost.
func (p *Patch) RisksLink() bool {
	risky := false
	for _, document := range p.documents {
		note := func(path []string) { risky = risky || risksLink(document.id, path) }
		differences(nil, document.body, nil, note)
		for _, d := range document.deletions {
			note(d.path)
		}
	}
	return risky
}

// differences calls found with the path of each deepest key at which two values differ.
func differences(a, b *value, path []string, found func([]string)) {
	if a.equal(b) {
		return
	}
	if len(a.pairs())+len(b.pairs()) == 0 || a != nil && b != nil && a.form != b.form {
		found(path)
		return
	}
	for _, pair := range a.pairs() {
		differences(pair.value, b.at(pair.key), append(slices.Clip(path), pair.key), found)
	}
	for _, pair := range b.pairs() {
		if a.at(pair.key) == nil {
			differences(nil, pair.value, append(slices.Clip(path), pair.key), found)
		}
	}
}

var (
	liveMachineKeys = []string{
		"ca", "acceptedCAs", "certSANs", "time", "install", "network", "sysfs", "sysctls", "logging", "controlPlane",
		"kubelet", "kernel", "registries", "pods", "seccompProfiles", "nodeLabels", "nodeAnnotations", "nodeTaints",
	}
	liveFeatures = []string{"kubernetesTalosAPIAccess", "kubePrism", "hostDNS", "imageCache", "nodeAddressSortAlgorithm"}
)

// needsReboot judges a path of the main document. Every other document applies live.
func needsReboot(path []string) bool {
	switch {
	case hasPrefix(path, "debug"), hasPrefix(path, "cluster"):
		return false
	case hasPrefix(path, "machine", "features") && len(path) > 2:
		return !slices.Contains(liveFeatures, path[2])
	case hasPrefix(path, "machine") && len(path) > 1:
		return !slices.Contains(liveMachineKeys, path[1])
	}
	return true
}

// linkKeys are the keys under machine that bear on the link. Files can replace the trusted
// roots, and udev rules can rename interfaces.
var linkKeys = []string{"network", "env", "time", "kernel", "files", "udev"}

func risksLink(id documentID, path []string) bool {
	switch {
	case id.kind == "SysctlConfig", id.kind == "SysfsConfig":
		return len(path) == 0 || path[0] == "params" && tunesNetwork(path[1:])
	case id.kind != "":
		return shapeOf(id).network || shapeOf(id) == anything
	case len(path) < 2 || path[0] != "machine", hasPrefix(path, hostnamePath...):
		return false
	case path[1] == "sysctls", path[1] == "sysfs":
		return tunesNetwork(path[2:])
	case path[1] == "features":
		return len(path) == 2 || path[2] == "hostDNS"
	}
	return slices.Contains(linkKeys, path[1])
}

// tunesNetwork judges a sysctl or sysfs name, written with dots or slashes. No name means all.
func tunesNetwork(name []string) bool {
	return len(name) == 0 || slices.Contains(strings.FieldsFunc(name[0], func(r rune) bool { return r == '.' || r == '/' }), "net")
}
