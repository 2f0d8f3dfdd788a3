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
	"strconv"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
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

// Direct reaches a machine on its own network, as talosctl does.
type Direct struct{ node node }

// DialDirect prepares calls to a target through an endpoint, which may have a port.
func DialDirect(endpoint, target string, trust *tls.Config) (*Direct, error) {
	endpoint = strings.TrimPrefix(endpoint, "https://")
	if _, _, err := net.SplitHostPort(endpoint); err != nil {
		endpoint = net.JoinHostPort(strings.Trim(endpoint, "[]"), strconv.Itoa(apiPort))
	}
	route := func(ctx context.Context) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "node", target)
	}
	conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(credentials.NewTLS(trust)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return next(route(ctx), method, request, reply, cc, options...)
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			return next(route(ctx), desc, cc, method, options...)
		}))
	if err != nil {
		return nil, err
	}
	return &Direct{node{conn: conn, machine: machine.NewMachineServiceClient(conn), state: cosi.NewStateClient(conn)}}, nil
}

// Close ends the connection.
func (d *Direct) Close() { d.node.conn.Close() }

// Survey is what a running machine says of itself.
type Survey struct {
	UUID     string
	Hardware *fleet.Hardware
	Status   fleet.Status
	fleet.Reading
}

// Survey reads the machine. It needs the role os:admin.
func (d *Direct) Survey(ctx context.Context) (*Survey, error) {
	n, s := &d.node, &Survey{}
	var err error
	if s.Hardware, err = n.Hardware(ctx); err != nil {
		return nil, err
	}
	var system resources.SystemInformationSpec
	var status resources.MachineStatusSpec
	err = errors.Join(n.Config(ctx, &s.Reading), n.Workloads(ctx, true, &s.Reading),
		n.get(ctx, resources.NamespaceHardware, resources.TypeSystemInformation, resources.IDSystemInformation, &system),
		n.get(ctx, resources.NamespaceRuntime, resources.TypeMachineStatus, resources.IDMachineStatus, &status))
	s.UUID, s.Status = strings.ToLower(Text(system.Uuid)), StatusOf(status.Stage, status.Status)
	return s, err
}

// Rehearse asks whether the machine would take a config without a reboot.
func (d *Direct) Rehearse(ctx context.Context, data []byte) error {
	_, err := d.node.machine.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: data, Mode: modes[ModeNoReboot], DryRun: true})
	return outcome(err)
}

// Apply gives the machine a config, and fails rather than reboot it.
func (d *Direct) Apply(ctx context.Context, data []byte) error {
	return d.node.Apply(ctx, data, ModeNoReboot, 0)
}
