// Package factory is the client of an image factory: it registers schematics, reads the catalogue, and names images.
//
// It contacts the factory only when asked for something, and gives up on a request after three
// tries or 30 seconds. The catalogue is cached, and an old copy is used while the factory is down.
package factory

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
)

const publicHost = "factory.talos.dev"

var (
	schematicID  = regexp.MustCompile(`^[0-9a-f]{64}$`)
	registryName = regexp.MustCompile(`^([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/[\w.-]+)*$`)
)

// Factory is a client of one image factory.
type Factory struct {
	base     *url.URL
	pxe      *url.URL
	registry string
	lists    *lru.Cache[string, cachedList] // the catalogue, by path
}

// Option changes where a factory's products are found. An empty value keeps the default.
type Option func(*Factory) error

// WithRegistry names the registry, as HOST[:PORT][/PATH], from which machines pull installers.
// The default is the factory's own host.
func WithRegistry(host string) Option {
	return func(f *Factory) error {
		if host == "" {
			return nil
		}
		if !registryName.MatchString(host) {
			return errors.New("the installer registry must be a host such as registry.example.com:5000, with no scheme or password")
		}
		f.registry = host
		return nil
	}
}

// WithPXEURL names the address that serves iPXE scripts. The default is the factory's own, or
// pxe.factory.talos.dev for the public one.
func WithPXEURL(rawURL string) Option {
	return func(f *Factory) error {
		if rawURL == "" {
			return nil
		}
		if f.pxe = parseHTTP(rawURL); f.pxe == nil {
			return errors.New("the image factory's PXE address must be a URL such as https://pxe.factory.talos.dev")
		}
		return nil
	}
}

// New returns a client of the factory at an http or https URL.
func New(rawURL string, options ...Option) (*Factory, error) {
	base := parseHTTP(rawURL)
	if base == nil {
		return nil, errors.New("the image factory must be a URL such as https://factory.talos.dev")
	}
	f := &Factory{base: base, pxe: base, registry: base.Host}
	f.lists, _ = lru.New[string, cachedList](maxLists) // fails only for a size below 1
	if base.Host == publicHost {
		f.pxe = &url.URL{Scheme: "https", Host: "pxe." + publicHost}
	}
	for _, option := range options {
		if err := option(f); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// parseHTTP returns nil for anything but an http or https URL.
func parseHTTP(text string) *url.URL {
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || !slices.Contains([]string{"http", "https"}, u.Scheme) || u.Host == "" {
		return nil
	}
	return u
}

// URL returns the factory's address, without credentials.
func (f *Factory) URL() string { return anonymous(*f.base).String() }

// PXEURL returns the address that serves iPXE scripts, without credentials.
func (f *Factory) PXEURL() string { return anonymous(*f.pxe).String() }

// anonymous masks nothing: a user name may be a token, and a masked password would be sent as it is.
func anonymous(u url.URL) *url.URL {
	u.User = nil
	return &u
}

// Image names the installer of a registered schematic.
func (f *Factory) Image(recipe fleet.Recipe, schematic string) string {
	name := recipe.Platform + "-installer"
	if recipe.SecureBoot {
		name += "-secureboot"
	}
	return fmt.Sprintf("%s/%s/%s:%s", f.registry, name, schematic, recipe.Talos.Tag())
}

// Register returns the ID of a recipe's schematic. It first makes sure that the factory has the
// Talos release and the extensions, since otherwise the install would fail far from here.
func (f *Factory) Register(ctx context.Context, recipe fleet.Recipe) (string, error) {
	body, err := f.prepare(ctx, recipe)
	if err != nil {
		return "", err
	}
	registered, err := f.register(ctx, body)
	return registered.ID, err
}

func (f *Factory) register(ctx context.Context, body []byte) (fleet.Schematic, error) {
	reply, err := f.call(ctx, http.MethodPost, body, "schematics")
	if err != nil {
		return fleet.Schematic{}, err
	}
	var registered struct {
		ID        string `json:"id"`
		Schematic string `json:"schematic"`
	}
	if json.Unmarshal(reply, &registered) != nil || !schematicID.MatchString(registered.ID) {
		return fleet.Schematic{}, f.strange("a schematic ID")
	}
	return fleet.Schematic{ID: registered.ID, YAML: cmp.Or(registered.Schematic, string(body))}, nil
}

// Predict returns the ID that Register is expected to, and changes nothing. It is for previews:
// only the factory's own answer is ever installed.
func (f *Factory) Predict(ctx context.Context, recipe fleet.Recipe) (string, error) {
	body, err := f.prepare(ctx, recipe)
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:]), err
}

func (f *Factory) prepare(ctx context.Context, recipe fleet.Recipe) ([]byte, error) {
	if recipe.Base.ID != "" && recipe.Base.YAML == "" {
		if !schematicID.MatchString(recipe.Base.ID) { // it becomes part of a URL
			return nil, errors.New("the schematic ID that the machine reports is not 64 hex digits")
		}
		text, err := f.call(ctx, http.MethodGet, nil, "schematics", recipe.Base.ID)
		if err != nil {
			return nil, fmt.Errorf("read the schematic that the machine booted from, whose drivers it may need: %w", err)
		}
		recipe.Base.YAML = string(text)
	}
	schematic, extensions, err := media.SchematicOf(recipe)
	if err != nil {
		return nil, err
	}
	_, err = f.find(ctx, recipe.Talos, "extension", extensions)
	return schematic, err
}

// Resolve checks an order against the factory's catalogue, and fills in what it leaves open. It
// tells the factory nothing but the Talos version.
func (f *Factory) Resolve(ctx context.Context, o media.Order) (media.Order, error) {
	if o.Talos.IsZero() {
		releases, err := f.Versions(ctx)
		if err == nil {
			o.Talos, err = Latest(releases)
		}
		if err != nil {
			return media.Order{}, err
		}
	}
	if _, err := o.Check(); err != nil {
		return media.Order{}, err
	}
	o.Extensions = media.FullNames(o.Extensions)
	if _, err := f.find(ctx, o.Talos, "extension", o.Extensions); err != nil {
		return media.Order{}, err
	}
	if o.Overlay.Name == "" {
		return o, nil
	}
	found, err := f.find(ctx, o.Talos, "overlay", []string{o.Overlay.Name})
	if err != nil {
		return media.Order{}, err
	}
	if o.Overlay.Image != "" && o.Overlay.Image != found[0].Image {
		return media.Order{}, fmt.Errorf("overlay %s is in the image %s; name that one, or none", o.Overlay.Name, found[0].Image)
	}
	o.Overlay.Image = found[0].Image
	return o, nil
}

// Create resolves an order and registers its schematic. It also returns the Talos version.
func (f *Factory) Create(ctx context.Context, o media.Order) (fleet.Schematic, version.Version, error) {
	o, err := f.Resolve(ctx, o)
	if err != nil {
		return fleet.Schematic{}, version.Version{}, err
	}
	body, err := o.Marshal()
	if err != nil {
		return fleet.Schematic{}, version.Version{}, err
	}
	registered, err := f.register(ctx, body)
	return registered, o.Talos, err
}

// BootFiles are the URLs of what a host boots from. Whoever knows one can read the join token.
type BootFiles struct{ Kernel, Initramfs, Cmdline, ISO string }

// BootFiles returns where the factory serves a schematic for network boot and virtual media.
func (f *Factory) BootFiles(schematic string, talos version.Version, p media.Profile) BootFiles {
	file := func(name string) string { return f.base.JoinPath("image", schematic, talos.Tag(), name).String() }
	return BootFiles{
		Kernel: file("kernel-" + p.Arch), Initramfs: file("initramfs-" + p.Arch + ".xz"), Cmdline: file("cmdline-" + p.String()),
		ISO: f.ImageURL(schematic, talos, p, "iso"),
	}
}

// ImageURL returns where the factory serves an image, such as the one with the suffix "iso".
func (f *Factory) ImageURL(schematic string, talos version.Version, p media.Profile, suffix string) string {
	return f.base.JoinPath("image", schematic, talos.Tag(), p.String()+"."+suffix).String()
}

// ScriptURL returns where the factory serves an iPXE script, without the server's credentials.
func (f *Factory) ScriptURL(schematic string, talos version.Version, p media.Profile) string {
	return anonymous(*f.pxe).JoinPath("pxe", schematic, talos.Tag(), p.String()).String()
}
