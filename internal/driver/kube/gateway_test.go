package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func serveAsControlPlane(t *testing.T, secrets *config.Secrets, handler http.HandlerFunc) string {
	ca, err := secrets.KubernetesCA()
	require.NoError(t, err)
	leaf, err := ca.Issue(x509.ExtKeyUsageServerAuth, x509.Certificate{NotAfter: ca.Certificate.NotAfter, DNSNames: []string{"kubernetes"}})
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{*leaf}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAGatewayRepeatsOnlyWhatChangedNothing(t *testing.T) {
	secrets, err := config.NewSecrets(time.Now())
	require.NoError(t, err)
	var heard testtool.Transcript
	off, dies, works := netip.MustParseAddr("fd00::1"), netip.MustParseAddr("fd00::2"), netip.MustParseAddr("fd00::3")
	servers := map[netip.Addr]string{
		dies: serveAsControlPlane(t, secrets, func(http.ResponseWriter, *http.Request) {
			fmt.Fprint(&heard, "dies;")
			panic(http.ErrAbortHandler)
		}),
		works: serveAsControlPlane(t, secrets, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(&heard, "works %s;", body)
		}),
	}
	dial := func(ctx context.Context, target netip.AddrPort) (net.Conn, error) {
		if address, on := servers[target.Addr()]; on {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
		return nil, errors.New("it is off")
	}
	for _, tt := range []struct {
		method, body string
		order        []netip.Addr
		// The request is made twice.
		heard, failures string
	}{
		{"POST", "data", []netip.Addr{off, works}, "works data;works data;", "^$"},
		{"GET", "", []netip.Addr{dies, works}, "dies;works ;works ;", "^$"},
		{"DELETE", "", []netip.Addr{dies, works}, "dies;works ;", "may have carried out"},
		{"POST", "data", []netip.Addr{dies, works}, "dies;works data;", "may have carried out"},
		{"GET", "", []netip.Addr{off}, "", "no control plane answers: it is off"},
	} {
		gateways := NewGateways(dial, func(string) []netip.Addr { return append([]netip.Addr{}, tt.order...) })
		gateway, err := gateways.To(&fleet.Cluster{Secrets: secrets})
		require.NoError(t, err)
		before, failures := heard.String(), ""
		for range 2 {
			request, err := http.NewRequestWithContext(t.Context(), tt.method, "/api", strings.NewReader(tt.body))
			require.NoError(t, err)
			if response, err := gateway.RoundTrip(request); err != nil {
				failures += err.Error()
			} else {
				response.Body.Close()
			}
		}
		gateways.Close()
		require.Equal(t, before+tt.heard, heard.String(), "%+v", tt)
		require.Regexp(t, tt.failures, failures, "%+v", tt)
	}
}
