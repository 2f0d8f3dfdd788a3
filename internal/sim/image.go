package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"

	"golang.org/x/net/http/httpproxy"

	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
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

var installerPattern = regexp.MustCompile(`^([\w.:\[\]-]+)/(?:[\w-]+-)?installer(-secureboot)?/([0-9a-f]{64}):(v[^@]+)(?:@sha256:[0-9a-f]{64})?$`)

// factoryClient goes through the proxy that a machine's variables choose. It follows no redirect,
// so it asks only for the host that it is given.
func factoryClient(env map[string]string) *http.Client {
	proxyFor := (&httpproxy.Config{
		HTTPProxy:  cmp.Or(env["HTTP_PROXY"], env["http_proxy"]),
		HTTPSProxy: cmp.Or(env["HTTPS_PROXY"], env["https_proxy"]),
		NoProxy:    cmp.Or(env["NO_PROXY"], env["no_proxy"]),
	}).ProxyFunc()
	return &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, Proxy: func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) }},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       callTimeout,
	}
}

// pullOnce stands in for pulling an installer: it reads the schematic that the reference names.
func (b *boot) pullOnce(ctx context.Context, reference string) (image, error) {
	var env map[string]string
	b.locked(func() { env = b.environment() })
	installer, err := b.fleet.fetchInstaller(ctx, factoryClient(env), reference)
	if err != nil {
		return image{}, fmt.Errorf("the image %q cannot be pulled: %w", reference, err)
	}
	return installer, nil
}

func (f *Fleet) fetchInstaller(ctx context.Context, client *http.Client, reference string) (image, error) {
	match := installerPattern.FindStringSubmatch(reference)
	if match == nil {
		return image{}, unpullable{errors.New("a simulated machine can pull only HOST/metal-installer/SCHEMATIC:VERSION")}
	}
	installer := image{SchematicID: match[3], Signed: match[2] != ""}
	base, err := f.factoryAt(match[1])
	if err != nil {
		return image{}, unpullable{err}
	}
	if installer.Version, err = nodeconfig.ParseVersion(match[4]); err != nil {
		return image{}, unpullable{err}
	}
	text, err := download(ctx, client, base.JoinPath("schematics", installer.SchematicID).String())
	if err != nil {
		return image{}, err
	}
	schematic, err := factory.ParseSchematic(text)
	if err != nil {
		return image{}, err
	}
	custom := schematic.Customization
	if installer.Extensions, err = custom.Extensions(); err != nil {
		return image{}, err
	}
	installer.Schematic = string(text)
	installer.Embedded, installer.Cmdline = custom.EmbeddedMachineConfiguration, defaultArgs
	if installer.Signed || installer.Version.Minor() >= 10 {
		installer.Cmdline = defaultArgs.With(custom.ExtraKernelArgs)
	}
	return installer, nil
}

func (f *Fleet) factoryAt(host string) (*url.URL, error) {
	if named, err := url.Parse(f.options.Factory); err == nil && named.Host == host {
		return named, nil
	}
	base := &url.URL{Scheme: "http", Host: host}
	if addr, _ := netip.ParseAddr(base.Hostname()); addr.IsLoopback() || base.Hostname() == "localhost" {
		return base, nil
	}
	return nil, fmt.Errorf("a simulated machine does not contact %s; run `roost sim factory` and give its URL to `roost serve --image-factory`", host)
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
