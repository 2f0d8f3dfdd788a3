package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
)

var bootloaderNames = map[omni.InstallationMediaConfigSpec_Bootloader]string{
	omni.InstallationMediaConfigSpec_BOOT_AUTO: "auto", omni.InstallationMediaConfigSpec_BOOT_DUAL: "dual",
	omni.InstallationMediaConfigSpec_BOOT_SD: "uefi", omni.InstallationMediaConfigSpec_BOOT_GRUB: "bios",
}

// mediaFlags edit a preset. Those that are not given leave it as it is.
type mediaFlags struct {
	set *pflag.FlagSet

	arch, talos, token, configFile, proxy   string
	extensions, kernelArgs, labels, subnets []string
	secureBoot, tunnel                      bool

	platform, overlay, overlayOptions, bootloader string
}

func (f *mediaFlags) register(cmd *cobra.Command) {
	f.set = cmd.Flags()
	f.set.StringVar(&f.arch, "arch", "", "amd64 or arm64 (a new preset's default is amd64, or arm64 for a board)")
	f.set.StringVar(&f.talos, "talos-version", "", "Talos `VERSION` (a new preset's default is the factory's latest at each download)")
	f.set.StringSliceVar(&f.extensions, "extensions", nil, "system extensions, such as iscsi-tools or siderolabs/zfs")
	f.set.StringArrayVar(&f.kernelArgs, "extra-kernel-args", nil, "kernel arguments besides Roost's own; may be repeated")
	f.set.StringSliceVar(&f.labels, "initial-labels", nil, "labels that machines arrive with, as key=value")
	f.set.BoolVar(&f.secureBoot, "secureboot", false, "make signed images for Secure Boot")
	f.set.StringVar(&f.token, "join-token", "", "join token, by ID or name (a new preset's default is the default token at each download)")
	f.set.BoolVar(&f.tunnel, "use-siderolink-grpc-tunnel", false, "carry WireGuard over the TLS port; =false overrides the server's default")
	f.set.StringVar(&f.configFile, "embedded-machine-config-file", "", "`FILE` of Talos config documents to build in, or - for standard input")
	f.set.StringVar(&f.proxy, "proxy", "", "`URL` of the machines' proxy, with its port; sets https_proxy and no_proxy")
	f.set.StringSliceVar(&f.subnets, "machine-subnets", nil, "subnets of the machines' own addresses, which bypass --proxy")
}

// registerMachineKind adds the flags that a download cannot override.
func (f *mediaFlags) registerMachineKind() {
	f.set.StringVar(&f.platform, "platform", "", "cloud platform, such as aws or nocloud")
	f.set.StringVar(&f.overlay, "overlay", "", "overlay of a single-board computer, such as rpi_generic")
	f.set.StringVar(&f.overlayOptions, "overlay-options", "", "the overlay's options, as `YAML`")
	f.set.StringVar(&f.bootloader, "bootloader", "auto", "auto, uefi, bios or dual")
}

func (a *app) applyMediaFlags(ctx context.Context, c *client.Client, f *mediaFlags, preset *client.Preset) (err error) {
	hadProxy := joinargs.HasProxy(strings.Fields(preset.KernelArgs))
	if err := errors.Join(f.applyMachineKind(preset), f.applyKernelArgs(preset), f.applyContents(preset)); err != nil {
		return err
	}
	if hadProxy && !joinargs.HasProxy(strings.Fields(preset.KernelArgs)) {
		a.warnf("--extra-kernel-args replaces all of the preset's arguments, so these media have no proxy; add --proxy to keep one")
	}
	if f.set.Changed("join-token") {
		if preset.JoinToken, err = presetToken(ctx, c, f.token); err != nil {
			return err
		}
	}
	if !f.set.Changed("embedded-machine-config-file") {
		return nil
	}
	var config []byte
	if f.configFile != "" {
		_, config, err = a.readInput(f.configFile)
	}
	if err == nil {
		config, err = yamlfile.Text(config)
	}
	preset.EmbeddedMachineConfig = string(config)
	return err
}

func (f *mediaFlags) applyMachineKind(preset *client.Preset) error {
	if f.platform != "" && f.platform != media.Metal {
		preset.Cloud = &omni.InstallationMediaConfigSpec_Cloud{Platform: f.platform}
	}
	if f.overlay != "" {
		preset.Sbc = &omni.InstallationMediaConfigSpec_SBC{Overlay: f.overlay, OverlayOptions: f.overlayOptions}
		preset.Architecture = omni.InstallationMediaConfigSpec_ARM64
	} else if f.overlayOptions != "" {
		return errors.New("--overlay-options needs --overlay")
	}
	switch strings.ToLower(f.arch) {
	case "":
	case "amd64":
		preset.Architecture = omni.InstallationMediaConfigSpec_AMD64
	case "arm64":
		preset.Architecture = omni.InstallationMediaConfigSpec_ARM64
	default:
		return fmt.Errorf("--arch must be amd64 or arm64, not %q", f.arch)
	}
	if f.set.Changed("secureboot") {
		preset.SecureBoot = f.secureBoot
	}
	if !f.set.Changed("bootloader") {
		return nil
	}
	for bootloader, name := range bootloaderNames {
		if strings.EqualFold(name, f.bootloader) {
			preset.Bootloader = bootloader
			return nil
		}
	}
	return fmt.Errorf("--bootloader must be auto, uefi, bios or dual, not %q", f.bootloader)
}

func (f *mediaFlags) applyKernelArgs(preset *client.Preset) (err error) {
	if f.set.Changed("use-siderolink-grpc-tunnel") {
		preset.GrpcTunnel = omni.GrpcTunnelMode_DISABLED
		if f.tunnel {
			preset.GrpcTunnel = omni.GrpcTunnelMode_ENABLED
		}
	}
	args := strings.Fields(preset.KernelArgs)
	if f.set.Changed("extra-kernel-args") {
		args = strings.Fields(strings.Join(f.kernelArgs, " "))
		if f.set.Changed("proxy") && joinargs.HasProxy(args) {
			return errors.New("both --proxy and --extra-kernel-args set https_proxy; keep one")
		}
	}
	if f.set.Changed("proxy") || f.set.Changed("machine-subnets") {
		if args, err = joinargs.WithProxy(args, f.proxy, f.subnets); err != nil {
			return err
		}
	}
	preset.KernelArgs = strings.Join(args, " ")
	return nil
}

func (f *mediaFlags) applyContents(preset *client.Preset) error {
	if f.set.Changed("talos-version") {
		preset.TalosVersion = strings.TrimPrefix(f.talos, "v")
	}
	if f.set.Changed("extensions") {
		preset.InstallExtensions = media.FullNames(f.extensions)
	}
	if !f.set.Changed("initial-labels") {
		return nil
	}
	preset.MachineLabels = map[string]string{}
	for _, label := range f.labels {
		key, value, _ := strings.Cut(label, "=")
		key = strings.TrimSpace(key)
		if _, twice := preset.MachineLabels[key]; twice {
			return fmt.Errorf("--initial-labels sets %q twice; keep one", key)
		}
		preset.MachineLabels[key] = strings.TrimSpace(value)
	}
	return nil
}

func formatLabels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ",")
}

// presetToken returns the ID of the token with this name. Anything else is taken as an ID, which
// the server checks.
func presetToken(ctx context.Context, c *client.Client, nameOrID string) (string, error) {
	if nameOrID == "" {
		return "", nil
	}
	tokens, err := joinTokens(ctx, c)
	if err != nil && !client.IsPermissionDenied(err) {
		return "", err
	}
	tokens = slices.DeleteFunc(tokens, func(t joinToken) bool { return t.Name != nameOrID })
	switch len(tokens) {
	case 0:
		return nameOrID, nil
	case 1:
		return tokens[0].id, nil
	}
	return "", fmt.Errorf("%d join tokens are named %q; give --join-token an ID", len(tokens), nameOrID)
}
