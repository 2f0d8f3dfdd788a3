package snapshot_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/snapshot"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/s3test"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/talos/common"
	"github.com/roostmetal/roost/proto/talos/machine"
)

func etcdctl(t *testing.T, args ...string) string {
	output, err := exec.Command(testtool.Program(t, "etcdctl"), append([]string{"--dial-timeout=1m", "--command-timeout=1m"}, args...)...).CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

// startEtcd returns the flag with which etcdctl reaches it.
func startEtcd(t *testing.T, dir string) string {
	address := testtool.Address(t)
	s3test.Daemon(t, "etcd", "--data-dir", dir, "--listen-client-urls", "http://"+address, "--advertise-client-urls", "http://"+address,
		"--listen-peer-urls", "http://"+testtool.Address(t), "--heartbeat-interval=20", "--election-timeout=100")
	testtool.Await(t, "etcd", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "--endpoints=" + address
}

// node passes files to and from Talos's calls.
type node struct {
	machine.UnimplementedMachineServiceServer
	snapshot, database []byte
	uploads            chan []byte
}

func send(stream grpc.ServerStreamingServer[common.Data], content []byte) (err error) {
	for chunk := range slices.Chunk(content, 4001) {
		err = errors.Join(err, stream.Send(&common.Data{Bytes: chunk}))
	}
	return err
}

func (n *node) EtcdSnapshot(_ *machine.EtcdSnapshotRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	return send(stream, n.snapshot)
}

func (n *node) Read(_ *machine.ReadRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	return send(stream, n.database)
}

func (n *node) EtcdRecover(stream grpc.ClientStreamingServer[common.Data, machine.EtcdRecoverResponse]) error {
	for upload := []byte{}; ; {
		data, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			n.uploads <- upload
			return stream.SendAndClose(&machine.EtcdRecoverResponse{})
		} else if err != nil {
			return err
		}
		upload = append(upload, data.Bytes...)
	}
}

func (n *node) Bootstrap(_ context.Context, request *machine.BootstrapRequest) (*machine.BootstrapResponse, error) {
	if !request.RecoverEtcd || request.RecoverSkipHashCheck {
		return nil, errors.New("not a checked recovery")
	}
	return &machine.BootstrapResponse{}, nil
}

func (n *node) connect(t *testing.T) *grpc.ClientConn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	machine.RegisterMachineServiceServer(server, n)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestARealEtcdGoesToARealS3AndBack(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	source := startEtcd(t, filepath.Join(dir, "source"))
	for i := range 10 {
		etcdctl(t, source, "put", fmt.Sprint("/registry/secrets/", i), strings.Repeat(fmt.Sprint("plain-value-", i), 1000))
	}
	want := etcdctl(t, source, "get", "--prefix", "/")
	etcdctl(t, source, "snapshot", "save", filepath.Join(dir, "saved"))
	whole, err := os.ReadFile(filepath.Join(dir, "saved"))
	require.NoError(t, err)
	database, err := os.ReadFile(filepath.Join(dir, "source/member/snap/db"))
	require.NoError(t, err)

	bucket, err := shelf.OpenS3(shelf.S3{Endpoint: s3test.Start(t), Bucket: s3test.Bucket, AccessKey: s3test.AccessKey, SecretKey: s3test.SecretKey})
	require.NoError(t, err)
	library := snapshot.NewLibrary(ctx, storetest.Open(t), bucket, 2)
	secrets, err := config.NewSecrets(time.Now())
	require.NoError(t, err)
	cluster := &fleet.Cluster{Name: "prod", UUID: uuid.NewString(), Secrets: secrets}
	save := func(n *node, read talos.EtcdReader, kind fleet.SnapshotKind) (fleet.Snapshot, error) {
		return library.Save(ctx, snapshot.Source{Cluster: cluster, Kind: kind}, func(w io.Writer) error { return read(ctx, n.connect(t), w) })
	}
	restore := func(ref fleet.SnapshotRef) (uploads chan []byte, err error) {
		n := &node{uploads: make(chan []byte, 1)}
		return n.uploads, talos.RestoreEtcd(ctx, n.connect(t), func(w io.Writer) error {
			_, err := library.Read(ctx, ref, w)
			return err
		})
	}
	healthy := &node{snapshot: whole, database: database}

	t.Run("what a machine cuts short or alters is not stored", func(t *testing.T) {
		altered := slices.Clone(whole)
		altered[len(altered)/2]++
		for _, content := range [][]byte{nil, whole[:32], whole[:len(whole)/2], whole[:len(whole)-32], whole[:len(whole)-1], whole[:len(whole)-4096], altered} {
			_, err := save(&node{snapshot: content}, talos.SnapshotEtcd, fleet.SnapshotScheduled)
			require.ErrorIs(t, err, snapshot.ErrIncomplete)
		}
		for _, content := range [][]byte{nil, database[:4096], database[:64<<10], make([]byte, len(database))} {
			_, err := save(&node{database: content}, talos.CopyEtcd, fleet.SnapshotRescued)
			require.ErrorContains(t, err, "cut short")
		}
		stored, err := library.List(ctx, func(string) bool { return true })
		require.NoError(t, err)
		require.Empty(t, stored)
	})
	for name, read := range map[string]talos.EtcdReader{"snapshot": talos.SnapshotEtcd, "database": talos.CopyEtcd} {
		t.Run("etcd starts from its "+name+" with every key", func(t *testing.T) {
			saved, err := save(healthy, read, fleet.SnapshotRescued)
			require.NoError(t, err)
			header, err := library.Check(saved.SnapshotRef)
			require.NoError(t, err)
			require.Equal(t, secrets, header.Secrets)
			uploads, err := restore(saved.SnapshotRef)
			require.NoError(t, err)
			file := filepath.Join(dir, name)
			require.NoError(t, os.WriteFile(file, <-uploads, 0o600))
			etcdctl(t, "snapshot", "restore", file, "--data-dir", file+".etcd")
			require.Equal(t, want, etcdctl(t, startEtcd(t, file+".etcd"), "get", "--prefix", "/"))
		})
	}
	t.Run("retention spares what is rescued or needed", func(t *testing.T) {
		var taken []fleet.Snapshot
		for range 4 {
			saved, err := save(healthy, talos.SnapshotEtcd, fleet.SnapshotScheduled)
			require.NoError(t, err)
			taken = append(taken, saved)
		}
		left, err := library.Trim(ctx, taken[3], func(ref fleet.SnapshotRef) bool { return ref == taken[0].SnapshotRef })
		require.NoError(t, err)
		stored, err := library.List(ctx, func(name string) bool { return name == "prod" })
		require.NoError(t, err)
		require.Equal(t, left, stored)
		require.Equal(t, []fleet.Snapshot{taken[3], taken[2], taken[0]}, stored[:3])
		require.Len(t, stored, 5)
	})
	t.Run("a file that is cut short in the bucket starts no etcd", func(t *testing.T) {
		saved, err := save(healthy, talos.SnapshotEtcd, fleet.SnapshotScheduled)
		require.NoError(t, err)
		name := "snapshots/" + cluster.UUID + "/" + saved.Name
		file, err := bucket.Get(ctx, name)
		require.NoError(t, err)
		defer file.Close()
		content, err := io.ReadAll(file)
		require.NoError(t, err)
		require.NotContains(t, string(content), "plain-value")
		_, err = snapshot.Unpack(bytes.NewReader(content), store.Keys{store.NewMasterKey()}, io.Discard)
		require.ErrorIs(t, err, store.ErrWrongKey)

		require.NoError(t, bucket.Put(ctx, name, func(w io.Writer) error {
			_, err := w.Write(content[:len(content)-1])
			return err
		}))
		_, err = library.Check(saved.SnapshotRef)
		require.ErrorIs(t, err, backup.ErrDamaged)
		uploads, err := restore(saved.SnapshotRef)
		require.ErrorContains(t, err, "damaged")
		require.Empty(t, uploads)
	})
}

func TestAReplicaWithNoPlaceKeepsTheSnapshotsOfItsLastUpgrades(t *testing.T) {
	spare := shelf.Directory(t.TempDir())
	library := snapshot.NewLibrary(t.Context(), storetest.Open(t), nil, 48)
	library.Spare = spare
	cluster := &fleet.Cluster{Name: "prod", UUID: uuid.NewString(), Secrets: &config.Secrets{}}
	_, err := library.Save(t.Context(), snapshot.Source{Cluster: cluster, Kind: fleet.SnapshotManual}, fetchPage)
	require.ErrorIs(t, err, snapshot.ErrNoPlace)
	for upgrades := 1; upgrades <= 5; upgrades++ {
		saved, err := library.Save(t.Context(), snapshot.Source{Cluster: cluster, Kind: fleet.SnapshotBeforeUpgrade}, fetchPage)
		require.NoError(t, err)
		require.Contains(t, library.Locate(saved), spare.String())
		left, err := library.Trim(t.Context(), saved, func(fleet.SnapshotRef) bool { return false })
		require.NoError(t, err)
		require.Len(t, left, min(upgrades, 3))
	}
}

// fetchPage gives the least that passes for a snapshot.
func fetchPage(w io.Writer) error {
	page := make([]byte, 4096)
	sum := sha256.Sum256(page)
	_, err := w.Write(append(page, sum[:]...))
	return err
}

func TestRetentionCountsEachKindByItself(t *testing.T) {
	library := snapshot.NewLibrary(t.Context(), storetest.Open(t), shelf.Directory(t.TempDir()), 2)
	cluster := &fleet.Cluster{Name: "prod", UUID: uuid.NewString(), Secrets: &config.Secrets{}}
	var want, left []fleet.Snapshot
	for _, kind := range []fleet.SnapshotKind{fleet.SnapshotManual, fleet.SnapshotScheduled} {
		for taken := range 4 {
			saved, err := library.Save(t.Context(), snapshot.Source{Cluster: cluster, Kind: kind}, fetchPage)
			require.NoError(t, err)
			left, err = library.Trim(t.Context(), saved, func(fleet.SnapshotRef) bool { return false })
			require.NoError(t, err)
			if taken >= 2 {
				want = append(want, saved)
			}
		}
	}
	require.ElementsMatch(t, want, left)
}
