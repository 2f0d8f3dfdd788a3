package sim

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

var schematicPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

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
	schematic, err := factory.ParseSchematic(text)
	if err != nil {
		return image{}, err
	}
	custom := schematic.Customization
	args := custom.ExtraKernelArgs
	if !o.Hardware.Installed {
		args = custom.LiveArgs()
	}
	medium := image{
		Version: nodeconfig.Version(o.TalosVersion), SchematicID: o.Schematic, Schematic: string(text), Signed: o.Hardware.SecureBoot,
		Embedded: custom.EmbeddedMachineConfiguration, Meta: meta{},
	}
	if medium.Extensions, err = custom.Extensions(); err != nil {
		return image{}, err
	}
	added := nodeconfig.ParseCmdline(strings.Join(args, " "))
	medium.Cmdline, medium.UKI = slices.Concat(defaultArgs, added), o.Hardware.bootsUKI(medium)
	for _, entry := range custom.Meta {
		medium.Meta[entry.Key] = []byte(entry.Value)
	}
	return medium, checkKernelArgs(added, medium.Version)
}

// clone is never nil.
func (m meta) clone() meta {
	copied := meta{}
	maps.Copy(copied, m)
	return copied
}
