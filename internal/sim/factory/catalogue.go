package factory

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

const lastListedPatch = 12

// ExtensionVersion is the version of every extension and overlay in the catalogue.
const ExtensionVersion = "v1.0.0"

const extensionNames = `amd-ucode amdgpu binfmt-misc bnx2-bnx2x btrfs chelsio-drivers chelsio-firmware cloudflared crun
	drbd ecr-credential-provider fuse3 gasket-driver glibc gvisor gvisor-debug hello-world-service i915 intel-ice-firmware
	intel-ucode iscsi-tools kata-containers lldpd mdadm mei metal-agent multipath-tools nebula netbird nfs-utils nfsd nfsrahead
	nonfree-kmod-nvidia-lts nonfree-kmod-nvidia-production nut-client
	nvidia-container-toolkit-lts nvidia-container-toolkit-production nvidia-fabricmanager-lts nvidia-fabricmanager-production
	nvidia-open-gpu-kernel-modules-lts nvidia-open-gpu-kernel-modules-production nvme-cli qemu-guest-agent qlogic-firmware
	realtek-firmware spin stargz-snapshotter tailscale thunderbolt uinput usb-modem-drivers util-linux-tools v4l-uvc-drivers
	vmtoolsd-guest-agent wasmedge xen-guest-agent zerotier zfs`

// renamed has the names that the factory still builds and no longer lists. A name is of
// use only if the catalogue has the one that it leads to.
var renamed = map[string]string{
	"amdgpu-firmware": "amdgpu", "gasket": "gasket-driver", "i915-ucode": "i915", "nonfree-kmod-nvidia": "nonfree-kmod-nvidia-lts",
	"nvidia-container-toolkit": "nvidia-container-toolkit-lts", "nvidia-fabricmanager": "nvidia-fabric-manager-lts",
	"nvidia-open-gpu-kernel-modules": "nvidia-open-gpu-kernel-modules-lts", "talos-vmtoolsd": "vmtoolsd-guest-agent",
	"usb-modem": "usb-modem-drivers", "v4l-uvc": "v4l-uvc-drivers", "xe-guest-utilities": "xen-guest-agent",
}

// Extensions returns the extensions that an image gets, by their present names. A schematic may
// name any: an unknown one is an error only here, when something is built.
func (c Customization) Extensions() ([]string, error) {
	var built []string
	for _, asked := range c.SystemExtensions.OfficialExtensions {
		name, official := strings.CutPrefix(asked, "siderolabs/")
		name = cmp.Or(renamed[name], name)
		if !official || !slices.Contains(strings.Fields(extensionNames), name) {
			return nil, fmt.Errorf("official extension %q is not available", asked)
		}
		built = append(built, "siderolabs/"+name)
	}
	return built, nil
}

var overlayImages = [][2]string{
	{"bananapi_m64", "sbc-allwinner"}, {"jetson_nano", "sbc-jetson"}, {"nanopi-r4s", "sbc-rockchip"},
	{"orangepi-5", "sbc-rockchip"}, {"pine64", "sbc-allwinner"}, {"rock5b", "sbc-rockchip"}, {"rock64", "sbc-rockchip"},
	{"rockpi4", "sbc-rockchip"}, {"rpi_5", "sbc-raspberrypi"}, {"rpi_generic", "sbc-raspberrypi"}, {"turingrk1", "sbc-rockchip"},
}

// entry is one extension or overlay.
type entry struct {
	Name        string `json:"name"`
	Image       string `json:"image,omitempty"`
	Ref         string `json:"ref"`
	Digest      string `json:"digest"`
	Author      string `json:"author,omitempty"`
	Description string `json:"description,omitempty"`
}

func newEntry(name, repository string) entry {
	ref := "ghcr.io/" + repository + ":" + ExtensionVersion
	return entry{Name: name, Ref: ref, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(ref)))}
}

func versions() []string {
	var all []string
	for minor := nodeconfig.OldestMinor; minor <= nodeconfig.NewestMinor; minor++ {
		for patch := range lastListedPatch + 1 {
			all = append(all, fmt.Sprintf("v1.%d.%d", minor, patch))
		}
	}
	return all
}

func extensions() []entry {
	var all []entry
	for name := range strings.FieldsSeq(extensionNames) {
		e := newEntry("siderolabs/"+name, "siderolabs/"+name)
		e.Author, e.Description = "Roost simulator", "A stand-in for "+name+"."
		all = append(all, e)
	}
	return all
}

func overlays() []entry {
	var all []entry
	for _, overlay := range overlayImages {
		e := newEntry(overlay[0], "siderolabs/"+overlay[1])
		e.Image = "siderolabs/" + overlay[1]
		all = append(all, e)
	}
	return all
}
