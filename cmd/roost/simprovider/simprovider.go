// Package simprovider is an infrastructure provider whose machines are simulated. It reaches the
// server through package provider alone, as anyone else's would.
package simprovider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/provider"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

const definitionFile = "request.json"

// Provider runs one machine for each request.
type Provider struct {
	base sim.Options

	mu     sync.Mutex
	fleets map[string]*sim.Fleet
}

// definition is what it takes to start a machine again.
type definition struct {
	Image        provider.Image `json:"image"`
	TalosVersion string         `json:"talosVersion"`
	Memory       uint64         `json:"memory"`
}

// New returns a provider whose machines start from base, and starts those in base.StateDir again.
// Call Close afterwards.
func New(ctx context.Context, base sim.Options) (*Provider, error) {
	p := &Provider{base: base, fleets: map[string]*sim.Fleet{}}
	if base.StateDir == "" {
		return p, nil
	}
	if err := os.MkdirAll(base.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot use the state directory: %w", err)
	}
	paths, err := fs.Glob(os.DirFS(base.StateDir), "*/"+definitionFile)
	for _, path := range paths {
		if err == nil {
			err = p.resume(ctx, filepath.Dir(path))
		}
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Provider) resume(ctx context.Context, id string) error {
	var machine definition
	data, err := os.ReadFile(filepath.Join(p.dir(id), definitionFile))
	if err == nil {
		err = json.Unmarshal(data, &machine)
	}
	if err == nil {
		err = p.start(ctx, id, machine)
	}
	if err != nil {
		return fmt.Errorf("cannot start the machine in %s again; mend that, or remove the directory: %w", p.dir(id), err)
	}
	return nil
}

// Provision boots a machine from the request's image. Of the provider data it reads memory, in MiB.
func (p *Provider) Provision(ctx context.Context, request provider.Request) error {
	if p.Machine(request.ID) != nil {
		return nil
	}
	var data struct {
		Memory uint32 `yaml:"memory"`
	}
	if yaml.Unmarshal([]byte(request.Data), &data) != nil {
		return errors.New("providerdata must be a mapping, and its memory a number of MiB")
	}
	image, err := request.Image(ctx)
	if err != nil {
		return err
	}
	return p.start(ctx, request.ID, definition{Image: image, TalosVersion: request.TalosVersion, Memory: uint64(data.Memory) << 20})
}

func (p *Provider) start(ctx context.Context, id string, machine definition) error {
	options := p.base
	if factory := machine.Image.FactoryURL; !onLoopback(factory) && factory != strings.TrimRight(options.Factory, "/") {
		return fmt.Errorf("the server's image factory, %s, is not on loopback; to let simulated machines contact it, name it with --image-factory", factory)
	}
	options.Factory, options.Schematic, options.StateDir = machine.Image.FactoryURL, machine.Image.SchematicID, p.dir(id)
	options.TalosVersion, options.Memory = machine.TalosVersion, machine.Memory
	fleet, err := sim.Start(context.WithoutCancel(ctx), options) // the machine outlives the call
	if err != nil {
		return err
	}
	if options.StateDir != "" {
		data, err := json.Marshal(machine)
		if err == nil {
			err = atomicfile.Write(filepath.Join(options.StateDir, definitionFile), data, 0o600)
		}
		if err != nil {
			return errors.Join(err, fleet.Close())
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fleets[id] = fleet
	return nil
}

func onLoopback(location string) bool {
	parsed, err := url.Parse(location)
	if err != nil {
		return false
	}
	address, _ := netip.ParseAddr(parsed.Hostname())
	return address.IsLoopback() || parsed.Hostname() == "localhost"
}

// dir is empty without a state directory.
func (p *Provider) dir(id string) string {
	if p.base.StateDir == "" {
		return ""
	}
	return filepath.Join(p.base.StateDir, strings.ReplaceAll(url.PathEscape(id), ".", "%2E"))
}

// Deprovision cuts a machine's power and removes its disks.
func (p *Provider) Deprovision(_ context.Context, request provider.Request) error {
	p.mu.Lock()
	fleet := p.fleets[request.ID]
	delete(p.fleets, request.ID)
	p.mu.Unlock()
	if fleet != nil {
		if err := fleet.Close(); err != nil {
			return err
		}
	}
	return os.RemoveAll(p.dir(request.ID))
}

// Machine returns the machine of a request, or nil.
func (p *Provider) Machine(request string) *sim.Machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	if fleet := p.fleets[request]; fleet != nil {
		return fleet.Machines()[0]
	}
	return nil
}

// Requests returns the IDs of the requests that have a machine, sorted.
func (p *Provider) Requests() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.fleets))
}

// Close cuts the power of all machines.
func (p *Provider) Close() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fleet := range p.fleets {
		err = errors.Join(err, fleet.Close())
	}
	return err
}
