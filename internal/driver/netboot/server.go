// Package netboot starts hosts from the network: proxy DHCP, TFTP and HTTP lead their firmware to
// iPXE, and iPXE to a kernel that is cached at the site.
//
// It hands out no addresses, so it runs beside the site's DHCP server. It decides nothing: every
// request of every protocol is put to one Decider. No part of a request becomes a file's path
// or an address to fetch.
package netboot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/roostmetal/roost/proto/roost"
)

// DefaultCacheBytes holds about twenty Talos images.
const DefaultCacheBytes = 4 << 30

// Config is the settings of a Server.
type Config struct {
	// Listen is the IP:PORT of HTTP. DHCP and TFTP use their standard ports, on that address's interface.
	Listen string
	// HTTPOnly leaves out DHCP and TFTP, and so needs neither privileges nor iPXE's binaries.
	HTTPOnly bool
	// IPXEDir holds iPXE's binaries. The default is the system's package.
	IPXEDir  string
	CacheDir string
	// CacheBytes bounds CacheDir. Zero means DefaultCacheBytes.
	CacheBytes int64
	// Clients are the subnets that may boot, and so read the join token. The default is Listen's own.
	Clients []netip.Prefix
	Decider Decider
	// Report, if set, is told each step of a boot. It is called from many goroutines and must not block.
	Report func(mac net.HardwareAddr, event string)
	Log    *slog.Logger
}

// Server serves network boot on one interface.
type Server struct {
	config    Config
	address   netip.AddrPort
	link      net.Interface
	loaders   map[platform]loader
	cache     *cache
	lastEvent *lru.Cache[string, reported]

	web             net.Listener
	dhcp, pxe, tftp *net.UDPConn
	opened          []io.Closer
}

// Listen checks the settings and takes the ports. Call Serve or Close afterwards.
func Listen(config Config) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Server{config: config}
	s.lastEvent, _ = lru.New[string, reported](4096) // fails only for a size below 1
	if err := s.open(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) open() (err error) {
	if err := s.locate(); err != nil {
		return err
	}
	if s.loaders, err = findLoaders(s.config); err != nil {
		return err
	}
	if s.cache, err = openCache(s.config.CacheDir, cmp.Or(s.config.CacheBytes, DefaultCacheBytes), s.config.Log); err != nil {
		return fmt.Errorf("cannot use the image cache: %w", err)
	}
	s.opened = append(s.opened, s.cache)
	if s.web, err = net.Listen("tcp", s.address.String()); err != nil {
		return err
	}
	s.opened = append(s.opened, s.web)
	s.address = netip.AddrPortFrom(s.address.Addr(), uint16(s.web.Addr().(*net.TCPAddr).Port))
	if s.config.HTTPOnly {
		return nil
	}
	// Broadcasts reach only a socket that is bound to no address.
	if s.dhcp, err = s.listenUDP(DHCP, netip.IPv4Unspecified(), dhcpPort); err != nil {
		return err
	}
	if s.pxe, err = s.listenUDP(DHCP, s.address.Addr(), pxePort); err != nil {
		return err
	}
	s.tftp, err = s.listenUDP(TFTP, s.address.Addr(), tftpPort)
	return err
}

// locate finds the interface and the subnet of the address to listen on.
func (s *Server) locate() (err error) {
	s.address, err = netip.ParseAddrPort(s.config.Listen)
	ip := s.address.Addr()
	if err != nil || ip.IsUnspecified() {
		return fmt.Errorf("%q is not an address that hosts can be sent to; give this machine's IP:PORT on their network, such as 10.0.0.2:8081", s.config.Listen)
	}
	if !ip.Is4() && !s.config.HTTPOnly {
		return fmt.Errorf("proxy DHCP needs an IPv4 address, and %s is not one", ip)
	}
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	var have []netip.Addr
	for _, link := range links {
		addresses, _ := link.Addrs() // an interface may go at any time
		for _, address := range addresses {
			subnet, err := netip.ParsePrefix(address.String())
			if err != nil {
				continue
			}
			have = append(have, subnet.Addr())
			if onLoopback := ip.IsLoopback() && subnet.Contains(ip); onLoopback || subnet.Addr() == ip {
				if s.link = link; len(s.config.Clients) == 0 {
					s.config.Clients = []netip.Prefix{subnet.Masked()}
				}
				return nil
			}
		}
	}
	return fmt.Errorf("no interface of this machine has the address %s; it has %v", ip, have)
}

func (s *Server) listenUDP(protocol Protocol, ip netip.Addr, port uint16) (*net.UDPConn, error) {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, port)))
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%s needs UDP port %d, which is privileged; grant CAP_NET_BIND_SERVICE, or use --netboot-http-only", protocol, port)
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s needs UDP port %d, which another program has; run on another machine than the site's %[1]s server, or use --netboot-http-only", protocol, port)
	case err != nil:
		return nil, err
	}
	s.opened = append(s.opened, conn)
	return conn, nil
}

// URL returns the address of the HTTP server.
func (s *Server) URL() string { return "http://" + s.address.String() }

// Serve answers hosts until ctx ends, and then closes the server.
func (s *Server) Serve(ctx context.Context) error {
	defer s.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serveHTTP(ctx) })
	if !s.config.HTTPOnly {
		group.Go(func() error { return s.serveDHCP(ctx, s.dhcp, dhcpPort) })
		group.Go(func() error { return s.serveDHCP(ctx, s.pxe, pxePort) })
		group.Go(func() error { return s.serveTFTP(ctx, s.tftp) })
	}
	return group.Wait()
}

// Close gives up the ports and ends the downloads of a server that is not serving.
func (s *Server) Close() {
	for _, opened := range s.opened {
		opened.Close()
	}
}

// Publish caches an ISO, and returns an address at this site for a BMC to mount. Only who knows url
// can work that address out. The download goes on after ctx ends, for the next call to find.
func (s *Server) Publish(ctx context.Context, url string) (string, error) {
	name := cacheKey(url) + isoSuffix
	file, err := s.cache.fetch(ctx, url, name)
	if err != nil {
		return "", fmt.Errorf("cannot cache the ISO at the site: %w", err)
	}
	return s.URL() + "/media/" + name, file.Close()
}

func (s *Server) admits(ip netip.Addr) bool {
	return slices.ContainsFunc(s.config.Clients, func(subnet netip.Prefix) bool { return subnet.Contains(ip.Unmap()) })
}

func outsider(ip netip.Addr) string {
	return fmt.Sprintf("refused, since %s is outside the subnets that may boot; add its subnet to --netboot-clients", ip.Unmap())
}

// Prepare caches the files of a boot ahead of it, and says why the site could not serve that boot.
// The downloads go on after ctx ends.
func (s *Server) Prepare(ctx context.Context, arch string, decision *roost.DecideBootResponse) error {
	p := uefiAMD64
	if arch == uefiARM64.arch {
		p = uefiARM64
	}
	// Which firmware the host has shows only when it boots, so any iPXE for its processor will do.
	hasLoader := s.config.HTTPOnly
	for candidate := range s.loaders {
		hasLoader = hasLoader || candidate.arch == p.arch
	}
	if !hasLoader {
		return errors.New(missingLoader(p))
	}
	if _, err := s.cmdline(ctx, p, decision); err != nil {
		return fmt.Errorf("its image cannot be had: %w", err)
	}
	for _, url := range []string{decision.KernelUrl, decision.InitramfsUrl} {
		file, err := s.cache.fetch(ctx, url, cacheKey(url))
		if err != nil {
			return fmt.Errorf("its image cannot be had: %w", err)
		}
		file.Close()
	}
	return nil
}
