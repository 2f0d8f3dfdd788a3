package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func TestAWildcardCertificateForServices(t *testing.T) {
	t.Parallel()
	wildcard := issue(t, nil, func(c *x509.Certificate) { c.DNSNames = []string{"*.apps.localhost"} })
	var files server.Config
	fromFiles(t, []*certificate{wildcard})(&files)
	s := servertest.Start(t, func(c *server.Config) {
		c.Kubernetes = server.Kubernetes{WorkloadDomain: "*.Apps.localhost.", WorkloadCert: files.TLSCert, WorkloadKey: files.TLSKey}
	})
	for host, root := range map[string][]byte{"web--prod.apps.localhost": encode(wildcard), "127.0.0.1": read(t, s.Config.DataDir, "ca.pem")} {
		conn, err := tls.Dial("tcp", s.Config.Listen, trusting(t, root, host))
		require.NoError(t, err, host)
		conn.Close()
	}

	s.Stop()
	for want, settings := range map[string]server.Kubernetes{
		"is not for *.proxy.localhost":    {WorkloadCert: files.TLSCert, WorkloadKey: files.TLSKey},
		"--workload-tls-key go together":  {WorkloadCert: files.TLSCert},
		"with no scheme or port":          {WorkloadDomain: "https://apps.localhost"},
		"--break-glass-ttl must be above": {BreakGlass: true},
	} {
		s.Config.Kubernetes = settings
		require.ErrorContains(t, refusal(t, s.Config), want)
	}
}
