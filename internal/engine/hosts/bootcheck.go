package hosts

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/roost"
)

// siteArgs are the kernel arguments that only a preset can give a host's image, and without which
// a machine that was started with them may never reach Roost.
var siteArgs = []string{"ip", "bond", "vlan", "talos.environment"}

// checkBoot says why Roost could not bring a host back once its system disk is blank. It comes
// before a member leaves its cluster for a wipe, and before each wipe of a system disk.
func (h *host) checkBoot(ctx context.Context, in input) error {
	if _, err := h.readPower(ctx, in); err != nil {
		return err
	}
	if !in.CanBoot() {
		return errors.New("Roost has no way to boot it; " + lifecycle.BootRemedy) //nolint:staticcheck // a name
	}
	if err := h.checkPreset(in); err != nil {
		return err
	}
	files, err := h.bootFiles(ctx, in, in.Start(true, version.Version{}))
	if err != nil {
		return err
	}
	check := &roost.BootCheck{Source: in.Source, Arch: archOf(in), KernelUrl: files.Kernel, InitramfsUrl: files.Initramfs, CmdlineUrl: files.Cmdline}
	if in.Source == roost.BMCCommand_SOURCE_VIRTUAL_MEDIA {
		check = &roost.BootCheck{Source: in.Source, IsoUrl: files.ISO}
		// A site without network boot has no cache, so the BMC goes to the factory itself.
		if !h.servesBoot(in.Spec.Site) {
			if err := checkServed(ctx, files.ISO); err != nil {
				return fmt.Errorf("its image cannot be had: %w", err)
			}
		}
	}
	_, err = h.command(ctx, in, &roost.BMCCommand{Action: roost.BMCCommand_READ_POWER, BootCheck: check})
	return err
}

// checkPreset compares the image that the host would boot with what its machine needed so far.
func (h *host) checkPreset(in input) error {
	m, preset := in.Machine, presetOf(h.Store.Snapshot(), in.Spec)
	if m.Identity == nil || m.Seen.Hardware == nil {
		return nil
	}
	if m.Seen.Hardware.Security.SecureBoot && !preset.GetSecureBoot() {
		return errors.New("it has Secure Boot on, and its image is not signed; give it a media preset for Secure Boot")
	}
	for _, name := range siteArgs {
		isIt := func(arg string) bool { return strings.HasPrefix(arg, name+"=") }
		if slices.ContainsFunc(m.Identity.Origin.KernelArgs, isIt) && !slices.ContainsFunc(strings.Fields(preset.GetKernelArgs()), isIt) {
			return fmt.Errorf("it reached Roost with the kernel argument %s=, which its image lacks; give it a media preset that has it", name)
		}
	}
	return nil
}

// checkServed begins a download, and drops it. Its error does not hold the URL, which leads to a join token.
func checkServed(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, slowCommandTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return errors.Unwrap(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the image factory answered %s", response.Status)
	}
	return nil
}
