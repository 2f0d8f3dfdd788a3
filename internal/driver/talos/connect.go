package talos

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
)

const (
	apiPort         = 50000
	maintenanceName = "maintenance-service.talos.dev"
	maxMessageBytes = 64 << 20
)

// Dialer opens a TCP connection over the link.
type Dialer func(ctx context.Context, target netip.AddrPort) (net.Conn, error)

type node struct {
	conn        *grpc.ClientConn
	socket      net.Conn
	machine     machine.MachineServiceClient
	state       cosi.StateClient
	maintenance bool
}

// Over returns a Connector that uses dial.
func Over(dial Dialer) Connector {
	return func(ctx context.Context, address netip.Addr, secrets *config.Secrets) (Node, error) {
		raw, err := dial(ctx, netip.AddrPortFrom(address, apiPort))
		if err != nil {
			return nil, err
		}
		socket, maintenance, err := handshake(ctx, raw, address, secrets)
		if err != nil {
			raw.Close()
			return nil, err
		}
		var used atomic.Bool
		conn, err := grpc.NewClient("passthrough:///"+netip.AddrPortFrom(address, apiPort).String(),
			grpc.WithTransportCredentials(insecure.NewCredentials()), // TLS is in place already
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
				if used.Swap(true) {
					return nil, errors.New("the connection to the machine was lost")
				}
				return socket, nil
			}),
			grpc.WithIdleTimeout(0), grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(),
			grpc.WithReadBufferSize(0), // TLS buffers already, and there is one of these for every machine
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		)
		if err != nil {
			socket.Close()
			return nil, err
		}
		return &node{
			conn: conn, socket: socket, maintenance: maintenance,
			machine: machine.NewMachineServiceClient(conn), state: cosi.NewStateClient(conn),
		}, nil
	}
}

// handshake learns the machine's mode from its certificate. WireGuard has already proved which
// machine this is, so the certificate only shows whose config it runs, and its dates, which come
// from a clock that may be wrong, are not held against it.
func handshake(ctx context.Context, raw net.Conn, address netip.Addr, secrets *config.Secrets) (net.Conn, bool, error) {
	var ca *config.Authority
	maintenance := false
	socket := tls.Client(raw, &tls.Config{
		NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			if maintenance = leaf.Subject.CommonName == maintenanceName; maintenance {
				return nil
			}
			if secrets == nil {
				return ErrForeign
			}
			trusted, err := secrets.Authorities(config.CATalos)
			if err != nil {
				return err
			}
			// During a rotation, a machine is sure to trust the CA that its own certificate is from.
			for _, ca = range trusted {
				if leaf.CheckSignatureFrom(ca.Certificate) == nil {
					return leaf.VerifyHostname(address.String())
				}
			}
			return ErrForeign
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if ca == nil {
				return &tls.Certificate{}, nil
			}
			// With os:impersonator, a forwarded call gets the role in its talos-role header.
			return ClientCertificate(ca, "roost", "os:admin", "os:impersonator")
		},
	})
	if err := socket.HandshakeContext(ctx); errors.Is(err, ErrForeign) {
		return nil, false, ErrForeign
	} else if err != nil {
		return nil, false, fmt.Errorf("TLS: %w", err)
	}
	return socket, maintenance, nil
}

func (n *node) Maintenance() bool      { return n.maintenance }
func (n *node) Conn() *grpc.ClientConn { return n.conn }

func (n *node) Close() {
	n.conn.Close()
	n.socket.Close() // gRPC takes it over only at the first call
}

// ClientCertificate issues a certificate for one connection. Its key never leaves the process, so
// it is valid for as long as its CA is, whatever a machine's clock says.
func ClientCertificate(ca *config.Authority, name string, groups ...string) (*tls.Certificate, error) {
	return ca.Issue(x509.ExtKeyUsageClientAuth, x509.Certificate{
		Subject:   pkix.Name{CommonName: name, Organization: groups},
		NotBefore: ca.Certificate.NotBefore, NotAfter: ca.Certificate.NotAfter,
	})
}
