package server_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/server/servertest"
)

func TestAServerThatLostItsDatabaseComesBackFromItsOwnBackups(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	dir := s.Config.DataDir
	require.Eventually(t, func() bool {
		listed, err := s.Admin.ListBackups(t.Context())
		return err == nil && len(listed.Backups) > 0
	}, 20*time.Second, 10*time.Millisecond, "the first start is backed up")
	madeJustBeforeTheStop := s.Key("Reader")
	s.Stop()

	require.NoError(t, os.RemoveAll(filepath.Join(dir, "etcd")))
	_, err := server.Restore(t.Context(), s.Config, filepath.Join(dir, "backups"))
	require.NoError(t, err)
	s.Restart()
	_, err = s.Client(madeJustBeforeTheStop).Management().Omniconfig(t.Context())
	require.NoError(t, err)
}
