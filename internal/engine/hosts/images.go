package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	defaultArch = "amd64"
	// imageLife is how long before the factory is asked again, in case its latest release has changed.
	imageLife = time.Hour
)

// images remembers the schematics that hosts boot.
type images struct {
	mu    sync.Mutex
	known map[string]*image
}

// image is complete once done is closed. Its expiry is guarded by images.mu, and zero until then.
type image struct {
	done      chan struct{}
	expires   time.Time
	schematic string
	talos     version.Version
	err       error
}

func presetOf(r store.Reader, spec *roost.HostSpec) *omni.InstallationMediaConfigSpec {
	return resource.InstallationMediaConfigs.Spec(store.Resources(resource.InstallationMediaConfigs.Type).Get(r, spec.GetPreset()))
}

// bootFiles returns what a power-on is to boot. That is nothing if it boots from its disk.
func (c *Controller) bootFiles(ctx context.Context, in input, start *fleet.HostStart) (factory.BootFiles, error) {
	if !start.Talos {
		return factory.BootFiles{}, nil
	}
	return c.talosFor(ctx, in.Spec.Site, in.Spec, start.Release, archOf(in), in.Source)
}

func archOf(in input) string {
	arch := in.Spec.Arch
	if hardware := in.Machine.Seen.Hardware; hardware != nil {
		arch = cmp.Or(arch, hardware.Arch)
	}
	if known := in.Host.Inventory; known != nil {
		arch = cmp.Or(arch, known.Arch)
	}
	return arch
}

// talosFor returns a host's Talos, with the arguments that bring it home. spec is nil for a stranger.
func (c *Controller) talosFor(ctx context.Context, site string, spec *roost.HostSpec, release version.Version, arch string, source roost.BMCCommand_Source) (factory.BootFiles, error) {
	if err := c.giveToken(ctx, site); err != nil {
		return factory.BootFiles{}, err
	}
	r := c.Store.Snapshot()
	preset := presetOf(r, spec)
	token := intent.BootToken(r, site, preset.GetJoinToken())
	switch {
	case preset == nil && spec.GetPreset() != "":
		return factory.BootFiles{}, fmt.Errorf("its media preset %q is gone", spec.Preset)
	case preset.GetCloud() != nil || preset.GetSbc() != nil:
		return factory.BootFiles{}, fmt.Errorf("its media preset %q is for a cloud or a single-board computer", spec.Preset)
	case preset.GetSecureBoot() && source != roost.BMCCommand_SOURCE_VIRTUAL_MEDIA:
		return factory.BootFiles{}, fmt.Errorf("its media preset %q is for Secure Boot, which needs a redfish-virtualmedia:// address", spec.Preset)
	case intent.TokenState(r, token, time.Now()) != omni.JoinTokenStatusSpec_ACTIVE:
		return factory.BootFiles{}, errors.New("its join token, which is its preset's or its site's, is revoked, expired or gone; see `roost jointoken list`")
	}
	mode := preset.GetGrpcTunnel()
	order := media.Order{KernelArgs: c.Home.KernelArgs(token, c.Home.Tunnel || mode == omni.GrpcTunnelMode_ENABLED)}
	profile := media.Profile{Platform: media.Metal, Arch: defaultArch}
	if preset != nil {
		var err error
		if order, err = media.OrderOf(preset, order.KernelArgs); err != nil {
			return factory.BootFiles{}, err
		}
		profile, _ = media.ProfileOf(preset) // OrderOf has checked it
	}
	order.KernelArgs = append(slices.Clip(order.KernelArgs), fleet.BootedArg)
	order.Talos, profile.Arch = cmp.Or(order.Talos, release), cmp.Or(arch, profile.Arch)
	found := c.register(order)
	select {
	case <-found.done:
		return c.Factory.BootFiles(found.schematic, found.talos, profile), found.err
	case <-ctx.Done():
		return factory.BootFiles{}, errors.New("the image factory has not answered yet")
	}
}

// register asks the factory once, however many hosts start together.
func (c *Controller) register(order media.Order) *image {
	c.images.mu.Lock()
	defer c.images.mu.Unlock()
	maps.DeleteFunc(c.images.known, func(_ string, i *image) bool { return !i.expires.IsZero() && time.Now().After(i.expires) })
	key := fmt.Sprintf("%#v", order)
	if found := c.images.known[key]; found != nil {
		return found
	}
	made := &image{done: make(chan struct{})}
	c.images.known[key] = made
	c.running.Go(func() {
		defer close(made.done)
		made.err = tasks.Try("a host's image", func() error {
			schematic, talos, err := c.Factory.Create(c.running.Context, order)
			made.schematic, made.talos = schematic.ID, talos
			return err
		})
		life := imageLife
		if made.err != nil {
			life = 5 * c.Timing.Poll
		}
		c.images.mu.Lock()
		defer c.images.mu.Unlock()
		made.expires = time.Now().Add(life)
	})
	return made
}

// giveToken sees to it that a site has a join token of its own.
func (c *Controller) giveToken(ctx context.Context, site string) error {
	if intent.BootToken(c.Store.Snapshot(), site, "") != "" {
		return nil
	}
	err := c.Store.Update(ctx, func(tx *store.Tx) error {
		intent.GiveSiteToken(tx, site, time.Now())
		return nil
	})
	if err != nil {
		return fmt.Errorf("no join token can be made for %s: %w", siteName(site), err)
	}
	return nil
}

// giveTokens does so ahead of the first boot, so that a backup which has the hosts also has the
// token that their machines will join with.
func (c *Controller) giveTokens() {
	for _, declared := range store.Resources(resource.Hosts.Type).All(c.Store.Snapshot()) {
		if c.giveToken(c.running.Context, resource.Hosts.Spec(declared).GetSite()) != nil {
			return // the boot that needs it tries again, and shows the error
		}
	}
}
