package join

import (
	"github.com/roostmetal/roost/internal/fleet"
	"github.com/roostmetal/roost/internal/link/joinargs"
	"github.com/roostmetal/roost/internal/media"
	"strings"
)

// OriginOf is OriginFor with no home token.
func OriginOf(home joinargs.Home, hardware *fleet.Hardware, token string, tunnel bool) fleet.Origin {
	booted := strings.Fields(hardware.Cmdline)
	origin := home.Origin(booted, media.EmbeddedConfig(hardware.Schematic), token, tunnel)
	origin.Schematic, origin.Talos = hardware.Schematic, hardware.Talos.Tag()
	return origin
}
