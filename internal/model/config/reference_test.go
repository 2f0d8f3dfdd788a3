package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func renderWith(tb testing.TB, patch string, secrets map[string]string) []byte {
	tb.Helper()
	bound, err := ParsePatchWith("p.yaml", []byte(patch), secrets)
	require.NoError(tb, err)
	in := input(tb, 12)
	in.Patches = []*Patch{bound}
	return render(tb, in).Data
}

const innocentPatch = `machine: {env: {COLOUR: "<${secret.a}>"}}`

func FuzzSecretsArriveUnchangedAndShowNowhere(f *testing.F) {
	for _, value := range []string{"plain", "a: b\n  - c # d\n", `"'\`, "${secret.a}", "\u2028\t\r", "123"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "") + "canary"
		data := renderWith(t, innocentPatch, map[string]string{"a": value})
		require.Equal(t, "<"+value+">", parsed(t, data)[0].at("machine", "env", "COLOUR").str())
		without := renderWith(t, "debug: true", nil)
		for _, shown := range []string{string(Redact(data)), Diff(nil, data), Diff(without, data), Diff(data, without)} {
			require.Contains(t, shown, "COLOUR")
			require.NotContains(t, shown, "canary")
		}
	})
}

func TestADiffShowsThatASecretChanges(t *testing.T) {
	before, after := renderWith(t, innocentPatch, map[string]string{"a": "canary1"}), renderWith(t, innocentPatch, map[string]string{"a": "canary2"})
	untagged := []byte(strings.Replace(string(before), secretTag+" ", "", 1))
	for _, old := range [][]byte{before, untagged} {
		diff := Diff(old, after)
		require.Regexp(t, `\n- +COLOUR: "<redacted-\d+>"\n\+ +COLOUR: "<redacted-\d+>"\n`, diff)
		require.NotContains(t, diff, "canary")
	}
	require.Equal(t, []string{"machine.env.COLOUR"}, Compare(before, after, input(t, 12).Talos).Paths)
	require.Empty(t, Compare(untagged, before, input(t, 12).Talos).Paths, "moving a value into a secret reboots nothing")
}

func TestMisplacedReferences(t *testing.T) {
	for patch, want := range map[string]string{
		`machine: {env: {A: "${secret.b}"}}`:                               `there is no secret "b"`,
		`machine: {env: {A: "${secret.a"}}`:                                "starts no reference",
		`machine: {env: {A: "${secret.}"}}`:                                "starts no reference",
		`machine: {env: {"${secret.a}": x}}`:                               "a key cannot hold a secret",
		`debug: ${secret.a}`:                                               "a secret can stand only for text",
		`machine: {env: "${secret.a}"}`:                                    "must be a mapping",
		`machine: {network: {hostname: "${secret.a}"}}`:                    "is shown to every reader",
		`machine: {nodeAnnotations: {a: "${secret.a}"}}`:                   "is shown to every reader",
		`machine: {install: {extraKernelArgs: ["x=${secret.a}"]}}`:         "is shown to every reader",
		doc("ExtensionServiceConfig") + `name: "${secret.a}"`:              "is shown to every reader",
		`machine: {registries: {config: {r: {tls: {ca: "${secret.a}"}}}}}`: "is not base64",
	} {
		_, err := ParsePatchWith("p.yaml", []byte(patch), map[string]string{"a": "canary!"})
		require.ErrorContains(t, err, want, patch)
		require.NotContains(t, err.Error(), "canary")
	}
	_, err := ParsePatchWith("p.yaml", []byte("machine: {env: {A: '"+strings.Repeat("${secret.a}", 1000)+"'}}"), map[string]string{"a": strings.Repeat("x", 64<<10)})
	require.ErrorContains(t, err, "too large")

	escaped := renderWith(t, `machine: {env: {A: "$${secret.a}"}}`, nil)
	require.Equal(t, `"${secret.a}"`, show(t, Redact(escaped), "machine.env.A"))
	require.Equal(t, []string{"a", "b.c"}, SecretNames("${secret.b.c} $${secret.x} ${secret.a}${secret.a} ${secret."))
}

func TestTalosctlReadsASecretBackFromEveryPosition(t *testing.T) {
	j := newJudge(t)
	const patch = `machine:
  env: {A: "${secret.a}"}
  registries: {config: {r: {auth: {password: "${secret.a}"}, tls: {ca: "${secret.b}"}}}}
  kubelet: {extraArgs: {x: "${secret.a}"}, extraConfig: {free: {form: "${secret.a}"}}}
cluster:
  inlineManifests: [{name: m, contents: "${secret.a}"}]
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: vpn
environment: ["${secret.a}"]
`
	for _, secret := range []string{"bare", "0123", "true", "a: \"b\" # c\nd\n"} {
		bound, err := ParsePatchWith("p.yaml", []byte(patch), map[string]string{"a": secret, "b": "YWJj"})
		require.NoError(t, err)
		in := input(t, 12)
		in.Secrets, in.Patches = realSecrets(t), []*Patch{bound}
		data := render(t, in).Data
		require.NoError(t, j.validate(data))

		read := parsed(t, j.normal(data))
		machine := read[0].at("machine")
		require.Equal(t, "YWJj", machine.at("registries", "config", "r", "tls", "ca").str())
		for position, got := range map[string]*value{
			"env": machine.at("env", "A"), "field": machine.at("registries", "config", "r", "auth", "password"),
			"string map": machine.at("kubelet", "extraArgs", "x"), "untyped map": machine.at("kubelet", "extraConfig", "free", "form"),
			"inline manifest": read[0].at("cluster", "inlineManifests").elements()[0].at("contents"),
			"list item":       read.get("ExtensionServiceConfig", "vpn").at("environment").elements()[0],
		} {
			require.True(t, text(secret).equal(got), "%s: %+v is not %q", position, got, secret)
		}
	}
}
