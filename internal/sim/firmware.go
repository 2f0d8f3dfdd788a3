package sim

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/pxe"
	"github.com/roostmetal/roost/internal/sim/redfish"
)

// BootSource is what a host started from.
type BootSource string

// The sources.
const (
	FromNetwork BootSource = "network"
	FromCD      BootSource = "cd"
	FromDisk    BootSource = "disk"
)

const bootRetryTime = time.Second

var (
	errNothingToBoot = errors.New("no boot device")
	standInHeader    = regexp.MustCompile(`^stand-in image (\S+)\ntalos (\S+)\nschematic (\S+)\nrecipe (\S+)\n`)
)

// BootSources returns what each boot so far started from.
func (h *Host) BootSources() []BootSource {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.sources)
}

// run is the firmware. Its boot order is the network and then the disk, so an installed host starts
// only if the boot server lets it. With nothing to boot it waits for a power cycle.
func (h *Host) run() {
	ctx := h.fleet.ctx
	for sleep(ctx, h.fleet.work(firmwareTime)) == nil {
		if source, err := h.load(ctx); err == nil {
			h.locked(func() { h.fromMedium = source != FromDisk })
			if b := h.startBoot(); b != nil {
				h.locked(func() { h.sources = append(h.sources, source) })
				b.run()
				continue
			}
		} else if !errors.Is(err, errHalted) && ctx.Err() == nil {
			h.fleet.options.Logger.Warn("cannot boot", "mac", h.MAC, "error", err)
			if !errors.Is(err, errNothingToBoot) && sleep(ctx, bootRetryTime) == nil {
				continue
			}
		}
		h.awaitPowerOn()
	}
}

func (h *Host) load(ctx context.Context) (source BootSource, err error) {
	state := h.State()
	if !state.Powered {
		return "", errHalted
	}
	var override redfish.Boot
	h.locked(func() { override, h.override = h.override, redfish.Boot{} })
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	installed, server := state.InstalledDisk != nil, h.rack.options.BootServer
	switch {
	case override.Device == redfish.CD && override.Image != "" && installed:
		return "", fmt.Errorf("%w: an ISO halts where Talos is installed", errNothingToBoot)
	case override.Device == redfish.CD && override.Image != "":
		iso, err := download(ctx, factoryClient(nil), override.Image)
		if err != nil {
			return "", fmt.Errorf("%w: %w", errNothingToBoot, err)
		}
		return FromCD, h.insert(iso, "")
	case override.Device != redfish.Disk && server != "":
		cmdline, kernel, err := pxe.Boot(ctx, server, h.MAC, h.record.Hardware.Arch, h.UUID())
		if err == nil {
			return FromNetwork, h.insert(kernel, cmdline)
		} else if !installed && !errors.Is(err, pxe.ErrNoBoot) {
			return "", err
		}
	}
	if !installed {
		return "", errNothingToBoot
	}
	return FromDisk, nil
}

// insert makes a stand-in image the boot medium. A kernel has only the command line that it is given.
func (h *Host) insert(file []byte, cmdline string) error {
	header := standInHeader.FindSubmatch(file)
	if header == nil {
		return fmt.Errorf("%w: a simulated host boots only the images of `roost sim factory`", errNothingToBoot)
	}
	options := h.fleet.options
	options.TalosVersion, options.Schematic = string(header[2]), string(header[3])
	recipe, err := base64.StdEncoding.DecodeString(string(header[4]))
	if err != nil {
		return err
	}
	medium, err := schematicMedium(options, recipe)
	if bytes.HasPrefix(header[1], []byte("kernel-")) && err == nil {
		medium.Cmdline = nodeconfig.ParseCmdline(cmdline)
		err = checkKernelArgs(medium.Cmdline, medium.Version)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNothingToBoot, err)
	}
	h.locked(func() { h.medium = medium })
	return nil
}
