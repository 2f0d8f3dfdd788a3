package joinargs

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpproxy"

	"github.com/roostmetal/roost/internal/util/redact"
)

const (
	httpsProxy = "talos.environment=https_proxy=http://user:planted@proxy.test:3128"
	noProxy    = "talos.environment=no_proxy="
	complete   = noProxy + overlayPrefix + ",0.0.0.0,192.168.1.0/24"
)

func TestOnlyOutsideTrafficGoesToTheProxy(t *testing.T) {
	args, err := ProxyArgs("user:p%40ss@proxy.test:3128/", []string{"192.168.1.7/24", " 2001:db8::/64"})
	require.NoError(t, err)
	require.Equal(t, "http://user:p%40ss@proxy.test:3128", variable(args, "https_proxy"))
	choose := (&httpproxy.Config{HTTPSProxy: variable(args, "https_proxy"), NoProxy: variable(args, "no_proxy")}).ProxyFunc()
	for host, proxied := range map[string]bool{
		"roost.example.com:8443": true, "ghcr.io": true, "192.168.2.1": true,
		EventSink: false, "0.0.0.0:50000": false, "localhost:7445": false, "192.168.1.200:6443": false, "[2001:db8::5]:2379": false,
		"10.244.3.1": false, "10.96.0.1": false, "hook.default.svc": false, "hook.default.svc.cluster.local": false,
	} {
		proxy, err := choose(&url.URL{Scheme: "https", Host: host})
		require.NoError(t, err)
		assert.Equal(t, proxied, proxy != nil, host)
	}
	warnings, err := Check(append(home.KernelArgs(token, true), args...))
	require.NoError(t, err)
	require.Empty(t, warnings)
}

func TestProxyArgsRefusals(t *testing.T) {
	for _, tt := range []struct{ want, proxy, subnet string }{
		{"needs a port", "http://user:planted@proxy.test", ""},
		{"needs a port", "proxy.test:70000", ""},
		{"must start with", "ftp://user:planted@proxy.test:21", ""},
		{"percent-encoded", "http://user:planted%@proxy.test:1", ""},
		{"percent-encoded", "http://user:12#planted@proxy.test:1", ""},
		{"percent-encoded", "", ""},
		{"give the proxy too", "", "10.0.0.0/8"},
		{"CIDR", "proxy.test:1", "10.0.0.1"},
		{"every address", "proxy.test:1", "0.0.0.0/0"},
	} {
		_, err := ProxyArgs(tt.proxy, strings.Fields(tt.subnet))
		require.ErrorContains(t, err, tt.want, tt.proxy)
		require.NotContains(t, err.Error(), "planted")
	}
}

func TestANewProxyKeepsWhatBypassedTheOld(t *testing.T) {
	args, err := WithProxy([]string{"quiet", strings.Replace(httpsProxy, "https_proxy", "HTTPS_PROXY", 1), noProxy + ".corp,0.0.0.0"}, "other.test:8080", nil)
	require.NoError(t, err)
	require.Equal(t, []string{"quiet", "talos.environment=https_proxy=http://other.test:8080"}, args[:2])
	require.Len(t, args, 3)
	require.True(t, strings.HasSuffix(args[2], ".cluster.local,.corp"), args[2])
}

func TestCheck(t *testing.T) {
	tunnel, udp := home.KernelArgs(token, true), home.KernelArgs(token, false)
	for name, tt := range map[string]struct {
		join             []string
		more             string
		warning, refusal string
	}{
		"no proxy":               {join: udp},
		"a complete list":        {join: tunnel, more: httpsProxy + " " + complete},
		"a wider prefix":         {join: tunnel, more: httpsProxy + " " + noProxy + "fc00::/7,0.0.0.0/8"},
		"no join arguments":      {more: httpsProxy + " " + complete},
		"only Roost's address":   {tunnel, httpsProxy + " " + noProxy + ServerAddress + ",0.0.0.0,10.0.0.0/8", "overlay prefix", ""},
		"the last list counts":   {tunnel, httpsProxy + " " + complete + " " + noProxy + overlayPrefix + ",10.0.0.0/8", "lacks 0.0.0.0", ""},
		"no machine subnet":      {tunnel, httpsProxy + " " + noProxy + overlayPrefix + ",0.0.0.0,127.0.0.1", "own addresses", ""},
		"http_proxy alone":       {tunnel, "talos.environment=HTTP_PROXY=http://user:planted@proxy.test", "no effect", ""},
		"a proxy with UDP":       {udp, httpsProxy + " " + complete, "gRPC tunnel", ""},
		"a bare address":         {Home{URL: "https://[2001:db8::1]:8443"}.KernelArgs(token, false), "", "DNS name", ""},
		"an early config":        {udp, "talos.config.early=planted", "drops the documents", ""},
		"two servers":            {udp, "quiet " + tunnel[0], "", "second siderolink.api"},
		"two inline configs":     {udp, "talos.config.inline=planted", "", "second talos.config.inline"},
		"too long":               {udp, strings.Repeat("x", 1024), "", "too long"},
		"a proxy without a port": {tunnel, "talos.environment=https_proxy=http://user:planted@proxy.test", "", "needs a port"},
		"an unescaped password":  {tunnel, "talos.environment=http_proxy=http://user:1/planted@proxy.test", "", "percent-encoded"},
	} {
		warnings, err := Check(append(slices.Clip(tt.join), tt.more))
		if tt.refusal != "" {
			require.ErrorContains(t, err, tt.refusal, name)
			require.NotRegexp(t, "planted|"+token, err.Error(), name)
			continue
		}
		require.NoError(t, err, name)
		require.Len(t, warnings, min(1, len(tt.warning)), name)
		require.Contains(t, strings.Join(warnings, ""), tt.warning, name)
		require.NotRegexp(t, "planted|"+token, strings.Join(warnings, ""), name)
	}
}

func TestWithTunnel(t *testing.T) {
	for _, from := range []bool{false, true} {
		for _, to := range []bool{false, true} {
			require.Equal(t, home.KernelArgs(token, to), WithTunnel(home.KernelArgs(token, from), to))
		}
	}
}

func TestOriginLeavesTheMediasMetaValuesBehind(t *testing.T) {
	join := home.KernelArgs(token, false)
	require.ElementsMatch(t, join, home.Origin(append(slices.Clip(join), MetaArg+"MHhkPXg="), "", token, false).KernelArgs)
}

func FuzzProxyArgs(f *testing.F) {
	f.Add("http://user:p%20w@proxy.test:3128", "10.0.0.0/8")
	f.Add("socks5://[fe80::1%25eth 0]:1080", "2001:db8::/64")
	f.Fuzz(func(t *testing.T, proxy, subnet string) {
		_, _ = Check([]string{proxy, subnet})
		args, err := ProxyArgs(proxy, []string{subnet})
		if err != nil || len(args[0]) > 700 {
			return
		}
		require.Equal(t, args, strings.Fields(strings.Join(args, " ")))
		_, err = Check(args)
		require.NoError(t, err)
		if password, _ := parseURL(variable(args, "https_proxy")).User.Password(); password != "" {
			require.Contains(t, redact.String(redact.Credentials, args[0]), "*@")
		}
	})
}
