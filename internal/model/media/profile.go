package media

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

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
