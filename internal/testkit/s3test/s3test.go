// Package s3test runs a real S3 server for a test.
package s3test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// The bucket, and the only keys that open it.
const (
	Bucket    = "backups"
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
)

// Daemon runs an outside program until the test ends, and shows its output if that fails.
func Daemon(tb testing.TB, name string, args ...string) {
	tb.Helper()
	var output testtool.Transcript
	cmd := exec.Command(testtool.Program(tb, name), args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = tb.TempDir(), []string{}, &output, &output
	require.NoError(tb, cmd.Start())
	tb.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // the error says that it was killed
		if tb.Failed() {
			tb.Logf("%s said: %.8000s", name, output.String())
		}
	})
}

// Start starts SeaweedFS on loopback, and returns its URL once the bucket takes writes.
func Start(tb testing.TB) string {
	tb.Helper()
	dir, address := tb.TempDir(), ""
	users := filepath.Join(dir, "s3.json")
	require.NoError(tb, os.WriteFile(users, fmt.Appendf(nil,
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "List", "Write"]}]}`,
		AccessKey, SecretKey), 0o600))
	args := []string{
		"-logtostderr", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=" + dir, "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=1MiB", "-s3", "-s3.config=" + users, "-s3.port.iceberg=0",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	for _, flag := range strings.Fields("master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc s3.port") {
		address = testtool.Address(tb)
		_, port, _ := net.SplitHostPort(address)
		args = append(args, "-"+flag+"="+port)
	}
	Daemon(tb, "weed", args...)
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), MaxRetries: 1})
	require.NoError(tb, err)
	testtool.Await(tb, "SeaweedFS to take a write", func() bool {
		_ = client.MakeBucket(tb.Context(), Bucket, minio.MakeBucketOptions{}) // it may exist by now
		_, err := client.PutObject(tb.Context(), Bucket, "probe", strings.NewReader("ready"), 5, minio.PutObjectOptions{})
		return err == nil
	})
	return "http://" + address
}
