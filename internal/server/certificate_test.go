package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

type certificate struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

// issue makes a certificate for 127.0.0.1, which signs itself when there is no parent.
func issue(t *testing.T, parent *certificate, changes ...func(*x509.Certificate)) *certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{{127, 0, 0, 1}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	for _, change := range changes {
		change(template)
	}
	if parent == nil {
		parent = &certificate{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Certificate, key.Public(), parent.key)
	require.NoError(t, err)
	parsed, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return &certificate{parsed, key}
}

func authority(c *x509.Certificate) { c.IsCA, c.BasicConstraintsValid = true, true }

func encode(all ...*certificate) (text []byte) {
	for _, c := range all {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return text
}

func fromFiles(t *testing.T, chain []*certificate, bundle ...*certificate) func(*server.Config) {
	dir := t.TempDir()
	key, err := x509.MarshalECPrivateKey(chain[0].key)
	require.NoError(t, err)
	return func(c *server.Config) {
		c.TLSCert, c.TLSKey = write(t, encode(chain...), dir, "cert"), write(t, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}), dir, "key")
		if len(bundle) > 0 {
			c.TLSCA = write(t, encode(bundle...), dir, "ca")
		}
	}
}

func TestMachinesJoinThroughACertificateFromFiles(t *testing.T) {
	t.Parallel()
	root, alone := issue(t, nil, authority), issue(t, nil)
	middle := issue(t, root, authority)
	leaf := issue(t, middle)
	for name, tt := range map[string]struct {
		files func(*server.Config)
		root  *certificate
	}{
		"self-signed":        {fromFiles(t, []*certificate{alone}), alone},
		"root in the chain":  {fromFiles(t, []*certificate{leaf, middle, root}), root},
		"root from a bundle": {fromFiles(t, []*certificate{leaf, middle}, issue(t, nil, authority), root), root},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := servertest.Start(t, tt.files)
			require.Equal(t, encode(tt.root), read(t, s.Config.DataDir, "ca.pem"))
			s.Boot(sim.Options{KernelArgs: s.KernelArgs(true)})
			s.AwaitMachines(resource.LabelReadyToUse, 1)
		})
	}
}

func TestACertificateThatMachinesWouldRefuseIsRefusedFirst(t *testing.T) {
	t.Parallel()
	root := issue(t, nil, authority)
	// As large as a root with a 4096-bit RSA key.
	large := issue(t, nil, authority, func(c *x509.Certificate) {
		c.SubjectKeyId = make([]byte, 1000)
		rand.Read(c.SubjectKeyId)
	})
	for want, files := range map[string]func(*server.Config){
		"is not for the advertised address":      fromFiles(t, []*certificate{issue(t, nil, func(c *x509.Certificate) { c.IPAddresses = nil })}),
		"does not verify against --tls-ca":       fromFiles(t, []*certificate{issue(t, root)}, issue(t, nil, authority)),
		"expired on":                             fromFiles(t, []*certificate{issue(t, nil, func(c *x509.Certificate) { c.NotAfter = c.NotBefore })}),
		"would be refused by machines":           fromFiles(t, []*certificate{issue(t, root), issue(t, nil, authority)}),
		"too long for the kernel's command line": fromFiles(t, []*certificate{issue(t, large)}, large),
	} {
		config := server.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", WireGuardListen: "127.0.0.1:0", ImageFactory: "http://127.0.0.1"}
		files(&config)
		require.ErrorContains(t, refusal(t, config), want)
	}
}

func TestAChangeThatWouldStrandMachinesIsReported(t *testing.T) {
	t.Parallel()
	const stranded = "will refuse this certificate when they next boot"
	var log servertest.Log
	s := servertest.Start(t, log.Capture(t))
	m := s.Boot(sim.Options{})[0]
	s.AwaitMachines(resource.LabelReadyToUse, 1)
	joinedBy := func(host string) {
		require.NoError(t, s.Store().Update(t.Context(), func(tx *store.Tx) error {
			next := *store.Machines.Get(tx, m.UUID())
			next.Origin = fleet.Origin{TrustRoot: next.Origin.TrustRoot, KernelArgs: slices.Concat([]string{"siderolink.api=https://" + host}, next.Origin.KernelArgs)}
			store.Machines.Put(tx, next.ID, &next)
			return nil
		}))
		s.Restart()
	}
	joinedBy("former-name.localhost")
	require.NotContains(t, log.String(), stranded, "Roost's own certificate keeps the names that machines know")

	joinedBy("röst.localhost")
	_, err := s.Client(s.Env[keyVariable]).Management().Omniconfig(t.Context())
	require.NoError(t, err, "a name that no certificate can hold does not take TLS down")
	joinedBy("127.0.0.1")

	before := len(log.String())
	fromFiles(t, []*certificate{issue(t, issue(t, nil, authority))})(&s.Config)
	s.Restart()
	require.Contains(t, log.String()[before:], stranded)
	require.Contains(t, log.String()[before:], "name its CA with --tls-ca")
}
