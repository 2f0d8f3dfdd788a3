// Package render turns what is wanted of a member into its Talos config, and remembers the
// results by their inputs. It does no I/O, and a cached answer equals a computed one.
package render

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Cache renders configs. It is safe for concurrent use.
type Cache struct {
	patches    *memo[fleet.PatchRef, *config.Patch]
	configs    *memo[configKey, *Config]
	changes    *memo[[2]string, config.Change]
	diffs      *memo[[2]string, sharedDiff]
	components *memo[string, fleet.Components]
	facts      *memo[string, *config.Facts]
}

// NewCache returns an empty cache.
func NewCache() *Cache {
	return &Cache{
		patches:    newMemo[fleet.PatchRef, *config.Patch](64 << 20),
		configs:    newMemo[configKey, *Config](256 << 20),
		changes:    newMemo[[2]string, config.Change](8 << 20),
		diffs:      newMemo[[2]string, sharedDiff](8 << 20),
		components: newMemo[string, fleet.Components](8 << 20),
		facts:      newMemo[string, *config.Facts](32 << 20),
	}
}

// Request is everything that one member's config depends on.
type Request struct {
	Cluster *fleet.Cluster
	// Contract and Kubernetes are the cluster's, except for a machine that runs too old a Talos.
	Contract   int
	Kubernetes fleet.Components
	// Talos is the version that must accept the config.
	Talos        version.Version
	ControlPlane bool
	Disk         fleet.DiskRef
	Image        string
	Origin       fleet.Origin
	KernelArgs   []string
	Patches      []fleet.Patch
	// Detached leaves the link out. ImportedImage leaves the kernel arguments as the patches have them.
	Detached, ImportedImage bool
}

// Config is a rendered config with the facts that a plan needs.
type Config struct {
	*config.Rendered
	// Hash is comparable with an observation's.
	Hash string
	// Runs has the versions that it names, after patches. One is zero if it is disabled or unreadable.
	Runs fleet.Components
	// Firewall says why the config would shut Roost out of a machine on the tunnel, or is nil.
	Firewall *yamlfile.Problem
	// Risky lists the patches that could cut the link.
	Risky []fleet.PatchRef
}

type configKey struct {
	cluster      string
	contract     int
	kubernetes   fleet.Components
	talosMinor   int
	controlPlane bool
	disk         fleet.DiskRef
	image        string
	rest         string
}

// Endpoint returns the URL at which a cluster's machines reach its Kubernetes API.
func Endpoint(cluster *fleet.Cluster) string {
	if cluster.Endpoint != "" {
		return cluster.Endpoint
	}
	return fmt.Sprintf("https://[%s]:%d", joinargs.ServerAddress, cluster.Port)
}

// Patch parses a patch. Problems carry its ID as their file.
func (c *Cache) Patch(patch fleet.Patch) (*config.Patch, error) {
	return c.patches.get(patch.PatchRef, func() (*config.Patch, int, error) {
		parsed, err := config.ParsePatchWith(patch.ID, []byte(patch.Data), patch.Secrets)
		return parsed, 2 * len(patch.Data), err
	})
}

func (c *Cache) parseAll(patches []fleet.Patch) ([]*config.Patch, error) {
	var all []*config.Patch
	var problems yamlfile.Problems
	for _, patch := range patches {
		parsed, err := c.Patch(patch)
		if err != nil {
			problems = append(problems, yamlfile.AsProblems(patch.ID, err)...)
		}
		all = append(all, parsed)
	}
	return all, problems.Err()
}

// Trial reports what rendering these patches would, with no machine at hand.
func (c *Cache) Trial(contract int, talos, kubernetes version.Version, controlPlane bool, patches []fleet.Patch) (*config.Facts, yamlfile.Problems, error) {
	parsed, err := c.parseAll(patches)
	if err != nil {
		return nil, nil, err
	}
	return config.Trial(contract, talos, kubernetes, controlPlane, parsed)
}

// Config renders a member's config.
func (c *Cache) Config(r Request) (*Config, error) {
	texts := append(make([]string, 0, 3+2*len(r.Patches)), r.Origin.Schematic.ID, r.Origin.TrustRoot, r.Origin.Documents)
	texts = append(texts, string(r.Cluster.Secrets.Certs.Etcd.Certificate)) // a recovery replaces it
	for _, patch := range r.Patches {
		texts = append(texts, patch.ID, patch.Revision)
	}
	rest := fleet.HashStrings(texts, r.Origin.KernelArgs, r.KernelArgs, changeable(r))
	key := configKey{r.Cluster.UUID, r.Contract, r.Kubernetes, r.Talos.Minor, r.ControlPlane, r.Disk, r.Image, rest}
	return c.configs.get(key, func() (*Config, int, error) {
		rendered, err := c.render(r)
		if err != nil {
			return nil, 0, err
		}
		return rendered, len(rendered.Data), nil
	})
}

func (c *Cache) render(r Request) (*Config, error) {
	patches, err := c.parseAll(r.Patches)
	if err != nil {
		return nil, err
	}
	result := &Config{}
	for i, patch := range patches {
		if patch.RisksLink() {
			result.Risky = append(result.Risky, r.Patches[i].PatchRef)
		}
	}
	// A config replaces the documents that the machine booted with, and it may need them.
	if r.Origin.Documents != "" {
		booted, err := config.ParsePatch("the config that the machine booted with", []byte(r.Origin.Documents))
		if err != nil {
			return nil, err
		}
		patches = append([]*config.Patch{booted}, patches...)
	}
	result.Rendered, err = renderHandedOver(r, config.Input{
		Cluster: r.Cluster.Name, Endpoint: Endpoint(r.Cluster), Secrets: r.Cluster.Secrets,
		Contract: r.Contract, Renderer: r.Cluster.Renderer, Talos: r.Talos,
		Kubernetes: config.Components(r.Kubernetes), ControlPlane: r.ControlPlane, Patches: patches,
		Install: config.Install{
			Disk: r.Disk.Path, DiskSerial: r.Disk.Serial, DiskWWID: r.Disk.WWID, Image: r.Image,
			KernelArgs: media.InstallerArgs(r.Origin.Schematic, slices.Concat(r.Origin.KernelArgs, r.KernelArgs)),
		},
		Link: config.Link{
			APIURL: joinargs.APIURL(r.Origin.KernelArgs), EventSink: joinargs.EventSink,
			KernelLog: joinargs.KernelLog, TrustedRoots: r.Origin.TrustRoot,
		},
	})
	if err != nil {
		return nil, err
	}
	result.Hash = fleet.HashConfig(result.Data)
	result.Firewall = CheckFirewall(r.Patches, r.ControlPlane)
	result.Runs, err = c.Components(result.Data)
	return result, err
}

func componentsOf(data []byte) (fleet.Components, error) {
	type component struct {
		Image    string
		Disabled bool
	}
	type controlPlane struct {
		APIServer         component `yaml:"apiServer"`
		ControllerManager component `yaml:"controllerManager"`
		Scheduler, Proxy  component
	}
	var doc struct {
		Machine struct {
			Kubelet      component
			ControlPlane controlPlane `yaml:"controlPlane"`
		}
		Cluster controlPlane
	}
	if err := yaml.Unmarshal(data, &doc); err != nil {
		return fleet.Components{}, fmt.Errorf("read the config's images: %w", err)
	}
	tag := func(c, switches component) version.Version {
		if switches.Disabled {
			return version.Version{}
		}
		return version.OfImage(c.Image)
	}
	return fleet.Components{
		APIServer:         version.OfImage(doc.Cluster.APIServer.Image),
		ControllerManager: tag(doc.Cluster.ControllerManager, doc.Machine.ControlPlane.ControllerManager),
		Scheduler:         tag(doc.Cluster.Scheduler, doc.Machine.ControlPlane.Scheduler),
		Proxy:             tag(doc.Cluster.Proxy, doc.Cluster.Proxy),
		Kubelet:           version.OfImage(doc.Machine.Kubelet.Image),
	}, nil
}

// Running returns the facts of the config that a machine was seen to run, or nil.
func (c *Cache) Running(reading fleet.Reading) *config.Facts {
	if len(reading.Config) == 0 {
		return nil
	}
	facts, _ := c.facts.get(reading.ConfigHash, func() (*config.Facts, int, error) {
		alike, _ := likeness(reading.Config)
		facts, err := c.facts.get("alike "+alike, func() (*config.Facts, int, error) {
			facts, err := config.ReadFacts(reading.Config)
			return facts, 0, err
		})
		return facts, 0, err
	})
	return facts // one that cannot be read excuses nothing
}

// Machine describes a machine to the rules that judge a config for it. It must have been read
// once. installed is false for one that is yet to get its first config, or will be reset first.
func (c *Cache) Machine(seen *fleet.Observation, node *fleet.NodeIntent, installed bool) config.Machine {
	hardware := seen.Hardware
	volumes := hardware.Volumes
	if !installed && !seen.InMaintenance() {
		volumes = slices.DeleteFunc(slices.Clone(volumes), config.Volume.WipedByReset)
	}
	// A key may be tied to the UUID.
	anyEncrypted := slices.ContainsFunc(volumes, func(v config.Volume) bool { return v.Encrypted })
	if !hardware.Installed() {
		volumes = nil // the installer may wipe the disk that they are on
	}
	var keys config.KeySupport
	whyNoTPM, certain := hardware.WhyNoTPMKey(node.TPM)
	if certain {
		keys.NoTPM = whyNoTPM
	}
	if node.StateKey == fleet.StateKeyNone && !installed {
		keys.NoStateKey = cmp.Or(whyNoTPM, "it had none when its install began; take it out of its set and put it back")
	}
	return config.Machine{
		Talos: hardware.Talos, UUID: hardware.UUID, CanChangeUUID: !installed && !anyEncrypted, Volumes: volumes, Keys: keys,
		Addresses: hardware.Addresses, MayGainAddresses: slices.ContainsFunc(node.KernelArgs, config.ConfiguresNetwork),
		InCloud: cmp.Or(hardware.Platform.Name, "metal") != "metal",
		Running: func() *config.Facts { return c.Running(seen.Reading) },
	}
}
