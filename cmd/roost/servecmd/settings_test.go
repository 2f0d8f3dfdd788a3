package servecmd

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server"
)

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "roost.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func settings(t *testing.T, env map[string]string, args ...string) (config server.Config, err error) {
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	addFlags(flags, &config)
	require.NoError(t, flags.Parse(args))
	err = fillFlags(flags, func(name string) (string, bool) { value, ok := env[name]; return value, ok })
	return config, err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	path := configFile(t, "listen: file:1\nwireguard-listen: file:2\nadvertise: https://file.test\nimage-factory:\n")
	config, err := settings(t, map[string]string{
		"ROOST_CONFIG": path, "ROOST_LISTEN": "variable:1", "ROOST_WIREGUARD_LISTEN": "variable:2", "ROOST_ADVERTISE": "",
	}, "--listen", "flag:1")
	require.NoError(t, err)
	require.Equal(t, "flag:1", config.Listen)
	require.Equal(t, "variable:2", config.WireGuardListen)
	require.Equal(t, "https://file.test", config.Advertise, "an empty variable is not set")
	require.Equal(t, server.DefaultImageFactory, config.ImageFactory, "nor is a key without a value")
}

func TestPathsInAFileStartAtTheFile(t *testing.T) {
	absolute := filepath.Join(t.TempDir(), "key.pem")
	path := configFile(t, "data-dir: state\nbackup-to: kept\nsnapshots-to: s3://bucket\ntls-key: "+absolute+"\n")
	config, err := settings(t, map[string]string{"ROOST_TLS_CERT": "cert.pem"}, "--config", path)
	require.NoError(t, err)
	require.Equal(t, filepath.Join(filepath.Dir(path), "state"), config.DataDir)
	require.Equal(t, filepath.Join(filepath.Dir(path), "kept"), config.Backups.To)
	require.Equal(t, "s3://bucket", config.Snapshots.To)
	require.Equal(t, absolute, config.TLSKey)
	require.Equal(t, "cert.pem", config.TLSCert)
}

func TestEverySavedFormGivesTheSameSettings(t *testing.T) {
	for _, text := range []string{
		"\ufeff# Roost\r\nlisten: 'a:1'\r\n", "---\nlisten: a:1\n---\n", `{"listen": "a:1"}`,
		"wireguard-listen: &address a:1\nlisten: *address\n",
	} {
		config, err := settings(t, nil, "--config", configFile(t, text))
		require.NoError(t, err, text)
		require.Equal(t, "a:1", config.Listen, text)
	}
}

func TestMistakesInAFileNameLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"listen: a:1\ndata_dir: d":           `:2: unknown key "data_dir"; did you mean "data-dir"?`,
		"config: other.yaml":                 `:1: unknown key "config"`,
		"listen: [a, b]":                     ":1: listen is a list",
		"listen: a:1\nlisten: b:1":           ":2: ",
		"- listen":                           ":1: the file must be one mapping",
		"listen: a:1\n---\nadvertise: b":     ":3: the file must be one mapping",
		"data-dir: ~/roost":                  ":1: data-dir starts with ~",
		"lisen: a:1\ntls-key: {file: x.pem}": ":2: tls-key is a mapping",
	} {
		path := configFile(t, text)
		_, err := settings(t, nil, "--config", path)
		require.ErrorContains(t, err, path+want)
	}
	_, err := settings(t, nil, "--config", filepath.Join(t.TempDir(), "missing.yaml"))
	require.ErrorContains(t, err, "missing.yaml")
}
