package e2e

import (
	"archive/zip"
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestASupportBundleExplainsAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := cluster{controlPlanes: l.boot(1), workers: l.boot(1)}
	c.onControlPlane = patch("own", `{machine: {env: {https_proxy: "http://site:planted-password@proxy.test:3128", no_proxy: "*"}}, cluster: {inlineManifests: [{name: own, contents: "{apiVersion: v1, kind: Secret, metadata: {name: own, namespace: default}, stringData: {key: planted-value}}"}]}}`)
	l.converge(c)
	up, down := c.controlPlanes[0].UUID(), c.workers[0]
	down.PowerOff()
	l.awaitWait(name, fleet.WaitOffline, down)

	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	path := filepath.Join(l.dir, "bundle.zip.age")
	require.Contains(t, l.refused("support", "-c", "missing", path), "missing")
	require.Contains(t, l.refused("support", "-c", name, "--encryption-recipients", "ssh-rsa", path), "start with age1")
	require.NoFileExists(t, path)
	l.roost("support", "-c", name, "-O", path, "--encryption-recipients", identity.Recipient().String())
	sealed, err := os.ReadFile(path)
	require.NoError(t, err)
	opened, err := age.Decrypt(bytes.NewReader(sealed), identity)
	require.NoError(t, err)
	packed, err := io.ReadAll(opened)
	require.NoError(t, err)
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	require.NoError(t, err)
	read := func(name string) string {
		content, err := fs.ReadFile(archive, name)
		require.NoError(t, err)
		return string(content)
	}

	require.Contains(t, read("explain.json"), string(fleet.WaitOffline))
	require.Contains(t, read("missing.txt"), down.UUID()+"/services.yaml")
	require.Contains(t, read("machines/"+down.UUID()+"/kernel.log"), "siderolink")
	require.Contains(t, read("machines/"+up+"/etcd-members.yaml"), c.controlPlanes.hostnames()[0])
	require.Contains(t, read("machines/"+up+"/config.yaml"), "proxy.test")
	require.NotEmpty(t, read("machines/"+up+"/logs/etcd.log"))

	secrets := []string{"planted-password", "planted-value"}
	revealed := l.roost("machine", "config", up, "--show-secrets")
	for _, match := range regexp.MustCompile(`(?:\b(?:key|token|secret|\w+Secret): "?|jointoken=)([\w./+-]{16,})`).FindAllStringSubmatch(revealed, -1) {
		secrets = append(secrets, match[1])
	}
	require.Greater(t, len(secrets), 10)
	for _, file := range archive.File {
		for _, secret := range secrets {
			require.NotContains(t, read(file.Name), secret, file.Name)
		}
	}
}
