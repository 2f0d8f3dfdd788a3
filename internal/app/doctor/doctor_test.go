package doctor_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/doctor"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/doctortest"
)

// Statuses are those of dns, time, proxy, tls, token, udp and tunnel.
const healthy = "ok ok skip ok ok ok ok"

func TestAHealthySitePassesAndNoMachineIsLeft(t *testing.T) {
	s := newSite(t)
	admin := s.Admin.Resources()
	requireReport(t, s.examine(s.args(false)), healthy, "roost.test is 127.0.0.1", "agrees with Roost's clock")
	requireReport(t, s.examine(s.args(true)), healthy)
	proxy := s.behindProxy("roost.test", farAddress)
	requireReport(t, s.examine(s.args(true), proxy, noProxy), "ok ok ok ok ok ok ok", "proxy.test is 127.0.0.1")

	require.Len(t, store.Arrivals.All(s.Store().Snapshot()), 6, "one for each transport of each run")
	for _, kind := range []string{resource.Machines.Type, resource.MachineStatuses.Type, resource.Links.Type} {
		found, err := admin.List(t.Context(), client.Query{Type: kind})
		require.NoError(t, err)
		require.Empty(t, found, kind)
	}
	token, err := admin.Get(t.Context(), resource.JoinTokenStatuses.Ref(s.token))
	require.NoError(t, err)
	require.Zero(t, resource.JoinTokenStatuses.Spec(token).GetUseCount())
}

func TestOtherKindsOfProxy(t *testing.T) {
	s := newSite(t)
	const statuses = "ok ok ok ok ok ok ok"
	requireReport(t, s.examine(s.args(true), s.behindProxyOfKind("socks5", s.serveSOCKS), noProxy), statuses)

	authority := frontdoor.NewAuthority(time.Now())
	config := authority.TLSConfig([]string{"proxy.test"})
	proxy := s.behindProxyOfKind("https", func(conn net.Conn) { s.serveConnect(tls.Server(conn, config), []string{"roost.test", farAddress}) })
	requireReport(t, s.examine(s.args(true), proxy, noProxy), "ok ok fail skip skip skip skip", "unknown authority")
	s.root += string(authority.CertificatePEM())
	requireReport(t, s.examine(s.args(true), proxy, noProxy), statuses)
}

func TestBrokenDNS(t *testing.T) {
	s := newSite(t)
	const statuses = "fail skip skip skip skip skip skip"
	requireReport(t, s.examine(strings.Replace(s.args(false), "roost.test", "typo.test", 1)), statuses, "no address for typo.test")

	proxy := s.behindProxy("roost.test", "typo.test", farAddress)
	requireReport(t, s.examine(strings.Replace(s.args(true), "roost.test", "typo.test", 1), proxy), statuses, "even behind a proxy")
	requireReport(t, s.examine(s.args(true), strings.Replace(proxy, "proxy.test", "typo.test", 1)), statuses, "the proxy typo.test")

	s.options.DNSServers, s.options.Timeout = []string{doctortest.Socket(t).LocalAddr().String()}, 200*time.Millisecond
	requireReport(t, s.examine(s.args(false)), statuses, "gave no answer about roost.test")
}

func TestBrokenTime(t *testing.T) {
	s := newSite(t)
	s.setClock(-3 * time.Hour)
	requireReport(t, s.examine(s.args(false)), "ok fail skip ok ok ok ok", "behind Roost's clock")

	s.setClock(-400 * 24 * time.Hour)
	requireReport(t, s.examine(s.args(false)), "ok fail skip fail skip skip skip", "behind Roost's clock")

	s.options.NTPServers = []string{"typo.test"}
	requireReport(t, s.examine(s.args(false)), "ok fail skip ok ok ok ok", "cannot resolve typo.test", "NTP cannot pass a proxy")

	// With a server whose clock agrees with the time server, only this host is off.
	offset := time.Hour
	home := s.behind(front{intercept: func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("Date", time.Now().Add(offset).UTC().Format(http.TimeFormat))
		return r.URL.Path == "/healthz"
	}})
	s.setClock(offset)
	requireReport(t, s.examine(home.KernelArgs(s.token, false)...), "skip note skip ok ok ok ok", "this host's clock is")
}

func TestACertificateOutsideItsValidity(t *testing.T) {
	s := newSite(t)
	// The front's certificate ends in 2084, and everyone agrees that it is 2090.
	offset := time.Until(time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC))
	home := s.behind(front{intercept: func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Date", time.Now().Add(offset).UTC().Format(http.TimeFormat))
		return true
	}})
	s.setClock(offset)
	requireReport(t, s.examine(home.KernelArgs(s.token, false)...), "skip fail skip fail skip skip skip", "certificate expired", "renew")
}

func TestBrokenProxy(t *testing.T) {
	s := newSite(t)
	const statuses = "ok ok fail skip skip skip skip"
	proxy := s.behindProxy("roost.test", farAddress)
	for _, tt := range []struct{ proxy, cause string }{
		{strings.Replace(proxy, password, "shut-sesame", 1), "refuses the user name or password"},
		{strings.Replace(proxy, "site:"+password+"@", "", 1), "wants a user name and password"},
		{strings.Replace(proxy, password, "123/sesame", 1), "percent-encoded"},
		{strings.Replace(proxy, "http://", "https://", 1), "check the scheme"},
		{"talos.environment=https_proxy=http://proxy.test", "a host and a port"},
		{s.behindProxy("roost.test"), "forbids CONNECT to " + farAddress},
		{s.behindProxy(farAddress), "forbids CONNECT to roost.test"},
	} {
		requireReport(t, s.examine(s.args(true), tt.proxy, noProxy), statuses, tt.cause)
	}
	requireReport(t, s.examine(s.args(true), proxy), "ok ok note ok ok ok ok", "add fdae:41e4:649b:9303::/64")
	requireReport(t, s.examine(s.args(false), proxy, noProxy), "ok ok ok ok ok fail ok", "cannot carry", "--use-grpc-tunnel")
	s.Stop()
	requireReport(t, s.examine(s.args(true), proxy, noProxy), statuses, "cannot reach "+farAddress, "502")

	s.Restart()
	s.resolveTo("127.0.0.1")
	requireReport(t, s.examine(s.args(false), strings.Replace(proxy, "https_", "http_", 1)), "ok ok note ok ok ok ok", "the link ignores")
}

func TestBrokenTLS(t *testing.T) {
	s := newSite(t)
	const statuses = "ok ok skip fail skip skip skip"
	requireReport(t, s.examine(strings.Replace(s.args(false), "roost.test", "alias.test", 1)), statuses, "not for alias.test", "roost.test")
	requireReport(t, s.examine(s.behind(front{http1: true}).KernelArgs(s.token, false)...), "skip ok skip fail skip skip skip", "HTTP/2")
	s.root = string(frontdoor.NewAuthority(time.Now()).CertificatePEM())
	requireReport(t, s.examine(s.args(false)), statuses, "not the trust root in the arguments")
	s.root = ""
	requireReport(t, s.examine(s.args(false)), statuses, "carry no trust root")
	require.Empty(t, store.Arrivals.All(s.Store().Snapshot()), "the token is not sent to a server that is not trusted")
	s.Stop()
	requireReport(t, s.examine(s.args(false)), statuses, "connection refused")
}

func TestBrokenToken(t *testing.T) {
	s := newSite(t)
	const statuses = "ok ok skip ok fail skip skip"
	requireReport(t, s.examine(strings.Replace(s.args(false), s.token, "stale", 1)), statuses, "missing or unknown")
	requireReport(t, s.examine(strings.Replace(s.args(false), "?jointoken="+s.token, "", 1)), statuses, "has no jointoken")

	talkative := s.behind(front{intercept: func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", "7")
		w.Header().Set("Grpc-Message", "unknown token "+s.token)
		return true
	}})
	requireReport(t, s.examine(talkative.KernelArgs(s.token, false)...), "skip ok skip ok fail skip skip", "unknown token REDACTED")

	token, err := s.Admin.Resources().Get(t.Context(), resource.JoinTokens.Ref(s.token))
	require.NoError(t, err)
	resource.JoinTokens.Spec(token).Revoked = true
	_, err = s.Admin.Resources().Update(t.Context(), token)
	require.NoError(t, err)
	requireReport(t, s.examine(s.args(false)), statuses, "revoked")
}

func TestBrokenUDP(t *testing.T) {
	firewall := doctortest.Socket(t)
	endpoint := firewall.LocalAddr().String()
	s := newSite(t, func(c *server.Config) { c.WireGuardAdvertise = endpoint })
	s.options.Timeout = 5 * time.Second
	requireReport(t, s.examine(s.args(false)), "ok ok skip ok ok fail ok", endpoint+": no answer in time", "--use-grpc-tunnel")

	require.NoError(t, firewall.Close())
	requireReport(t, s.examine(s.args(true)), "ok ok skip ok ok note ok", "not used by these arguments")
}

func TestBrokenTunnel(t *testing.T) {
	s := newSite(t)
	home := s.behind(front{intercept: func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasSuffix(r.URL.Path, "/CreateStream")
		if refused {
			w.WriteHeader(http.StatusNotImplemented)
		}
		return refused
	}})
	requireReport(t, s.examine(home.KernelArgs(s.token, true)...), "skip ok skip ok ok ok fail", "501", "two-way gRPC streams")
	requireReport(t, s.examine(home.KernelArgs(s.token, false)...), "skip ok skip ok ok ok note")
}

func TestTheConfigOnTheCommandLineIsFollowed(t *testing.T) {
	s := newSite(t)
	timeServer := strings.Replace(s.options.NTPServers[0], "127.0.0.1", "time.test", 1)
	s.options.NTPServers = nil
	documents := []string{
		fmt.Sprintf("kind: SideroLinkConfig\napiUrl: %s?jointoken=%s", s.URL, s.token),
		fmt.Sprintf("kind: TrustedRootsConfig\nname: own\ncertificates: %q", s.root),
		fmt.Sprintf("kind: TimeSyncConfig\nntp: {servers: [typo.test, %q]}", timeServer),
	}
	config := pack(t, documents...)
	requireReport(t, s.examine("siderolink.api=https://typo.test", "talos.config.early="+config), healthy, timeServer)
	requireReport(t, s.examine("talos.config.early="+pack(t, "kind: SideroLinkConfig\napiUrl: https://typo.test"),
		"talos.config.inline="+config[:100], "talos.config.inline="+config[100:]), healthy)

	documents[2] = "kind: TimeSyncConfig\nenabled: false"
	requireReport(t, s.examine("talos.config.inline="+pack(t, documents...)), healthy, "use no NTP")
}

func TestCancellingEndsTheRun(t *testing.T) {
	s := newSite(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.options.KernelArgs, s.options.Progress = s.args(false), func(doctor.Result) { cancel() }
	_, err := doctor.Run(ctx, s.options)
	require.ErrorIs(t, err, context.Canceled)
}

func TestTheDoctorIsIndependentOfTheServerAndTheSimulator(t *testing.T) {
	t.Parallel()
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	for _, forbidden := range []string{"roost/internal/sim", "roost/internal/state/store", "go.etcd.io"} {
		require.NotContains(t, string(imports), forbidden)
	}
}
