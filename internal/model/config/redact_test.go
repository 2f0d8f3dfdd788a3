package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const secretivePatch = `
machine:
  env: {https_proxy: "http://proxy-user:s3cret@p@proxy.test:3128", API_TOKEN: s3cret, GOGC: visible-1}
  install: {extraKernelArgs: ["siderolink.api=https://a.test?jointoken=s3cret&visible-2=y", talos.config.inline=s3cret]}
  files: [{op: create, path: /var/visible-3, content: s3cret}]
  registries:
    config:
      visible-4.test:
        auth: {username: visible-5, password: s3cret, auth: s3cret, identityToken: s3cret}
        tls: {clientIdentity: {key: s3cretAA}}
  network:
    interfaces:
      - interface: wg0
        wireguard: {privateKey: s3cretAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=, peers: [{publicKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=, endpoint: "visible-6:1"}]}
        vip: {ip: 192.0.2.1, hcloud: {apiToken: s3cret}}
  systemDiskEncryption: {state: {keys: [{static: {passphrase: s3cret}}]}}
  pods:
    - spec: {containers: [{env: [{name: DB_PASSWORD, value: s3cret}]}], tolerations: [{key: visible-7}]}
cluster:
  extraManifests: ["https://s3cret@git.test/a", "https://git.test/visible-8?token=s3cret"]
  extraManifestHeaders: {X-Anything: s3cret}
  inlineManifests:
    - name: objects
      contents: |
        kind: ConfigMap
        metadata: {name: visible-9}
        data:
          password: s3cret
          token: |
            s3cret
          after: visible-10
          pem: |
            -----BEGIN EC PRIVATE KEY-----
            s3cret
            -----END EC PRIVATE KEY-----
          encoded: LS0tLS1CRUdJTiBFQyBQUklWQVRFs3cret
          settings.json: '{"user": "a", "password": "s3cret"}'
        env:
          - name: ADMIN_TOKEN
            value: s3cret
        ---
        kind: Secret
        metadata: {name: visible-11}
        stringData: {anything: s3cret}
        --- # a list
        {"kind": "List", "items": [{"kind": "Secret", "data": {"a": "s3cret"}}]}
        ---
        {kind: SecretList, items: [{data: {a: s3cret}}]}
        ---
        {kind: Secret, metadata: {labels: {a: &a s3cret}}, data: {a: *a}}
        ---
        kind: Secret
        data: {broken: [s3cret
---
{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: a, environment: [TS_AUTHKEY=s3cret, TS_ROUTES=visible-12], configFiles: [{content: s3cret, mountPath: /a}]}
---
apiVersion: v1alpha1
kind: WireguardConfig
name: a
privateKey: s3cretAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
peers: [{publicKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=, presharedKey: s3cretAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=}]
---
{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: a, password: 1234, auth: s3cret}
---
{apiVersion: v1alpha1, kind: FutureConfig, clientSecret: s3cret, count: visible-13}
`

func TestRedact(t *testing.T) {
	in := input(t, 12, secretivePatch)
	got := string(Redact(render(t, in).Data))
	for line := range strings.Lines(got) {
		assert.NotContains(t, line, "s3cret")
		assert.NotContains(t, line, PEM("s3cret").base64())
		assert.NotContains(t, line, "1234")
	}
	assert.Equal(t, strings.Count(secretivePatch, "visible-"), strings.Count(got, "visible-"), got)
	assert.Contains(t, got, "http://proxy-user:<redacted>@proxy.test:3128")
	assert.Contains(t, got, "jointoken=<redacted>&grpc_tunnel=true")
	assert.Contains(t, got, in.Secrets.Certs.OS.Certificate.base64())

	assert.NotContains(t, string(Redact([]byte("token: [s3cret"))), "s3cret")
}

func TestDiff(t *testing.T) {
	changed := func(before, after []byte) (lines []string) {
		for line := range strings.Lines(Diff(before, after)) {
			require.NotContains(t, line, "s3cret")
			if strings.HasPrefix(line, "- ") || strings.HasPrefix(line, "+ ") {
				lines = append(lines, strings.Join(strings.Fields(line), " "))
			}
		}
		return lines
	}
	config := func(patch string) []byte { return render(t, input(t, 12, patch)).Data }

	assert.Empty(t, Diff([]byte("a: 1\nb: 2"), []byte("{b: 2, a: 1} # the same")))
	secret := changed(config("machine: {env: {TOKEN: s3cret-1}}"), config("machine: {env: {TOKEN: s3cret-2}}"))
	require.Len(t, secret, 2)
	assert.Regexp(t, `^\+ TOKEN: "<redacted-\d+>"$`, secret[1])
	assert.Equal(t, []string{"- marker: a", "+ marker: b"}, changed(config(largePatch("a")), config(largePatch("b"))))
	scattered := strings.ReplaceAll(largePatch("a"), "00\n", "00x\n")
	assert.Equal(t, 2*199, len(changed(config(largePatch("a")), config(scattered))), "only the changed lines")
	assert.Contains(t, changed(nil, config(secretivePatch)), "+ type: controlplane")
}

// The lines that a diff adds, less those it removes, are the difference between the texts.
func TestUnifiedAccountsForEveryLine(t *testing.T) {
	lines := rapid.SliceOfN(rapid.StringMatching("[a-p]\n"), 0, 20)
	for seed := range 300 {
		before, after := lines.Example(2*seed), lines.Example(2*seed+1)
		balance := map[string]int{}
		for _, line := range before {
			balance[line]++
		}
		for _, line := range after {
			balance[line]--
		}
		for line := range strings.Lines(unified(strings.Join(before, ""), strings.Join(after, ""))) {
			if len(line) == len("+a\n") {
				balance[line[1:]] += map[byte]int{'+': 1, '-': -1}[line[0]]
			}
		}
		for line, left := range balance {
			require.Zero(t, left, "%q between %q and %q", line, before, after)
		}
	}
}
