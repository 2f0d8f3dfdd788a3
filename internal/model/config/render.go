// Package config makes Talos machine configurations: secrets, generation, patches and diffs.
//
// It does no I/O. Render is a pure function: equal inputs give equal bytes, in every release
// that knows the input's renderer version. Patches merge as they do in talosctl, apart from the
// differences listed in docs/patches.md, and no patch can change a field that identifies the
// cluster or keeps the machine's link.
//
// Whatever is wrong with a patch is reported as yamlfile.Problems, with the patch's name and
// line. Problems name keys and never quote values, which may be secret.
package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// CurrentRenderer is the renderer version that a new cluster is pinned to. The bytes that a
// version gives for an input never change, so that upgrading Roost changes no machine.
const CurrentRenderer = 1

// Input is everything that a machine's config depends on.
type Input struct {
	// Cluster is the cluster's name.
	Cluster string
	// Endpoint is the URL of the Kubernetes API, as the machines reach it.
	Endpoint string
	// Contract is the Talos minor whose shape of config is generated. It is pinned per cluster.
	Contract int
	// Renderer is the renderer version. It is pinned per cluster.
	Renderer int
	// Talos is the version of the node that must accept the config. It never changes the bytes.
	Talos        version.Version
	Kubernetes   Components
	ControlPlane bool
	Secrets      *Secrets
	Install      Install
	Link         Link
	// DiscoveryEndpoint replaces Talos's public discovery service, if set.
	DiscoveryEndpoint string
	// Patches are merged in this order.
	Patches []*Patch
}

// Components gives each part of Kubernetes its version. They differ during an upgrade.
type Components struct {
	APIServer, ControllerManager, Scheduler, Proxy, Kubelet version.Version
}

// AllComponents puts every component at one version.
func AllComponents(v version.Version) Components { return Components{v, v, v, v, v} }

// Install says where and what to install.
type Install struct {
	// Disk is a device path. A patch that sets a disk or a selector overrides it, and the next two.
	Disk string
	// DiskSerial and DiskWWID become install.diskSelector, which Talos prefers to the path.
	// No selector matches a disk that reports no transport: leave both empty for such a disk.
	DiskSerial, DiskWWID string
	Image                string
	// KernelArgs lead install.extraKernelArgs, unless the kernel command line is the image's own.
	KernelArgs []string
}

// Link is what keeps a machine connected. An empty field leaves its document out.
type Link struct {
	// APIURL is the SideroLink URL, with the join token.
	APIURL string
	// EventSink is host:port.
	EventSink string
	// KernelLog is a tcp:// URL.
	KernelLog string
	// TrustedRoots is PEM.
	TrustedRoots string
}

// The values of Rendered.CNI.
const (
	CNIFlannel = "flannel"
	CNICustom  = "custom"
	CNINone    = "none"
)

// Rendered is a machine's config, and the facts in it that Roost acts on.
type Rendered struct {
	// Data holds secrets. Show it only through Redact or Diff.
	Data []byte
	// Hash is the SHA-256 of Data, in hex.
	Hash string
	// Warnings includes those of the patches.
	Warnings yamlfile.Problems

	// InstallDisk is machine.install.disk. InstallSelector, unless nil, takes precedence over it.
	InstallDisk     string
	InstallSelector *DiskSelector
	// DiskPatched is true if a patch chose the disk, in place of Input.Install.
	DiskPatched bool
	// CNI is CNIFlannel, CNICustom or CNINone.
	CNI      string
	KubeSpan bool
	// Hostname is empty unless a patch sets one.
	Hostname string
	Facts    *Facts
}

// Render generates a config, merges the patches into it and checks the result. An error that
// a patch causes is yamlfile.Problems, each with the name of that patch and a line.
func Render(in Input) (*Rendered, error) {
	d, err := compose(in)
	if err != nil {
		return nil, err
	}
	data := d.documents.encode()
	hash := sha256.Sum256(data)
	install := d.main().at("machine", "install")
	return &Rendered{
		Data:            data,
		Hash:            hex.EncodeToString(hash[:]),
		Warnings:        slices.Concat(d.warnings, d.objections).Sorted(),
		InstallDisk:     install.at("disk").str(),
		InstallSelector: readDiskSelector(install.at("diskSelector")),
		DiskPatched:     install.at("disk").patched() || install.at("diskSelector").patched(),
		CNI:             cmp.Or(d.main().at("cluster", "network", "cni", "name").str(), CNIFlannel),
		KubeSpan:        d.kubeSpan().at("enabled").isTrue(),
		Hostname:        d.hostname().str(),
		Facts:           d.documents.facts(len(data)),
	}, nil
}

// Trial reports what Render would say of these patches, with no real secrets or machine. It costs
// little, as only a config that may be too large is written out. After an error there are no facts.
func Trial(contract int, talos, kubernetes version.Version, controlPlane bool, patches []*Patch) (facts *Facts, warnings yamlfile.Problems, err error) {
	if err := version.CheckCluster(talos, kubernetes); err != nil {
		return nil, nil, err
	}
	d, err := compose(Input{
		Cluster: "trial", Endpoint: "https://trial.invalid:6443", Contract: contract, Renderer: CurrentRenderer,
		Talos: talos, Kubernetes: AllComponents(kubernetes), ControlPlane: controlPlane, Secrets: new(Secrets),
		Install: Install{Disk: "/dev/sda", Image: "trial.invalid/installer"},
		Patches: patches,
	})
	if d != nil {
		warnings, err = d.warnings.Sorted(), slices.Concat(d.problems, d.objections).Sorted().Err()
	}
	if err != nil {
		return nil, warnings, err
	}
	return d.documents.facts(d.documents.trialBytes()), warnings, nil
}

// compose does all of Render but the writing. Unless the input itself is at fault, it returns
// the draft even with an error.
func compose(in Input) (*draft, error) {
	if err := in.check(); err != nil {
		return nil, fmt.Errorf("cannot render a config for cluster %q: %w", in.Cluster, err)
	}
	d := &draft{in: in, documents: generate(in)}
	for _, patch := range in.Patches {
		d.apply(patch)
	}
	d.settleDisk()
	d.settleKernelArgs()
	d.settleHostname()
	d.validate()
	return d, d.problems.Sorted().Err()
}

func (in Input) check() error {
	k := in.Kubernetes
	switch {
	case in.Renderer != CurrentRenderer:
		return fmt.Errorf("it is pinned to renderer %d, and this Roost has renderer %d; run the release that created the cluster, or a later one", in.Renderer, CurrentRenderer)
	case in.Contract < version.Oldest || in.Contract > version.NewestContract:
		return fmt.Errorf("config contract 1.%d is outside 1.%d to 1.%d", in.Contract, version.Oldest, version.NewestContract)
	case !in.Talos.AtLeast(1, in.Contract):
		return fmt.Errorf("a machine on Talos %s cannot read a config of contract 1.%d; upgrade it to Talos 1.%[2]d first", in.Talos, in.Contract)
	case in.Cluster == "", in.Secrets == nil:
		return errors.New("the name or the secrets are missing")
	case !isURL(in.Endpoint):
		return errors.New("the endpoint is not a URL")
	case k.Kubelet.IsZero(), in.ControlPlane && slices.Contains([]version.Version{k.APIServer, k.ControllerManager, k.Scheduler, k.Proxy}, version.Version{}):
		return errors.New("a Kubernetes component has no version")
	}
	return nil
}
