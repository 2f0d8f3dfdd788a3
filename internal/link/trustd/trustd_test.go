package trustd

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/pki"
	"github.com/roostmetal/roost/proto/talos/security"
)

func newTrust(t *testing.T, token string) Trust {
	t.Helper()
	_, key, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	ca, err := pki.NewAuthority(x509.Certificate{Subject: pkix.Name{Organization: []string{"talos"}}, NotAfter: time.Now().Add(time.Hour)}, key)
	require.NoError(t, err)
	return Trust{CA: ca.Certificate, Key: key, Token: token}
}

// fromSource makes loopback connections look as if they came over the link.
type fromSource struct {
	net.Listener
	source netip.Addr
}

func (l fromSource) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return sourcedConn{conn, l.source}, err
}

type sourcedConn struct {
	net.Conn
	source netip.Addr
}

func (c sourcedConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: c.source.AsSlice()} }

func TestTrustd(t *testing.T) {
	worker, foreigner, tokenless := link.NewAddress(), link.NewAddress(), link.NewAddress()
	clusters := map[netip.Addr]Trust{worker: newTrust(t, "ours"), foreigner: newTrust(t, "theirs"), tokenless: newTrust(t, "")}
	ask := func(source netip.Addr, ca *x509.Certificate, token string, csr []byte) (*security.CertificateResponse, error) {
		listener, stopped := testtool.Listen(t), make(chan error)
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			stopped <- Serve(ctx, fromSource{listener, source}, func(source netip.Addr) (Trust, bool) {
				trust, ok := clusters[source]
				return trust, ok
			})
		}()
		defer func() { stop(); assert.NoError(t, <-stopped) }()

		roots := x509.NewCertPool()
		roots.AddCert(ca)
		conn, err := grpc.NewClient(listener.Addr().String(),
			grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: link.ServerAddress.String()})))
		require.NoError(t, err)
		defer conn.Close()
		return security.NewSecurityServiceClient(conn).Certificate(metadata.AppendToOutgoingContext(ctx, "token", token), &security.CertificateRequest{Csr: csr})
	}

	public, key, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:     pkix.Name{CommonName: "worker-1", Organization: []string{"os:admin"}},
		DNSNames:    []string{"worker-1", link.ServerAddress.String()},
		IPAddresses: []net.IP{worker.AsSlice(), link.ServerAddress.AsSlice(), foreigner.AsSlice(), {192, 0, 2, 7}},
	}, key)
	require.NoError(t, err)
	csr := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	ours := clusters[worker].CA

	reply, err := ask(worker, ours, "ours", csr)
	require.NoError(t, err)
	assert.Equal(t, pki.CertificatePEM(ours), reply.GetCa())
	block, _ := pem.Decode(reply.GetCrt())
	issued, err := x509.ParseCertificate(block.Bytes)
	require.NoError(t, err)
	require.NoError(t, issued.CheckSignatureFrom(ours))
	assert.Equal(t, public, issued.PublicKey)
	assert.Equal(t, "CN=worker-1", issued.Subject.String())
	assert.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, issued.ExtKeyUsage)
	assert.Equal(t, []string{"worker-1"}, issued.DNSNames)
	assert.Equal(t, []net.IP{worker.AsSlice(), {192, 0, 2, 7}}, issued.IPAddresses)

	der[len(der)-1]++
	forged := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	for name, tt := range map[string]struct {
		source netip.Addr
		ca     *x509.Certificate
		token  string
		csr    []byte
		want   codes.Code
	}{
		"a wrong token":                {worker, ours, "theirs", csr, codes.Unauthenticated},
		"our token in another cluster": {foreigner, clusters[foreigner].CA, "ours", csr, codes.Unauthenticated},
		"an empty token":               {tokenless, clusters[tokenless].CA, "", csr, codes.Unauthenticated},
		"a machine in no cluster":      {link.NewAddress(), ours, "ours", csr, codes.Unavailable},
		"not a request":                {worker, ours, "ours", []byte("hello"), codes.InvalidArgument},
		"a bad signature":              {worker, ours, "ours", forged, codes.InvalidArgument},
	} {
		_, err := ask(tt.source, tt.ca, tt.token, tt.csr)
		assert.Equal(t, tt.want, status.Code(err), name)
	}
}

func TestAPanicCostsOneHandshakeWithTrustd(t *testing.T) {
	listener, trust, stopped := testtool.Listen(t), newTrust(t, "ours"), make(chan error)
	var handshakes atomic.Int32
	go func() {
		stopped <- Serve(t.Context(), listener, func(netip.Addr) (Trust, bool) {
			if handshakes.Add(1) == 1 {
				panic("a bug")
			}
			return trust, true
		})
	}()
	t.Cleanup(func() { <-stopped })
	shakeHands := func() error {
		conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
		if err == nil {
			conn.Close()
		}
		return err
	}
	require.Error(t, shakeHands())
	require.NoError(t, shakeHands())
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
