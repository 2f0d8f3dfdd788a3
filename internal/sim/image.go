package sim

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/wglink"
)

const maxSchematicBytes = 1 << 20

var defaultArgs = nodeconfig.ParseCmdline(`talos.platform=metal console=tty0 init_on_alloc=1 slab_nomerge pti=on
	consoleblank=0 nvme_core.io_timeout=4294967295 printk.devkmsg=on selinux=1`)

// image is a bootable Talos: the boot medium, an installer, or what an installer wrote.
type image struct {
	Version nodeconfig.Version
	// SchematicID is empty if no factory built the image.
	SchematicID string
	Schematic   string
	Extensions  []string
	Embedded    string
	Cmdline     nodeconfig.Cmdline
	// Meta is what a boot medium puts in META. An installer has none.
	Meta meta `json:"-"`
	// Signed images can be booted under Secure Boot.
	Signed bool
	// UKI is false under GRUB.
	UKI bool
}

func bootMedium(ctx context.Context, o Options) (image, error) {
	if o.Schematic != "" {
		return factoryMedium(ctx, o)
	}
	args := nodeconfig.ParseCmdline(o.KernelArgs)
	medium := image{Version: nodeconfig.Version(o.TalosVersion), Cmdline: slices.Concat(defaultArgs, args), Signed: o.Hardware.SecureBoot}
	medium.UKI = o.Hardware.bootsUKI(medium)
	if o.Hardware.NoSchematic {
		return medium, nil
	}
	id, text, err := factory.Schematic{Customization: factory.Customization{ExtraKernelArgs: args}}.Canonical()
	medium.SchematicID, medium.Schematic = id, string(text)
	return medium, err
}

func (h Hardware) bootsUKI(i image) bool {
	systemdBoot := !h.BIOS && i.Version.Minor() >= 10
	return i.Signed || systemdBoot
}

// factoryMedium stands in for downloading an ISO, or for installed hardware a disk image.
func factoryMedium(ctx context.Context, o Options) (image, error) {
	location, err := url.JoinPath(o.Factory, "schematics", o.Schematic)
	if err != nil {
		return image{}, err
	}
	text, err := download(ctx, factoryClient(nil), location)
	if err != nil {
		return image{}, fmt.Errorf("build the boot medium: %w", err)
	}
	return schematicMedium(o, text)
}

func schematicMedium(o Options, text []byte) (image, error) {
	medium, custom, err := buildImage(nodeconfig.Version(o.TalosVersion), o.Schematic, text)
	if err != nil {
		return image{}, err
	}
	args := custom.ExtraKernelArgs
	if !o.Hardware.Installed {
		args = custom.LiveArgs()
	}
	added := nodeconfig.ParseCmdline(strings.Join(args, " "))
	medium.Signed, medium.Meta = o.Hardware.SecureBoot, meta{}
	medium.Cmdline, medium.UKI = slices.Concat(defaultArgs, added), o.Hardware.bootsUKI(medium)
	for _, entry := range custom.Meta {
		medium.Meta[entry.Key] = []byte(entry.Value)
	}
	return medium, checkKernelArgs(added, medium.Version)
}

// buildImage returns what a schematic gives to a boot medium and to an installer alike.
func buildImage(version nodeconfig.Version, id string, text []byte) (image, factory.Customization, error) {
	schematic, err := factory.ParseSchematic(text)
	if err != nil {
		return image{}, factory.Customization{}, err
	}
	custom := schematic.Customization
	built := image{Version: version, SchematicID: id, Schematic: string(text), Embedded: custom.EmbeddedMachineConfiguration}
	built.Extensions, err = custom.Extensions()
	return built, custom, err
}

// factoryClient goes through the proxy that a machine's variables choose. It follows no redirect,
// so it asks only for the host that it is given.
func factoryClient(env map[string]string) *http.Client {
	proxyFor := wglink.Proxies(env)
	return &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, Proxy: func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) }},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       callTimeout,
	}
}

func download(ctx context.Context, client *http.Client, location string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, fmt.Errorf("the factory answered 404 for the schematic: %w", errNoSuchImage)
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the factory answered %s for the schematic", response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxSchematicBytes))
}
