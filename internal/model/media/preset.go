package media

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/omni"
)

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
