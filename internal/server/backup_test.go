package server_test

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestAServerThatLostItsDatabaseComesBackFromItsOwnBackups(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, func(c *server.Config) { c.MasterKeyFile = filepath.Join(t.TempDir(), "apart.key") })
	dir := s.Config.DataDir
	database, backups := filepath.Join(dir, "etcd"), filepath.Join(dir, "backups")
	testtool.Await(t, "a backup of the first start", func() bool {
		listed, err := s.Admin.ListBackups(t.Context())
		return err == nil && len(listed.Backups) > 0
	})
	madeJustBeforeTheStop := s.Key("Reader")
	s.Stop()
	_, err := server.Restore(t.Context(), s.Config, backups)
	require.ErrorIs(t, err, store.ErrNotEmpty, "a database that opens is never replaced")

	comeBack := func() *server.Restored {
		require.ErrorContains(t, refusal(t, s.Config), "roost backup restore "+backups+" --data-dir "+dir+" --master-key-file ")
		restored, err := server.Restore(t.Context(), s.Config, backups)
		require.NoError(t, err)
		require.NoFileExists(t, filepath.Join(dir, "master.key"), "a key that was kept apart stays apart")
		s.Restart()
		defer s.Stop()
		_, err = s.Client(madeJustBeforeTheStop).Management().Omniconfig(t.Context())
		require.NoError(t, err)
		return restored
	}
	require.NoError(t, os.RemoveAll(database))
	require.Empty(t, comeBack().Aside)

	damage := bytes.Repeat([]byte("damage"), 10_000)
	write(t, damage, database, "member", "snap", "db")
	require.Equal(t, damage, read(t, comeBack().Aside, "snap", "db"))
}

func TestLocalBackupsCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	elsewhere := t.TempDir()
	s := servertest.Start(t, func(c *server.Config) {
		c.LocalBackups.Off, c.Backups = true, server.Backups{To: elsewhere, Interval: time.Hour, Keep: 1}
	})
	s.Stop()
	require.DirExists(t, filepath.Join(elsewhere, "state"))
	require.NoDirExists(t, filepath.Join(s.Config.DataDir, "backups"))
}

func TestAStoreIsBackedUpBeforeItsMigration(t *testing.T) {
	t.Parallel()
	fixture, err := zip.OpenReader(filepath.Join(testtool.Root(), "e2e", "testdata", "format-1.zip"))
	require.NoError(t, err)
	defer fixture.Close()
	dir := filepath.Join(t.TempDir(), "fixture")
	require.NoError(t, os.CopyFS(dir, fixture))
	s := servertest.Start(t, func(c *server.Config) { c.DataDir = filepath.Join(dir, "data") })
	s.Stop()

	file := filepath.Join(s.Config.DataDir, "backups", "format-1.backup")
	require.Contains(t, string(read(t, file)), "roost state 1 ", "the Roost that wrote the store can restore it")
	restored, err := server.Restore(t.Context(), server.Config{DataDir: t.TempDir(), MasterKeyFile: filepath.Join(s.Config.DataDir, "master.key")}, file)
	require.NoError(t, err)
	require.NotEmpty(t, store.Clusters.All(restored.Rows))
}
