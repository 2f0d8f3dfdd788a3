package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// A fixture is a data directory, a backup of it, what they hold, and the configs that follow from
// that. None is ever written again: it stands for what people have on their disks. Its keys open
// nothing else.
var writeFixture = flag.Bool("write-fixture", false, "write the fixture of a new format version")

func fixturePath(version int) string { return fmt.Sprintf("testdata/format-%d.zip", version) }

// snapshotPath is a snapshot of etcd under that fixture's master key.
func snapshotPath(version int) string { return fmt.Sprintf("testdata/format-%d.snapshot", version) }

// contents returns all that a data directory holds, as JSON would show it.
func contents(t *testing.T, dataDir string) (all map[string]any) {
	text, err := os.ReadFile(filepath.Join(dataDir, "master.key"))
	require.NoError(t, err)
	keys, err := store.ParseKeys(string(text))
	require.NoError(t, err)
	database, err := etcd.Start(t.Context(), filepath.Join(dataDir, "etcd"))
	require.NoError(t, err)
	defer database.Close()
	opened, err := store.Open(t.Context(), database, keys...)
	require.NoError(t, err)
	defer opened.Close()

	r := opened.Snapshot()
	schematics := each(store.Schematics.All(r), func(ids *[]string) string { return strings.Join(*ids, " ") })
	all = map[string]any{
		"installation": store.Installations.All(r), "machines": store.Machines.All(r), "hardware": store.Hardware.All(r),
		"members": store.Members.All(r), "clusters": store.Clusters.All(r), "history": store.History.All(r),
		"schematics": schematics, "accounts": store.ServiceAccounts.All(r), "users": store.Users.All(r),
		"hosts": store.Hosts.All(r), "host passwords": store.HostPasswords.All(r), "tokens": store.KubeTokens.All(r),
		"secrets": store.SecretValues.All(r), "requests": store.MachineRequests.All(r),
		"homes": store.Homes.All(r), "granted names": store.GrantedNames.All(r), "site tokens": store.SiteTokens.All(r),
		"exposed tokens": store.ExposedTokens.All(r),
	}
	for _, def := range resource.Definitions() {
		for _, item := range store.Resources(def.Type).All(r) {
			spec, err := protojson.Marshal(item.Spec)
			require.NoError(t, err)
			all[def.Type+"/"+item.ID] = []any{item.Metadata, json.RawMessage(spec)}
		}
	}
	for entry, err := range opened.ReadLog(t.Context(), "", "", false) {
		require.NoError(t, err)
		all["log/"+entry.ID] = entry.Data
	}
	encoded, err := json.Marshal(all)
	require.NoError(t, err)
	all = nil
	require.NoError(t, json.Unmarshal(encoded, &all))
	return all
}

// requireWhole allows got more fields than want, and longer lists, but nothing less or other.
func requireWhole(t *testing.T, path string, want, got any) {
	switch want := want.(type) {
	case map[string]any:
		require.IsType(t, want, got, path)
		for key, value := range want {
			requireWhole(t, path+"/"+key, value, got.(map[string]any)[key])
		}
	case []any:
		require.IsType(t, want, got, path)
		require.GreaterOrEqual(t, len(got.([]any)), len(want), path)
		for i, value := range want {
			requireWhole(t, fmt.Sprint(path, "/", i), value, got.([]any)[i])
		}
	default:
		require.Equal(t, want, got, path)
	}
}

// portableConfig returns a member's config without the port of this run's image factory.
func (l *lab) portableConfig(id string) string {
	var config []byte
	l.until("the installer is registered", func() bool {
		config, _ = l.admin.Management().MachineConfig(l.t.Context(), id, true)
		return config != nil
	})
	return strings.ReplaceAll(string(config), strings.TrimPrefix(l.server.Config.ImageFactory, "http://"), "factory")
}

func requireSnapshotOpens(t *testing.T, version int, keyFile string) {
	dir := filepath.Join(t.TempDir(), "extracted")
	output, err := exec.CommandContext(t.Context(), testtool.Binary(t, "roost"), "backup", "extract-snapshot", snapshotPath(version), dir, "--master-key-file", keyFile).CombinedOutput()
	require.NoError(t, err, string(output))
	secrets, err := os.ReadFile(filepath.Join(dir, "secrets.yaml"))
	require.NoError(t, err)
	require.Contains(t, string(secrets), "bootstraptoken")
}

func TestEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	for version := 1; version <= store.FormatVersion; version++ {
		fixture, err := zip.OpenReader(fixturePath(version))
		require.NoError(t, err)
		defer fixture.Close()
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, fixture))
		stored, restored := filepath.Join(dir, "data"), filepath.Join(dir, "restored")
		_, err = server.Restore(t.Context(), server.Config{DataDir: restored, MasterKeyFile: filepath.Join(stored, "master.key")}, filepath.Join(dir, "state.backup"))
		require.NoError(t, err)

		requireSnapshotOpens(t, version, filepath.Join(stored, "master.key"))

		var want map[string]any
		text, err := os.ReadFile(filepath.Join(dir, "contents.json"))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &want))
		configs, err := os.ReadDir(filepath.Join(dir, "configs"))
		require.NoError(t, err)
		require.NotEmpty(t, configs)
		for _, dataDir := range []string{stored, restored} {
			requireWhole(t, filepath.Base(dataDir), want, contents(t, dataDir))

			l := newLab(t, func(c *server.Config) { c.DataDir = dataDir })
			for _, file := range configs {
				want, err := os.ReadFile(filepath.Join(dir, "configs", file.Name()))
				require.NoError(t, err)
				require.Equal(t, string(want), l.portableConfig(file.Name()), "a newer Roost changes no machine")
			}
		}
	}
}

func TestWriteFixture(t *testing.T) {
	if !*writeFixture {
		t.Skip("writes a new format's fixture, with -write-fixture")
	}
	require.NoFileExists(t, fixturePath(store.FormatVersion))
	l, dir := newLab(t), t.TempDir()
	logintest.SignIn(t, l.server, "admin@example.com", "Admin")
	l.env["VALUE"] = "not-a-real-secret"
	l.roost("secret", "set", "site", "--cluster", name, "--from-env", "VALUE")
	l.roost("metal", "import", "-f", l.file("{kind: Host, name: spare, site: far, bootMAC: '02:00:00:00:00:01', bmc: {address: 'redfish://192.0.2.1', username: admin, passwordEnv: VALUE}}"))
	l.class("large", "omni.sidero.dev/cores >= 16")
	c := cluster{controlPlanes: l.boot(1), workers: l.boot(1), onWorkers: patch("site", "machine: {env: {SITE: '${secret.site}'}}")}
	l.label("rack", "r1", l.boot(1)...)
	l.converge(c)
	l.roost("kubeconfig", "-c", name, "--service-account", "--user", "ci", filepath.Join(l.dir, "kubeconfig"))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "configs"), 0o700))
	for _, id := range c.members().ids() {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "configs", id), []byte(l.portableConfig(id)), 0o600))
	}
	l.roost("cluster", "snapshot", "create", name)
	l.roost("backup", "create", filepath.Join(dir, "state.backup"))
	l.server.Stop()
	snapshots, err := filepath.Glob(filepath.Join(l.server.Config.DataDir, "snapshots/*/*.manual"))
	require.NoError(t, err)
	require.Len(t, snapshots, 1)
	snapshot, err := os.ReadFile(snapshots[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(snapshotPath(store.FormatVersion), snapshot, 0o644))

	// The store went on for a moment after the backup, so what both must hold is read from the backup.
	data, restored := l.server.Config.DataDir, t.TempDir()
	_, err = server.Restore(t.Context(), server.Config{DataDir: restored, MasterKeyFile: filepath.Join(data, "master.key")}, filepath.Join(dir, "state.backup"))
	require.NoError(t, err)
	held, backedUp := contents(t, data), contents(t, restored)
	for key := range held {
		if strings.HasPrefix(key, "log/") && held[key] != backedUp[key] {
			delete(held, key)
		}
	}
	text, err := json.MarshalIndent(held, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "contents.json"), text, 0o600))
	require.NoError(t, os.Remove(filepath.Join(data, server.AdminEnvFile))) // it names this directory
	require.NoError(t, os.RemoveAll(filepath.Join(data, "backups")))
	require.NoError(t, os.CopyFS(filepath.Join(dir, "data"), os.DirFS(data)))
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	require.NoError(t, archive.AddFS(os.DirFS(dir)))
	require.NoError(t, archive.Close())
	require.NoError(t, os.MkdirAll("testdata", 0o755))
	require.NoError(t, os.WriteFile(fixturePath(store.FormatVersion), packed.Bytes(), 0o644))
}
