package server_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

// rewrite changes what a stopped database holds.
func rewrite(t *testing.T, dir string, change func(stored []store.Entry) []store.Entry) {
	database, err := etcd.Start(t.Context(), dir)
	require.NoError(t, err)
	defer database.Close()
	stored, err := database.Load(t.Context())
	require.NoError(t, err)
	require.NoError(t, database.Commit(t.Context(), change(stored)))
}

func TestALostOrDamagedDatabaseIsRefusedInOneLine(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	s.Stop()
	dir, whole := filepath.Join(s.Config.DataDir, "etcd"), filepath.Join(t.TempDir(), "etcd")
	require.NoError(t, os.Rename(dir, whole))
	db, log := filepath.Join(dir, "member/snap/db"), filepath.Join(dir, "member/wal/0000000000000000-0000000000000000.wal")
	overwrite := func(path string, from, to int) {
		content := read(t, path)
		copy(content[from:], bytes.Repeat([]byte{0xa5}, min(to, len(content))-from))
		write(t, content, path)
	}
	page := os.Getpagesize()

	for name, damage := range map[string]func(){
		"an empty folder": func() { require.NoError(t, os.RemoveAll(filepath.Join(dir, "member"))) },
		"no log":          func() { require.NoError(t, os.RemoveAll(filepath.Dir(log))) },
		"a log cut short": func() { require.NoError(t, os.Truncate(log, 1500)) },
		"an empty log":    func() { require.NoError(t, os.Truncate(log, 0)) },
		"an altered log":  func() { overwrite(log, 1000, 1010) },
		"a db cut short":  func() { require.NoError(t, os.Truncate(db, int64(3*page))) },
		"a db's head":     func() { overwrite(db, 0, 2*page) },
		"a db's pages":    func() { overwrite(db, 2*page, 1<<30) },
		"another database": func() {
			require.NoError(t, os.RemoveAll(dir))
			rewrite(t, dir, func([]store.Entry) []store.Entry { return nil })
		},
		"Roost's own keys": func() {
			rewrite(t, dir, func(stored []store.Entry) (altered []store.Entry) {
				for _, entry := range stored {
					if filepath.Dir(entry.Key) == "rows/installation" {
						altered = append(altered, store.Entry{Key: entry.Key, Value: entry.Value[1:]})
					}
				}
				return altered
			})
		},
	} {
		require.NoError(t, os.CopyFS(dir, os.DirFS(whole)))
		damage()
		err := refusal(t, s.Config)
		require.ErrorContains(t, err, "run `roost backup restore ", name)
		require.NotContains(t, err.Error(), "\n", name)
		require.NoError(t, os.RemoveAll(dir))
	}

	require.NoError(t, os.Rename(whole, dir))
	s.Restart()
	require.Equal(t, s.Env, servertest.ReadEnv(t, s.Config.DataDir), "no refusal changed anything")
}
