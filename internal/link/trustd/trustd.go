// Package trustd signs workers' certificates as Talos's trustd does. A machine gets only what
// belongs to the cluster that its source address is a member of.
package trustd

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/util/pki"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/talos/security"
)

// Port is where a worker asks its cluster endpoint's host for a certificate.
const Port = 50001

const (
	certificateLifetime = 24 * time.Hour // as in Talos, which renews halfway through
	certificateBackdate = 24 * time.Hour // the machine's clock may be behind
	maxSigningRequest   = 32 << 10
	maxTrustdConns      = 4 // per source
)

// Trust is what it takes to sign for one cluster.
type Trust struct {
	// CA and Key are the cluster's Talos (OS) authority.
	CA  *x509.Certificate
	Key crypto.Signer
	// Standby is the PEM of the other CA during a rotation. A worker admits the clients of all that it is sent.
	Standby []byte
	// Token is the cluster's machine.token.
	Token string
}

// Serve signs the API certificates of workers until ctx ends, then closes the listener
// and returns nil. trustOf returns the Trust of the cluster that a source is a member of;
// any other source does not get past the TLS handshake.
func Serve(ctx context.Context, listener net.Listener, trustOf func(source netip.Addr) (Trust, bool)) error {
	t := &trustd{trustOf: trustOf, key: pki.NewKey()}
	service := link.GRPCService{
		Name: "trustd", MaxConns: maxTrustdConns, MaxStreams: 2, MaxRequestBytes: maxSigningRequest,
		Register: func(r grpc.ServiceRegistrar) { security.RegisterSecurityServiceServer(r, t) },
	}
	return service.Serve(ctx, listener, grpc.Creds(credentials.NewTLS(&tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         t.greet,
		SessionTicketsDisabled: true, // a machine can move to another cluster
	})))
}

type trustd struct {
	security.UnimplementedSecurityServiceServer
	trustOf func(netip.Addr) (Trust, bool)
	key     crypto.Signer
}

func (t *trustd) serverCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	trust, member := t.trustOf(link.Source(hello.Conn.RemoteAddr()))
	if !member {
		return nil, errors.New("the machine is in no cluster")
	}
	certificate, err := trust.sign(x509.Certificate{
		Subject:     pkix.Name{CommonName: "trustd"},
		IPAddresses: []net.IP{link.ServerAddress.AsSlice()},
	}, t.key.Public())
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: t.key}, nil
}

func (t *trustd) Certificate(ctx context.Context, request *security.CertificateRequest) (*security.CertificateResponse, error) {
	source := link.CallSource(ctx)
	trust, member := t.trustOf(source)
	tokens := metadata.ValueFromIncomingContext(ctx, "token")
	if !member || len(tokens) == 0 || !trust.accepts(tokens[0]) {
		return nil, status.Error(codes.Unauthenticated, "the token is not that of this machine's cluster")
	}
	csr, err := parseSigningRequest(request.GetCsr())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "cannot read the signing request: %v", err)
	}
	certificate, err := trust.sign(workerIdentity(csr, source), csr.PublicKey)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "cannot sign the request: %v", err)
	}
	return &security.CertificateResponse{Ca: append(pki.CertificatePEM(trust.CA), trust.Standby...), Crt: pki.CertificatePEM(certificate)}, nil
}

func parseSigningRequest(text []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("it is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return csr, csr.CheckSignature()
}

// workerIdentity keeps the names that a worker may have. An Organization would be a Talos
// role, and another link address another's identity. They are left out rather than refused,
// because an honest worker asks for every address it has ever had, and has no API without us.
func workerIdentity(csr *x509.CertificateRequest, source netip.Addr) x509.Certificate {
	foreign := func(address netip.Addr) bool { return joinargs.LinkPrefix.Contains(address) && address != source }
	foreignName := func(name string) bool {
		address, err := netip.ParseAddr(name)
		return err == nil && foreign(address)
	}

	var identity x509.Certificate
	if !foreignName(csr.Subject.CommonName) {
		identity.Subject.CommonName = csr.Subject.CommonName
	}
	for _, name := range csr.DNSNames {
		if !foreignName(name) {
			identity.DNSNames = append(identity.DNSNames, name)
		}
	}
	for _, ip := range csr.IPAddresses {
		if address, ok := netip.AddrFromSlice(ip); ok && !foreign(address) {
			identity.IPAddresses = append(identity.IPAddresses, ip)
		}
	}
	return identity
}

// accepts compares digests, so that not even the token's length shows in the timing.
func (t Trust) accepts(token string) bool {
	want, got := sha256.Sum256([]byte(t.Token)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1 && t.Token != ""
}

// sign issues a certificate that is good for serving and for nothing else.
func (t Trust) sign(identity x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	now := time.Now()
	identity.NotBefore, identity.NotAfter = now.Add(-certificateBackdate), now.Add(certificateLifetime)
	return pki.Pair{Certificate: t.CA, Key: t.Key}.Sign(x509.ExtKeyUsageServerAuth, identity, key)
}

// greet is serverCertificate for the handshake, which runs outside any call and its recovery.
func (t *trustd) greet(hello *tls.ClientHelloInfo) (certificate *tls.Certificate, err error) {
	panicked := tasks.Contain("a handshake with trustd", func() { certificate, err = t.serverCertificate(hello) })
	return certificate, errors.Join(panicked, err)
}
