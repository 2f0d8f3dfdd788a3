package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/internal/sim/wglink"
	"github.com/roostmetal/roost/proto/talos/security"
)

const certificateLifetime = 24 * time.Hour

// certificateRequest is everything whose change calls for a new API certificate.
type certificateRequest struct {
	subject pki.Subject
	ca      nodeconfig.KeyPair
}

// certificateRequest is locked.
func (b *boot) certificateRequest() certificateRequest {
	names := slices.Concat(b.ownNames(), b.active.Machine.CertSANs)
	return certificateRequest{pki.Subject{CommonName: b.fqdn(), Names: names, Usage: pki.Server, Lifetime: certificateLifetime}, b.active.Machine.CA}
}

// endpointOnLink returns the cluster endpoint if it is a link address. Locked.
func (b *boot) endpointOnLink() netip.AddrPort {
	endpoint := b.endpoint()
	addr, err := netip.ParseAddr(endpoint.Hostname())
	if err != nil || !wglink.IsLinkAddress(addr) {
		return netip.AddrPort{}
	}
	port, err := strconv.ParseUint(endpoint.Port(), 10, 16)
	if err != nil {
		port = 443
	}
	return netip.AddrPortFrom(addr, uint16(port))
}

// keepCertified opens the API with its first certificate, and renews that when due or outdated.
func (b *boot) keepCertified() {
	var failure string
	for b.ctx.Err() == nil {
		var request certificateRequest
		b.locked(func() { request = b.certificateRequest() })
		cert, err := b.obtainCertificate(request)
		wait := certificateLifetime / 2
		if err != nil {
			wait = b.fleet.timer(retryInterval)
		}
		b.react(func() {
			if err == nil {
				if b.certificate = &cert; b.api == nil {
					b.serveConfigured()
				}
			} else if failure != err.Error() {
				failure = err.Error()
				b.warnf("the API has no certificate yet: %v", err)
			}
		})
		ctx, cancel := context.WithTimeout(b.ctx, wait)
		_ = b.await(ctx, func() bool { return !reflect.DeepEqual(request, b.certificateRequest()) })
		cancel()
	}
}

func (b *boot) obtainCertificate(request certificateRequest) (tls.Certificate, error) {
	if len(request.ca.Key) > 0 {
		ca, err := pki.LoadAuthority(request.ca.Cert, request.ca.Key)
		if err != nil {
			return tls.Certificate{}, fmt.Errorf("machine.ca: %w", err)
		}
		return ca.IssueTLS(request.subject)
	}
	pair, err := pki.NewRequest(request.subject)
	if err != nil {
		return tls.Certificate{}, err
	}
	if pair.Cert, err = b.askTrustd(pair.Cert); err != nil {
		return tls.Certificate{}, fmt.Errorf("trustd: %w", err)
	}
	return pair.TLS()
}

// askTrustd goes to the cluster endpoint's host. If that is on the link nobody else is asked,
// as on a site that cannot reach the discovery service.
func (b *boot) askTrustd(csr []byte) ([]byte, error) {
	b.mu.Lock()
	host, token, roots := b.endpointOnLink().Addr(), b.active.Machine.Token, b.authorities()
	controlPlanes := b.neighbours((*lan.Tx).ControlPlanes)
	b.mu.Unlock()

	dial := func(ctx context.Context, address string) (net.Conn, error) { return b.link.Dial(ctx, "tcp", address) }
	if !host.IsValid() {
		if len(controlPlanes) == 0 {
			return nil, errors.New("no control plane is up")
		}
		host = controlPlanes[0].Address
		dial = func(ctx context.Context, _ string) (net.Conn, error) {
			return b.fleet.options.Network.Dial(ctx, controlPlanes[0], trustdPort)
		}
	}
	conn, err := wglink.NewClient(netip.AddrPortFrom(host, trustdPort).String(), &tls.Config{RootCAs: roots}, dial)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(b.ctx, "token", token), callTimeout)
	defer cancel()
	response, err := security.NewSecurityServiceClient(conn).Certificate(ctx, &security.CertificateRequest{Csr: csr})
	return response.GetCrt(), err
}

// neighbours lists hosts of the cluster that the machine can reach. Locked.
func (b *boot) neighbours(list func(*lan.Tx) []lan.Host) (hosts []lan.Host) {
	if !b.faults.isolated {
		b.services.segment.View(func(tx *lan.Tx) { hosts = list(tx) })
	}
	return hosts
}

// serveTrustd answers one worker on the node network.
func (b *boot) serveTrustd(conn net.Conn) {
	b.mu.Lock()
	cert, section := *b.certificate, b.active.Machine
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(b.ctx, callTimeout)
	defer cancel()
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&cert)))
	defer server.Stop()
	security.RegisterSecurityServiceServer(server, trustd{section: section})
	listener := newListener(ctx)
	go listener.deliver(conn)
	_ = server.Serve(listener)
}

type trustd struct {
	security.UnimplementedSecurityServiceServer
	section *nodeconfig.Machine
}

func (t trustd) Certificate(ctx context.Context, request *security.CertificateRequest) (*security.CertificateResponse, error) {
	if !slices.Equal(metadata.ValueFromIncomingContext(ctx, "token"), []string{t.section.Token}) {
		return nil, status.Error(codes.Unauthenticated, "invalid token")
	}
	ca, err := pki.LoadAuthority(t.section.CA.Cert, t.section.CA.Key)
	if err != nil {
		return nil, err
	}
	cert, err := ca.SignRequest(request.GetCsr())
	return &security.CertificateResponse{Ca: t.section.CA.Cert, Crt: cert}, err
}
