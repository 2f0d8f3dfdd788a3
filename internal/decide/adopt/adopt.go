// Package adopt works out how Roost would declare a running cluster that it did not make.
//
// It does no I/O. What it returns has been rendered and compared with each machine's own config:
// apart from the link and the install disk they say the same, or the import is refused.
package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/roost"
)

// Adoption is a running cluster in Roost's terms: the record to store, the resources that declare
// it, and the config that each machine is to be given.
type Adoption struct {
	// Cluster has no UUID yet, and a Port only if its endpoint is on the link already.
	Cluster   fleet.Cluster
	Talos     version.Version
	Resources []*resource.Resource
	// Configs make the machines join. They are in the order of the request's nodes.
	Configs [][]byte

	request *roost.ImportClusterRequest
	origin  fleet.Origin
	nodes   []*node
}

// node is one machine of the cluster: what the request says about it, and its config as it runs.
// The edits are what that config says beyond a generated one and no patch holds yet.
type node struct {
	*roost.ImportClusterRequest_Node
	*config.Existing
	edits   []config.Edit
	patches []fleet.Patch
}

func (n *node) fault(format string, args ...any) error {
	return fmt.Errorf("node %s: %w", n.Address, fmt.Errorf(format, args...))
}

// Installer returns the installer that an imported machine's config keeps.
func Installer(existing *config.Existing, talos version.Version) string {
	return cmp.Or(existing.Installer, "ghcr.io/siderolabs/installer:"+talos.Tag())
}

// Plan returns the adoption of the nodes, whose link is to be that of origin.
func Plan(request *roost.ImportClusterRequest, origin fleet.Origin) (*Adoption, error) {
	a := &Adoption{request: request, origin: origin}
	for _, step := range []func() error{a.readNodes, a.checkDiskKeys, a.checkEtcd, a.readCluster, a.readKubernetes} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	contracts, err := a.contracts()
	if err != nil {
		return nil, err
	}
	// The contract that the configs were made with leaves the least to patch.
	var best *Adoption
	var failure error
	fewest := math.MaxInt
	for _, contract := range contracts {
		candidate := *a
		if count, err := candidate.derive(contract); err != nil {
			failure = cmp.Or(failure, err)
		} else if count < fewest {
			best, fewest = &candidate, count
		}
	}
	if best == nil {
		return nil, failure
	}
	return best, nil
}

func (a *Adoption) readNodes() error {
	for _, given := range a.request.Nodes {
		existing, err := config.ReadExisting("the config of "+given.Address, given.Config)
		if err != nil {
			return err
		}
		n := &node{ImportClusterRequest_Node: given, Existing: existing}
		talos, err := version.Parse(given.TalosVersion)
		if err = cmp.Or(err, version.CheckTalos(talos)); err != nil {
			return n.fault("%w", err)
		}
		if a.Talos = cmp.Or(a.Talos, talos); talos != a.Talos {
			return n.fault("it runs Talos %s, and %s runs %s; finish the upgrade first", talos, a.nodes[0].Address, a.Talos)
		}
		if err := a.checkNode(n); err != nil {
			return err
		}
		a.nodes = append(a.nodes, n)
	}
	if want := a.request.TalosVersion; want != "" && len(a.nodes) > 0 && strings.TrimPrefix(want, "v") != a.Talos.String() {
		return fmt.Errorf("the machines run Talos %s, not %s; leave out --talos-version, and upgrade after the import", a.Talos, want)
	}
	return nil
}

func (a *Adoption) checkNode(n *node) error {
	const ownUUID = "give it one of its own with `talosctl meta write 0x0f UUID`"
	id, err := uuid.Parse(n.Uuid)
	twin := slices.IndexFunc(a.nodes, func(other *node) bool { return other.Uuid == n.Uuid })
	server := func(url string) string { before, _, _ := strings.Cut(url, "?"); return before }
	otherLink := n.Link.APIURL != "" && server(n.Link.APIURL) != server(joinargs.APIURL(a.origin.KernelArgs))
	otherSink := n.Link.EventSink != "" && n.Link.EventSink != joinargs.EventSink
	elsewhere := otherLink || otherSink
	switch {
	case err != nil || id == uuid.Nil || id == uuid.Max || id.String() != n.Uuid:
		return n.fault("its UUID %q is blank or malformed; %s", n.Uuid, ownUUID)
	case twin >= 0:
		return n.fault("it has the UUID of %s; name each machine once, or %s", a.nodes[twin].Address, ownUUID)
	case n.SystemDisk == "":
		return n.fault("Talos is not installed on any of its disks, and Roost manages only machines where it is")
	case elsewhere && !a.request.Force:
		return n.fault("it has a SideroLink or an event sink that leads elsewhere, and can have only one; --force replaces it")
	}
	return nil
}

// checkEtcd is not for --force to skip: Roost removes from etcd whatever is none of its machines.
func (a *Adoption) checkEtcd() error {
	if len(a.request.EtcdMembers) == 0 {
		return errors.New("no node reports the members of a healthy etcd; name every control plane, and see `talosctl etcd status`")
	}
	for _, member := range a.request.EtcdMembers {
		if !slices.ContainsFunc(a.nodes, func(n *node) bool { return n.ControlPlane && n.EtcdId == member }) {
			return fmt.Errorf("etcd member %016x is not among the nodes; name every control plane that `talosctl etcd members` lists, or remove that member", member)
		}
	}
	return nil
}

func (a *Adoption) readCluster() error {
	first := a.nodes[slices.IndexFunc(a.nodes, func(n *node) bool { return n.ControlPlane })]
	secrets, err := first.Secrets()
	if err != nil {
		return first.fault("%w", err)
	}
	a.Cluster = fleet.Cluster{
		Name: cmp.Or(a.request.Name, first.Cluster), TalosName: first.Cluster, Endpoint: first.Endpoint, Secrets: secrets,
		Renderer: config.CurrentRenderer, Importing: true, Bootstrapped: true, BootstrapTried: true,
	}
	if a.request.Name == "" && strings.ContainsAny(first.Cluster, ". /:@") {
		return fmt.Errorf("a cluster in Roost cannot be called %q; give it another name there with --name", first.Cluster)
	}
	// Omni's clusters have their endpoint where Roost has its relay.
	if endpoint, err := url.Parse(first.Endpoint); err == nil && endpoint.Hostname() == joinargs.ServerAddress {
		port, err := strconv.ParseUint(endpoint.Port(), 10, 16)
		if err != nil {
			return first.fault("its endpoint is on the link, and has no port")
		}
		a.Cluster.Port, a.Cluster.Endpoint = uint16(port), ""
	}
	return nil
}

func (a *Adoption) readKubernetes() (err error) {
	var release version.Version
	if given := a.request.KubernetesVersion; given != "" {
		if release, err = version.Parse(given); err != nil {
			return fmt.Errorf("--kubernetes-version: %w", err)
		}
	}
	for _, n := range a.nodes {
		runs, err := render.NewCache().Components(n.Bytes())
		if err != nil {
			return n.fault("%w", err)
		}
		for _, v := range []version.Version{runs.APIServer, runs.ControllerManager, runs.Scheduler, runs.Proxy, runs.Kubelet} {
			if release = cmp.Or(release, v); !v.IsZero() && v != release {
				return n.fault("it has parts of Kubernetes %s, not %s; finish the upgrade first, or correct --kubernetes-version", v, release)
			}
		}
	}
	if release.IsZero() {
		return errors.New("no config names a Kubernetes version; give the one that runs with --kubernetes-version")
	}
	a.Cluster.Kubernetes, a.Cluster.SettledKubernetes = fleet.AllComponents(release), release
	return version.CheckCluster(a.Talos, release)
}

// contracts lists those to try, the newest first.
func (a *Adoption) contracts() (all []int, err error) {
	if given := a.request.InitialTalosVersion; given != "" {
		initial, err := version.Parse(given)
		if err != nil || initial.Minor > a.Talos.Minor {
			return nil, fmt.Errorf("--initial-talos-version must be a version such as %s, and no newer than that", a.Talos.Tag())
		}
		return []int{max(version.ContractFor(initial), version.Oldest)}, nil
	}
	for contract := version.ContractFor(a.Talos); contract >= version.Oldest; contract-- {
		all = append(all, contract)
	}
	return all, nil
}
