package site

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/internal/driver/netboot"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	decideTimeout = 5 * time.Second
	maxDeciding   = 64
)

// Server is what a site asks of Roost about network boot.
type Server interface {
	DecideBoot(context.Context, *roost.DecideBootRequest, ...grpc.CallOption) (*roost.DecideBootResponse, error)
	NoteBoot(context.Context, *roost.NoteBootRequest, ...grpc.CallOption) (*roost.NoteBootResponse, error)
}

// BootOptions are the settings of network boot. Without Listen there is none.
type BootOptions struct {
	Listen, IPXEDir, CacheDir, CacheSize string
	Clients                              []string
	HTTPOnly, Discover                   bool
}

// AddFlags adds the flags that the server and the agent share.
func (o *BootOptions) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Listen, "netboot-listen", "", "serve network boot, with HTTP at this `IP:PORT` and proxy DHCP and TFTP on its interface")
	flags.BoolVar(&o.HTTPOnly, "netboot-http-only", false, "leave out DHCP and TFTP, which need privileged ports")
	flags.BoolVar(&o.Discover, "netboot-discover", false, "boot Talos on network cards that belong to no host")
	flags.StringVar(&o.IPXEDir, "netboot-ipxe-dir", "", "`directory` with iPXE's binaries (default: the system's package)")
	flags.StringVar(&o.CacheSize, "netboot-cache-size", "", "`size` of the image cache, such as 8GiB")
	flags.StringSliceVar(&o.Clients, "netboot-clients", nil, "`subnets` that may fetch boot scripts (default: that of --netboot-listen)")
}

func (o BootOptions) config() (netboot.Config, error) {
	config := netboot.Config{Listen: o.Listen, HTTPOnly: o.HTTPOnly, IPXEDir: o.IPXEDir, CacheDir: o.CacheDir}
	othersGiven := o.HTTPOnly || o.Discover || o.IPXEDir != "" || o.CacheSize != "" || len(o.Clients) > 0
	if o.Listen == "" && othersGiven {
		return config, errors.New("the other --netboot flags need --netboot-listen")
	}
	if o.CacheSize != "" {
		size, err := humanize.ParseBytes(o.CacheSize)
		if config.CacheBytes = int64(size); err != nil || config.CacheBytes < 1<<20 {
			return config, fmt.Errorf("--netboot-cache-size must be a size such as 8GiB, not %q", o.CacheSize)
		}
	}
	for _, text := range o.Clients {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return config, fmt.Errorf("--netboot-clients takes subnets such as 10.0.0.0/24, not %q", text)
		}
		config.Clients = append(config.Clients, prefix)
	}
	return config, nil
}

// boots passes questions and events on to the server, without letting a flood of them through.
type boots struct {
	server   Server
	discover bool
	deciding chan struct{}
	events   chan *roost.NoteBootRequest
}

func newBoots(server Server, discover bool) *boots {
	return &boots{server, discover, make(chan struct{}, maxDeciding), make(chan *roost.NoteBootRequest, 256)}
}

// Decide ignores a host while the server is away, so that its firmware goes on to its disk. It
// remembers nothing: the answer changes with an install, a wipe or a power-on, and a boot can follow at once.
func (b *boots) Decide(ctx context.Context, request netboot.Request) *roost.DecideBootResponse {
	select {
	case b.deciding <- struct{}{}:
		defer func() { <-b.deciding }()
	default:
		return &roost.DecideBootResponse{Reason: "too many hosts are asking at once"}
	}
	ctx, cancel := context.WithTimeout(ctx, decideTimeout)
	defer cancel()
	reply, err := b.server.DecideBoot(ctx, &roost.DecideBootRequest{Mac: request.MAC.String(), Arch: request.Arch, Discover: b.discover})
	if err != nil {
		return &roost.DecideBootResponse{Reason: "Roost could not decide: " + err.Error()}
	}
	return reply
}

func (b *boots) report(mac net.HardwareAddr, text string) {
	select {
	case b.events <- &roost.NoteBootRequest{Mac: mac.String(), Text: text}:
	default:
	}
}

func (b *boots) forward(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-b.events:
			ctx, cancel := context.WithTimeout(ctx, decideTimeout)
			_, _ = b.server.NoteBoot(ctx, event) // the trail is for people, and may have gaps
			cancel()
		}
	}
}
