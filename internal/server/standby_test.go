package server_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestAReplicaIsAliveWhileItWaitsForEtcd(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	config := server.Config{
		DataDir: t.TempDir(), Listen: testtool.Address(t), WireGuardListen: "127.0.0.1:0",
		ImageFactory: "http://" + silent.Addr().String(), Etcd: server.Etcd{Endpoints: silent.Addr().String()},
	}
	keepStarting(t, config)
	awaitHealthy(t, config, &tls.Config{InsecureSkipVerify: true})
}

// keepStarting has a replica stand by until the test ends, though a first start gives up on etcd after some seconds.
func keepStarting(t *testing.T, config server.Config) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for t.Context().Err() == nil {
			_, _ = server.Start(t.Context(), config)
		}
	})
}

func awaitHealthy(t *testing.T, config server.Config, trust *tls.Config) {
	t.Helper()
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	testtool.Await(t, "a health check to pass", func() bool {
		reply, err := web.Get("https://" + config.Listen + "/healthz")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
}

func TestAStandbyNeverStartsAfresh(t *testing.T) {
	t.Parallel()
	settings := embed.NewConfig()
	settings.Dir, settings.LogLevel, settings.ListenPeerUrls, settings.EnableGRPCGateway = t.TempDir(), "panic", nil, false
	settings.ListenClientUrls, settings.UnsafeNoFsync = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, true
	settings.TickMs, settings.ElectionMs = 10, 100
	external, err := embed.StartEtcd(settings)
	require.NoError(t, err)
	defer external.Close()
	<-external.Server.ReadyNotify()
	direct := v3client.New(external.Server)
	defer direct.Close()

	active := servertest.Start(t, func(c *server.Config) {
		c.Etcd.Endpoints, c.MasterKeyFile = external.Clients[0].Addr().String(), filepath.Join(t.TempDir(), "key")
	})
	var log servertest.Log
	standby := active.Config
	standby.DataDir, standby.Listen, standby.WireGuardListen = t.TempDir(), "127.0.0.1:0", "127.0.0.1:0"
	standby.Logger = slog.New(slog.NewTextHandler(&log, nil))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Run(ctx, standby, func(*server.Server) {}) }()
	testtool.AwaitText(t, &log, "active=")
	stop()
	require.NoError(t, <-stopped)
	active.Stop()

	_, err = direct.Delete(t.Context(), "/roost/", clientv3.WithPrefix())
	require.NoError(t, err)
	for _, config := range []server.Config{active.Config, standby} {
		require.ErrorContains(t, refusal(t, config), "etcd has no Roost data")
		config.Etcd = server.Etcd{}
		require.ErrorContains(t, refusal(t, config), "give --etcd-endpoints")
	}
}
