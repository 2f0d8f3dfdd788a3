package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	trailLength = 30
	maxTrails   = 4096
)

var verdicts = map[roost.DecideBootResponse_Verdict]string{
	roost.DecideBootResponse_IGNORE: "is ignored", roost.DecideBootResponse_DISK: "is sent to its disk", roost.DecideBootResponse_TALOS: "is to boot Talos",
}

// DecideBoot is the one decision on what a network card boots, whichever protocol it asks by.
func (c *Controller) DecideBoot(ctx context.Context, site string, request *roost.DecideBootRequest) (*roost.DecideBootResponse, error) {
	mac, err := net.ParseMAC(request.Mac)
	if err != nil || !slices.Contains([]string{"", "amd64", "arm64"}, request.Arch) {
		return nil, refusef("a boot request needs a MAC address, and amd64 or arm64")
	}
	reply, in := &roost.DecideBootResponse{}, input{}
	arch, release := request.Arch, version.Version{}
	r := c.Store.Snapshot()
	if h := c.hostWith(r, mac.String()); h != nil {
		in, _ = h.gather(r)
	}
	switch {
	case in.Host == nil:
		reply.Verdict, reply.Reason = c.decideStranger(r, mac.String(), request.Discover)
	case in.Spec.Site != site:
		reply.Reason = fmt.Sprintf("it asks at %s, and host %s is at %s", siteName(site), in.Host.Name, siteName(in.Spec.Site))
	default:
		reply.Verdict, reply.Reason = lifecycle.Boot(in.Input)
		arch, release = cmp.Or(arch, archOf(in)), cmp.Or(in.Host.Start, in.Start(true, release)).Release
	}
	if reply.Verdict == roost.DecideBootResponse_TALOS {
		files, err := c.talosFor(ctx, site, in.Spec, release, arch, roost.BMCCommand_SOURCE_NETWORK)
		if err != nil {
			reply.Verdict, reply.Reason = roost.DecideBootResponse_IGNORE, "Talos cannot be had for it: "+err.Error()
		} else {
			reply.KernelUrl, reply.InitramfsUrl, reply.CmdlineUrl = files.Kernel, files.Initramfs, files.Cmdline
		}
	}
	c.trails.add(mac.String(), fmt.Sprintf("%s %s: %s", mac, verdicts[reply.Verdict], reply.Reason))
	return reply, nil
}

// hostWith returns the host that has a network card, by its own word or by its machine's.
func (c *Controller) hostWith(r store.Reader, mac string) *host {
	records := store.Hosts.By(r, store.MAC(mac))
	if at := slices.IndexFunc(records, func(h *fleet.Host) bool { return h.BootMAC == mac }); at >= 0 {
		return c.hosts.Get(records[at].Name)
	}
	if len(records) == 0 {
		for _, id := range store.MachinesWith(r, mac) {
			records = append(records, store.Hosts.By(r, store.OnMachine(id))...)
		}
	}
	if len(records) != 1 {
		return nil
	}
	return c.hosts.Get(records[0].Name)
}

func (c *Controller) decideStranger(r store.Reader, mac string, discover bool) (roost.DecideBootResponse_Verdict, string) {
	if !discover {
		return roost.DecideBootResponse_IGNORE, "it belongs to no host, and discovery is off"
	}
	for _, id := range store.MachinesWith(r, mac) {
		if m := c.Engine.Machine(r, id); m.Seen.Hardware.Installed() || m.Touched() {
			return roost.DecideBootResponse_DISK, "Talos is installed on machine " + id
		}
	}
	return roost.DecideBootResponse_TALOS, "it belongs to no host, and discovery is on"
}

// NoteBoot adds what a site saw to a network card's trail.
func (c *Controller) NoteBoot(site string, request *roost.NoteBootRequest) {
	if mac, err := net.ParseMAC(request.Mac); err == nil {
		c.trails.add(mac.String(), fmt.Sprintf("%s at %s: %s", mac, siteName(site), printable(request.Text)))
	}
}

func siteName(site string) string {
	if site == "" {
		return "the server"
	}
	return "site " + site
}

// ownSite answers the network boot that the server itself serves.
type ownSite struct{ c *Controller }

func (o ownSite) DecideBoot(ctx context.Context, request *roost.DecideBootRequest, _ ...grpc.CallOption) (*roost.DecideBootResponse, error) {
	return o.c.DecideBoot(ctx, "", request)
}

func (o ownSite) NoteBoot(_ context.Context, request *roost.NoteBootRequest, _ ...grpc.CallOption) (*roost.NoteBootResponse, error) {
	o.c.NoteBoot("", request)
	return &roost.NoteBootResponse{}, nil
}

// trails has the latest boot events of each MAC. They are not stored: anyone on a site's network
// can cause them.
type trails struct {
	mu    sync.Mutex
	byMAC *lru.Cache[string, []fleet.HostEvent]
}

func newTrails() *trails {
	byMAC, _ := lru.New[string, []fleet.HostEvent](maxTrails) // fails only for a size below 1
	return &trails{byMAC: byMAC}
}

// add moves a line that is there already to the end, so that retries do not crowd out the rest.
func (t *trails) add(mac, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	events := slices.DeleteFunc(t.of(mac), func(e fleet.HostEvent) bool { return e.Text == text })
	t.byMAC.Add(mac, append(events[max(0, len(events)-trailLength+1):], fleet.HostEvent{At: time.Now(), Text: text}))
}

func (t *trails) of(mac string) []fleet.HostEvent {
	events, _ := t.byMAC.Peek(mac)
	return slices.Clone(events)
}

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
