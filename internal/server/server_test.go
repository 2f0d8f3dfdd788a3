package server_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

const keyVariable = "OMNI_SERVICE_ACCOUNT_KEY"

// Every server and machine below is stopped by its test, the refused ones too.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.(*RingBufferRateLimiter).loop"), // one for each ACME account
		goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.keepLockfileFresh"),             // ends within 5 s
	)
}

func refusal(t *testing.T, config server.Config) error {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	s, err := server.Start(ctx, config)
	if cancel(); err == nil {
		require.NoError(t, s.Wait())
	}
	return err
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

func write(t *testing.T, data []byte, path ...string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(path...), data, 0o600))
	return filepath.Join(path...)
}

func TestFirstStart(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new", "data dir")
	s := servertest.Start(t, func(c *server.Config) { c.DataDir = dir })
	for name, want := range map[string]fs.FileMode{".": 0o700, "etcd": 0o700, "master.key": 0o600, "admin.env": 0o600, "ca.pem": 0o644, "format": 0o644} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm(), name)
	}
	require.Equal(t, s.URL, s.Env["OMNI_ENDPOINT"])
	require.Contains(t, string(read(t, dir, "admin.env")), "ROOST_CA_FILE='"+dir+"/ca.pem'\n")

	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(read(t, dir, "ca.pem")))
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	get := func(path string) int {
		response, err := web.Get(s.URL + path)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	require.Equal(t, []int{200, 200, 404}, []int{get("/healthz"), get("/readyz"), get("/other")})
	s.Store().Close()
	require.Equal(t, []int{200, 503}, []int{get("/healthz"), get("/readyz")})
}

func TestTheAdminKey(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	dir, first, args := s.Config.DataDir, read(t, s.Config.DataDir, "admin.env"), s.KernelArgs(false)
	current := func() client.Management {
		c := s.Client(servertest.ReadEnv(t, dir)[keyVariable]).Management()
		_, err := c.ListServiceAccounts(t.Context())
		require.NoError(t, err)
		return c
	}
	s.Restart()
	require.Equal(t, first, read(t, dir, "admin.env"))
	s.Admin = s.Client(s.Env[keyVariable])
	require.Equal(t, args, s.KernelArgs(false), "the CA and the join token are kept")

	t.Log("a key near its end is replaced")
	brief, err := current().RenewServiceAccount(t.Context(), "admin", 24*time.Hour)
	require.NoError(t, err)
	write(t, []byte(keyVariable+"="+brief.Value+"\n"), dir, "admin.env")
	s.Restart()
	require.NotEqual(t, brief.Value, servertest.ReadEnv(t, dir)[keyVariable])

	t.Log("a lost file is written again, and a full account loses only its oldest key")
	var newest client.IssuedKey
	for len(store.ServiceAccounts.Get(s.Store().Snapshot(), "admin").Keys) < access.MaxKeys {
		newest, err = current().RenewServiceAccount(t.Context(), "admin", time.Hour)
		require.NoError(t, err)
	}
	require.NoError(t, os.Remove(filepath.Join(dir, "admin.env")))
	s.Restart()
	_, err = s.Client(newest.Value).Management().ListServiceAccounts(t.Context())
	require.NoError(t, err)

	t.Log("an account that was destroyed in favour of another stays so")
	admin := current()
	_, err = admin.CreateServiceAccount(t.Context(), "ours", client.ServiceAccountOptions{Role: "Admin", Lifetime: time.Hour})
	require.NoError(t, err)
	require.NoError(t, admin.DestroyServiceAccount(t.Context(), "admin"))
	s.Restart()
	require.Nil(t, store.ServiceAccounts.Get(s.Store().Snapshot(), "admin"))
}

func TestADataDirectoryIsRefusedClearly(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	dir, aside := s.Config.DataDir, t.TempDir()
	require.ErrorContains(t, refusal(t, s.Config), "in use by another Roost process")
	s.Stop()

	for _, tt := range []struct{ file, content, want string }{
		{"master.key", store.NewMasterKey().Encode(), "wrong master key"},
		{"master.key", "hunter2", "is not a master key"},
		{"master.key", "", "master.key is missing"},
		{"format", "99\n", "written by a newer Roost"},
		{"format", "ext4", "does not hold a format version"},
		{"etcd", "", "etcd is missing"},
	} {
		path := filepath.Join(dir, tt.file)
		require.NoError(t, os.Rename(path, filepath.Join(aside, tt.file)))
		if tt.content != "" {
			write(t, []byte(tt.content), path)
		}
		require.ErrorContains(t, refusal(t, s.Config), tt.want)
		if tt.content == "" {
			require.NoFileExists(t, path)
		}
		require.NoError(t, os.Rename(filepath.Join(aside, tt.file), path))
	}

	s.Config.MasterKeyFile = filepath.Join(aside, "key")
	require.NoError(t, os.Rename(filepath.Join(dir, "master.key"), s.Config.MasterKeyFile))
	s.Restart()
	require.Equal(t, s.Env, servertest.ReadEnv(t, dir), "no refusal changed anything")
	require.NoFileExists(t, filepath.Join(dir, "master.key"))
	s.Stop()

	database, err := etcd.Start(t.Context(), filepath.Join(dir, "etcd"))
	require.NoError(t, err)
	_, err = database.Load(t.Context())
	require.NoError(t, err)
	require.NoError(t, database.Commit(t.Context(), []store.Entry{{Key: "format", Value: []byte(`{"version":99}`)}}))
	database.Close()
	require.ErrorIs(t, refusal(t, s.Config), store.ErrNewerFormat)
}

func TestBadSettingsNameTheirFlag(t *testing.T) {
	t.Parallel()
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer udp.Close()
	junk := write(t, []byte("junk"), t.TempDir(), "junk")
	try := func(flag string, field func(*server.Config) *string, values ...string) {
		for _, value := range values {
			config := server.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", WireGuardListen: "127.0.0.1:0", ImageFactory: "http://" + tcp.Addr().String()}
			*field(&config) = value
			require.ErrorContains(t, refusal(t, config), flag, value)
		}
	}
	try("--data-dir", func(c *server.Config) *string { return &c.DataDir }, "", junk)
	try("--listen", func(c *server.Config) *string { return &c.Listen }, "8443", "127.0.0.1:70000", tcp.Addr().String())
	try("--wireguard-listen", func(c *server.Config) *string { return &c.WireGuardListen }, "127.0.0.1", udp.LocalAddr().String())
	try("--wireguard-advertise", func(c *server.Config) *string { return &c.WireGuardAdvertise }, "localhost", ":50180", "0.0.0.0:50180", "localhost:0")
	try("--advertise", func(c *server.Config) *string { return &c.Advertise },
		"http://localhost", "https://localhost/roost", "https://0.0.0.0", "https://localhost:70000", "https://röst.localhost")
	try("--image-factory", func(c *server.Config) *string { return &c.ImageFactory }, "localhost")
	try("--image-factory-registry", func(c *server.Config) *string { return &c.ImageFactoryRegistry }, "https://localhost")
	try("--image-factory-pxe", func(c *server.Config) *string { return &c.ImageFactoryPXE }, "localhost")
	try("--omni-zstd-dictionary", func(c *server.Config) *string { return &c.ZstdDictionary }, junk, junk+"-missing")
	try("--tls-key", func(c *server.Config) *string { return &c.TLSCert }, junk)
	try("--tls-ca", func(c *server.Config) *string { return &c.TLSCA }, junk)
}

func TestAFactoryWithItsOwnRegistryAndPXEAddress(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, func(c *server.Config) {
		c.ImageFactoryRegistry, c.ImageFactoryPXE = "127.0.0.1:0/mirror", "http://127.0.0.1:0"
	})
	features, err := s.Admin.Resources().Get(t.Context(), resource.FeaturesConfigs.Ref(resource.FeaturesConfigID))
	require.NoError(t, err)
	require.Equal(t, s.Config.ImageFactoryPXE, resource.FeaturesConfigs.Spec(features).ImageFactoryPxeBaseUrl)
	require.True(t, resource.FeaturesConfigs.Spec(features).EmbeddedDiscoveryService)

	m := s.Boot(sim.Options{})[0]
	s.AwaitMachines(resource.LabelReadyToUse, 1)
	declare(t, s, "mirrored", m)
	s.Await("a config that pulls from the registry", func() bool {
		config, _ := s.Admin.Management().MachineConfig(t.Context(), m.UUID(), false)
		return bytes.Contains(config, []byte("127.0.0.1:0/mirror/metal-installer/"))
	})
}

// declare makes a cluster of one machine.
func declare(t *testing.T, s *servertest.Server, name string, m *sim.Machine) {
	t.Helper()
	set := resource.MachineSets.New(resource.ControlPlanesID(name), &omni.MachineSetSpec{})
	set.Labels = resource.Labels{resource.LabelCluster: name, resource.LabelControlPlane: ""}
	node := resource.MachineSetNodes.New(m.UUID(), &omni.MachineSetNodeSpec{})
	node.Labels = resource.Labels{resource.LabelCluster: name, resource.LabelMachineSet: set.ID}
	_, err := s.Admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{
		resource.Clusters.New(name, &omni.ClusterSpec{TalosVersion: "1.12.6", KubernetesVersion: "1.34.1"}), set, node,
	}})
	require.NoError(t, err)
}

func TestAnIdleFleetWritesNothing(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	network := sim.NewNetwork()
	plane := s.Boot(sim.Options{Network: network, TimerSpeed: 30})[0]
	s.Boot(sim.Options{Network: network, TimerSpeed: 30, KernelArgs: s.KernelArgs(true)})
	s.AwaitMachines(resource.LabelReadyToUse, 2)
	declare(t, s, "idle", plane)
	s.Await("the cluster to settle", func() bool {
		report, err := s.Admin.Resources().Get(t.Context(), resource.ClusterReports.Ref("idle"))
		return err == nil && resource.ClusterReports.Spec(report).Settled
	})
	// The stretch spans many of the planner's polls, and of the machines' checks of their link.
	last, since := s.Store().Snapshot(), time.Now()
	s.Await("a stretch without a commit", func() bool {
		if now := s.Store().Snapshot(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 5*time.Second
	})
}
