package frontdoor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/acme"
	"golang.org/x/time/rate"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestACMEHostsCertifyOnlyTheNamesThatAreKept(t *testing.T) {
	t.Parallel()
	listener := listen(t, "127.0.0.1:0")
	ca := startPebble(t, listener, 90*day)
	settings, _ := acmeSettings(t, ca.directoryURL, ca.directoryRoots)
	settings.Bound = boundTo(listener)
	hosts := NewACMEHosts(settings)
	hosts.newNames = rate.NewLimiter(0, 2)
	d := startDoorWith(t, listener, &tls.Config{NextProtos: []string{acme.ALPNProto}, GetCertificate: hosts.GetCertificate}, nil, defaultLimits)

	const first, second, third = "a--prod.proxy.localhost", "b--prod.proxy.localhost", "c--prod.proxy.localhost"
	listed, unlist := context.WithCancel(t.Context())
	defer unlist()
	for _, host := range []string{first, second} {
		require.NoError(t, hosts.Keep(listed, host))
	}
	for _, host := range []string{first, second} {
		var served *x509.Certificate
		testtool.Await(t, host, func() bool { served = d.served(host); return served != nil })
		require.Equal(t, []string{host}, served.DNSNames)
	}
	require.ErrorContains(t, hosts.Keep(listed, third), "--workload-tls-cert")
	require.Nil(t, d.served(third))

	unlist()
	testtool.Await(t, "the name to go", func() bool { return d.served(first) == nil })
	require.NoError(t, hosts.Keep(t.Context(), first), "a name that comes back costs no order")
	require.NotNil(t, d.served(first))
}
