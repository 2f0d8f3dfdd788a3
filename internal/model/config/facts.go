package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Facts is what decides whether a config that Talos accepts can also work. It is immutable, and
// holds no secret. The rules over it are Faults and SharedIdentities: templates, the server's
// writes and the planner all use those two, each with what it knows of the machines.
type Facts struct {
	size       size
	volumes    []declaredVolume
	diskClaims []DiskClaim
	identities []identity
	addressing addressing
	filters    []addressFilter
	newEtcd    *origin
}

// ReadFacts returns the facts of a whole config, such as the one that a machine runs.
func ReadFacts(data []byte) (*Facts, error) {
	ds, err := parseDocuments(data)
	if err != nil {
		return nil, err
	}
	return ds.facts(len(data)), nil
}

func (ds documents) facts(bytes int) *Facts {
	main := ds.main()
	f := &Facts{size: ds.size(bytes), volumes: ds.volumes(main), addressing: ds.addressing(main), newEtcd: newEtcdFlag(main)}
	f.identities = append(ds.names(main), f.addressing.identities()...)
	f.filters, f.diskClaims = ds.addressFilters(main), ds.diskClaims(main)
	return f
}

// Machine is what is known of the machine that a config is for. Only Talos must be set: a rule
// that lacks what it needs finds no fault.
type Machine struct {
	Talos version.Version
	// UUID is the one that Talos goes by. CanChangeUUID means that it may still be given another.
	UUID          string
	CanChangeUUID bool
	// Volumes are those that will still be on its disks when it takes the config.
	Volumes []Volume
	// Keys says which disk keys it can have.
	Keys KeySupport
	// Addresses are those that it has now.
	Addresses []netip.Prefix
	// MayGainAddresses means that something other than the config may give it more.
	MayGainAddresses bool
	// InCloud means that it may have a public address that is on none of its links.
	InCloud bool
	// StartsNewEtcd means that a recovery is starting a new etcd on its data.
	StartsNewEtcd bool
	// Running returns the facts of the config that it has now, or nil. It is called only if needed.
	Running func() *Facts
}

// Rule is a way in which a config can only fail.
type Rule int

// The rules.
const (
	RuleSize Rule = iota
	RuleEncryption
	RuleNodeID
	RuleSubnets
	RuleIdentity
	RuleTPM
	RuleStateKey
	RuleNewEtcd
)

// Cause tells faults apart. It stays the same when a patch is renamed, moved or respelt.
type Cause struct {
	Rule Rule
	// Subject is the volume, the name, the address or the like.
	Subject string
}

// Fault is a reason why a config that Talos accepts can only fail. Its file is empty if no patch
// is to blame, as when the cause is that one is gone.
type Fault struct {
	yamlfile.Problem
	Cause Cause
}

func (o origin) fault(cause Cause, message, fix string) Fault {
	return Fault{o.problem(message, fix), cause}
}

// Faults says why the config can only fail on a machine.
func (f *Facts) Faults(m Machine) []Fault {
	return slices.Concat(f.sizeFaults(m), f.encryptionFaults(m), f.nodeIDFaults(m), f.subnetFaults(m), f.etcdFaults(m))
}

// Has reports whether the config has a fault with this cause on a machine, or for RuleIdentity,
// whether it takes that name or address. A nil config has none.
func (f *Facts) Has(cause Cause, m Machine) bool {
	switch {
	case f == nil:
		return false
	case cause.Rule == RuleIdentity:
		return slices.ContainsFunc(f.identities, func(own identity) bool { return own.cause() == cause })
	default:
		return slices.ContainsFunc(f.Faults(m), func(fault Fault) bool { return fault.Cause == cause })
	}
}

// plain is a scalar as the machine reads it, with a secret filled in.
func (v *value) plain() string {
	if v != nil && v.secret != "" {
		return v.secret
	}
	return v.str()
}

// present reports whether a key is set to anything but null. An empty mapping counts.
func (v *value) present() bool { return v != nil && v.form != formNull }

// NewEtcdFlag makes etcd drop its other members, each time that it starts.
const NewEtcdFlag = "force-new-cluster"

// newEtcdFlag returns where a control plane's config switches that flag on, or nil.
func newEtcdFlag(main *value) *origin {
	flag := main.at("cluster", "etcd", "extraArgs", NewEtcdFlag)
	on, err := strconv.ParseBool(flag.plain())
	if off := err == nil && !on; off || !flag.present() || !isControlPlane(main) {
		return nil
	}
	return &flag.origin
}

func (f *Facts) etcdFaults(m Machine) []Fault {
	if f.newEtcd == nil || m.StartsNewEtcd {
		return nil
	}
	return []Fault{f.newEtcd.fault(Cause{Rule: RuleNewEtcd},
		NewEtcdFlag+" makes etcd drop its other members each time that it starts, which splits the cluster",
		"remove it; `roost cluster recover` rebuilds an etcd that has lost its quorum")}
}

const (
	// Talos takes a config in one gRPC message. Up to 1.12, maintenance mode has a server of its
	// own, with gRPC's default limit.
	largestMessage            = 32 << 20
	largestMaintenanceMessage = 4 << 20
	// requestBytes is for the other fields of the message.
	requestBytes = 32
	// omittedByTrial is for what a trial config lacks: the cluster's secrets, and the link.
	omittedByTrial = 16 << 10
)

// size is how large a config is.
type size struct {
	bytes int
	// largest is where the longest text is, of the patch that contributes most.
	largest origin
}

func (ds documents) size(bytes int) size {
	if bytes+requestBytes <= largestMaintenanceMessage {
		return size{bytes: bytes} // nothing will be blamed
	}
	var heaviest string
	total, longest := map[string]int{}, map[string]*value{}
	for _, body := range ds {
		body.eachValue("", 0, func(v *value, _ string, _ int) {
			file := v.origin.file
			if total[file] += len(v.plain()); longest[file] == nil || len(v.plain()) > len(longest[file].plain()) {
				longest[file] = v
			}
			if total[file] >= total[heaviest] {
				heaviest = file
			}
		})
	}
	return size{bytes, longest[heaviest].origin}
}

// trialBytes is the size that a trial config would have for a real machine. Most are far below
// every limit, and for those an upper bound saves writing them out.
func (ds documents) trialBytes() int {
	const longestEscape, punctuation = 4, 16
	bound := omittedByTrial
	for _, body := range ds {
		body.eachValue("", 0, func(v *value, key string, depth int) {
			lines := strings.Count(v.plain(), "\n") + 2
			bound += longestEscape*(len(key)+len(v.plain())) + lines*depth*len(indentStep) + punctuation
		})
	}
	if bound+requestBytes <= largestMaintenanceMessage {
		return bound
	}
	return len(ds.encode()) + omittedByTrial
}

// eachValue visits a value, which is under a key and at a depth, and all that it holds.
func (v *value) eachValue(key string, depth int, visit func(v *value, key string, depth int)) {
	visit(v, key, depth)
	for _, item := range v.items {
		item.eachValue("", depth+1, visit)
	}
	for _, pair := range v.entries {
		pair.value.eachValue(pair.key, depth+1, visit)
	}
}

// sizeFaults holds a running machine to maintenance mode's limit too: it would take the config,
// but could never be installed with it again.
func (f *Facts) sizeFaults(m Machine) []Fault {
	const move = "move large manifests to the template's kubernetes.manifests, or to cluster.extraManifests"
	tooLarge := func(limit int, when, fix string) []Fault {
		return []Fault{f.size.largest.fault(Cause{RuleSize, strconv.Itoa(limit)},
			fmt.Sprintf("the config has about %s (%s bytes), and Talos %s takes at most %s%s",
				humanize.IBytes(uint64(f.size.bytes)), humanize.Comma(int64(f.size.bytes)), m.Talos, humanize.IBytes(uint64(limit)), when), fix)}
	}
	switch message := f.size.bytes + requestBytes; {
	case message > largestMessage:
		return tooLarge(largestMessage, "", move)
	case message > largestMaintenanceMessage && !m.Talos.AtLeast(1, 13):
		return tooLarge(largestMaintenanceMessage, " in maintenance mode, so no machine could be installed or recovered with it",
			move+", or use Talos 1.13 or later, also to boot new machines")
	}
	return nil
}
