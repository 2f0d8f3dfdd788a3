package media

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/omni"
)

// Metal is the platform of everything but clouds.
const Metal = "metal"

// clouds gives the kind of disk image that each cloud takes. One with none boots from the network.
var clouds = map[string]string{
	"akamai": "raw.gz", "aws": "raw.xz", "azure": "vhd.xz", "cloudstack": "raw.gz", "digital-ocean": "raw.gz",
	"equinixMetal": "", "exoscale": "qcow2", "gcp": "raw.tar.gz", "hcloud": "raw.xz", "nocloud": "raw.xz",
	"opennebula": "raw.zst", "openstack": "raw.xz", "oracle": "qcow2", "scaleway": "raw.zst", "upcloud": "raw.xz",
	"vmware": "ova", "vultr": "iso",
}

// Clouds returns the platforms other than Metal.
func Clouds() []string { return slices.Sorted(maps.Keys(clouds)) }

// Profile is the kind of machine that an image is for.
type Profile struct {
	Platform, Arch string
	SecureBoot     bool
}

// String returns the factory's name for it, such as metal-amd64-secureboot.
func (p Profile) String() string {
	if p.SecureBoot {
		return p.Platform + "-" + p.Arch + "-secureboot"
	}
	return p.Platform + "-" + p.Arch
}

// CloudSuffix returns the file suffix of a cloud's usual image, or "" if it has none.
func (p Profile) CloudSuffix() string { return clouds[p.Platform] }

var profileName = regexp.MustCompile(`^(.+)-(amd64|arm64)(-secureboot)?$`)

// ParseProfile reads what String writes.
func ParseProfile(text string) (Profile, error) {
	match := profileName.FindStringSubmatch(text)
	if match == nil {
		return Profile{}, fmt.Errorf("%.60q does not name a kind of media; write it like metal-amd64 or nocloud-arm64-secureboot", text)
	}
	p := Profile{Platform: match[1], Arch: match[2], SecureBoot: match[3] != ""}
	if p.Platform == Metal {
		return p, nil
	}
	return p, checkCloud(p.Platform)
}

// ProfileOf returns the kind of machine that a preset is for.
func ProfileOf(preset *omni.InstallationMediaConfigSpec) (Profile, error) {
	p := Profile{Platform: Metal, Arch: strings.ToLower(preset.Architecture.String()), SecureBoot: preset.SecureBoot}
	switch {
	case p.Arch != "amd64" && p.Arch != "arm64":
		return Profile{}, errors.New("there is no architecture; set it to 1 (amd64) or 2 (arm64)")
	case preset.Cloud == nil:
		return p, nil
	case preset.Sbc != nil:
		return Profile{}, errors.New("media cannot be for both a cloud and a single-board computer; keep either the platform or the overlay")
	}
	p.Platform = preset.Cloud.Platform
	return p, checkCloud(p.Platform)
}

func checkCloud(platform string) error {
	if _, known := clouds[platform]; !known {
		return fmt.Errorf("there is no cloud platform %.60q; use one of %s", platform, strings.Join(Clouds(), ", "))
	}
	return nil
}

// CheckPreset checks all that a preset would ask of the factory, with a server's own join arguments.
// Below Admin their secrets are masked, but keep their length.
func CheckPreset(preset *omni.InstallationMediaConfigSpec, server *omni.ConnectionParamsSpec) (o Order, warnings []string, err error) {
	tunnelByDefault := preset.GrpcTunnel == omni.GrpcTunnelMode_UNSET && server.GetUseGrpcTunnel()
	tunnel := preset.GrpcTunnel == omni.GrpcTunnelMode_ENABLED || tunnelByDefault
	if o, err = OrderOf(preset, joinargs.WithTunnel(strings.Fields(server.GetArgs()), tunnel)); err == nil {
		warnings, err = o.Check()
	}
	return o, warnings, err
}

// OrderOf returns what a preset asks of the factory, after these join arguments. It refuses
// settings that exclude each other; Order.Check looks at the rest.
func OrderOf(preset *omni.InstallationMediaConfigSpec, join []string) (o Order, err error) {
	if _, err := ProfileOf(preset); err != nil {
		return Order{}, err
	}
	switch {
	case preset.Sbc != nil && preset.Sbc.Overlay == "":
		return Order{}, errors.New("a single-board computer needs an overlay; name one, such as rpi_generic")
	case preset.Sbc != nil && preset.Architecture != omni.InstallationMediaConfigSpec_ARM64:
		return Order{}, errors.New("overlays are for arm64 boards; set the architecture to arm64")
	case preset.SecureBoot && preset.Sbc != nil:
		return Order{}, errors.New("there are no Secure Boot images for single-board computers; drop one of the two")
	case preset.SecureBoot && preset.Bootloader == omni.InstallationMediaConfigSpec_BOOT_GRUB:
		return Order{}, errors.New("the BIOS boot loader cannot do Secure Boot; use auto or uefi")
	}
	o = Order{
		Extensions: preset.InstallExtensions, KernelArgs: slices.Concat(join, strings.Fields(preset.KernelArgs)),
		Overlay:    Overlay{Name: preset.Sbc.GetOverlay(), Options: preset.Sbc.GetOverlayOptions()},
		Bootloader: preset.Bootloader, EmbeddedConfig: preset.EmbeddedMachineConfig,
	}
	if preset.TalosVersion != "" {
		if o.Talos, err = version.Parse(preset.TalosVersion); err != nil {
			return Order{}, err
		}
	}
	if len(preset.MachineLabels) > 0 {
		text, err := yaml.Marshal(initialLabels{Labels: preset.MachineLabels})
		if err != nil {
			return Order{}, err
		}
		o.Meta = map[uint32]string{metaLabels: string(text)}
	}
	return o, nil
}
