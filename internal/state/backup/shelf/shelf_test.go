package shelf_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/s3test"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func open(t *testing.T, location string) shelf.Shelf {
	s, err := shelf.Open(location)
	require.NoError(t, err)
	return s
}

func put(t *testing.T, s shelf.Shelf, name string, content []byte) error {
	return s.Put(t.Context(), name, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

func get(t *testing.T, s shelf.Shelf, name string) []byte {
	file, err := s.Get(t.Context(), name)
	require.NoError(t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(t, err)
	return content
}

func TestDirectory(t *testing.T) { testShelf(t, open(t, t.TempDir())) }

func TestADirectoryLosesOnlyWhatACrashLeft(t *testing.T) {
	dir, old := t.TempDir(), time.Now().Add(-48*time.Hour)
	for name, written := range map[string]time.Time{".a.backup-123": old, ".b.backup-456": time.Now(), ".notes": old, "c.backup": old} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		require.NoError(t, os.Chtimes(filepath.Join(dir, name), written, written))
	}
	require.NoError(t, put(t, open(t, dir), "d.backup", nil))
	left, err := fs.Glob(os.DirFS(dir), "*")
	require.NoError(t, err)
	require.Equal(t, []string{".b.backup-456", ".notes", "c.backup", "d.backup"}, left)
}

func TestS3(t *testing.T) {
	endpoint := s3test.Start(t)
	t.Setenv("AWS_ACCESS_KEY_ID", s3test.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3test.SecretKey)
	t.Setenv("AWS_SESSION_TOKEN", "")
	testShelf(t, open(t, "s3://"+s3test.Bucket+"/some/prefix/?endpoint="+endpoint))
	t.Run("Object Lock", func(t *testing.T) { testObjectLock(t, endpoint) })
	t.Run("roles", func(t *testing.T) { testRoles(t, endpoint) })

	t.Setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
	s := open(t, "s3://"+s3test.Bucket+"?endpoint="+endpoint)
	_, _, err := s.List(t.Context(), "series")
	require.ErrorContains(t, err, "signature")
	require.ErrorContains(t, put(t, s, "file", []byte("content")), "signature")
}

func testShelf(t *testing.T, s shelf.Shelf) {
	large := make([]byte, 17<<20) // more than one part of an upload
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)

	t.Run("a file comes back as it was", func(t *testing.T) {
		for _, content := range [][]byte{large, []byte("small")} {
			require.NoError(t, put(t, s, "files/one", content))
			require.True(t, bytes.Equal(content, get(t, s, "files/one")))
		}
	})
	t.Run("a failed write leaves nothing", func(t *testing.T) {
		for _, content := range [][]byte{large, []byte("small")} {
			require.ErrorIs(t, s.Put(t.Context(), "failed/one", func(w io.Writer) error {
				_, _ = w.Write(content)
				return io.ErrUnexpectedEOF
			}), io.ErrUnexpectedEOF)
			_, err := s.Get(t.Context(), "failed/one")
			require.ErrorIs(t, err, fs.ErrNotExist)
		}
	})
	t.Run("trimming keeps the newest, and what is not of the series", func(t *testing.T) {
		day := func(n int) string { return shelf.Name("series", time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC), ".x") }
		for _, name := range []string{day(2), day(3), day(1), "series/notes", "series/below/" + day(4), "series-2/" + day(5)} {
			require.NoError(t, put(t, s, name, []byte("abc")))
		}
		series, err := shelf.Series(t.Context(), s, "series")
		require.NoError(t, err)
		require.Len(t, series, 3)
		gone, err := shelf.Prune(t.Context(), s, series[2:])
		require.NoError(t, err)
		require.Equal(t, []string{day(1)}, gone)
		left, folders, err := s.List(t.Context(), "series")
		require.NoError(t, err)
		require.Equal(t, []string{"series/below"}, folders)
		require.ElementsMatch(t, []shelf.Item{{Name: day(2), Size: 3}, {Name: day(3), Size: 3}, {Name: "series/notes", Size: 3}}, left)
	})
	t.Run("Roost's scheduled backups are kept, and open", func(t *testing.T) {
		state := storetest.Open(t)
		require.NoError(t, state.Update(t.Context(), func(tx *store.Tx) error {
			store.Installations.Put(tx, store.InstallationID, &fleet.Installation{WireGuardKey: "the hub's key"})
			return nil
		}))
		schedule := &backup.Schedule{Store: state, Shelf: s, Interval: 20 * time.Millisecond, Keep: backup.Retention{Tiers: []backup.Tier{{Count: 2}}}, Logger: slog.New(slog.DiscardHandler)}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { schedule.Run(ctx) })
		seen := map[time.Time]bool{}
		testtool.Await(t, "seven backups", func() bool { seen[schedule.Latest()] = true; return len(seen) > 6 })
		stop()
		running.Wait()
		items, err := schedule.List(t.Context())
		require.NoError(t, err)
		require.Contains(t, []int{2, 3}, len(items)) // it may have stopped just before a trim
		content := get(t, s, items[0].Name)
		require.NotContains(t, string(content), "the hub's key")
		checked, err := backup.Check(bytes.NewReader(content), state.Keys())
		require.NoError(t, err)
		require.Equal(t, "the hub's key", store.Installations.Get(checked.Rows, store.InstallationID).WireGuardKey)
		found, err := backup.Find(t.Context(), s, state.Keys())
		require.NoError(t, err)
		defer found.Close()
		require.Equal(t, shelf.Locate(s, items[0].Name), found.File)
	})
}

func TestBadLocationsAreRefused(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	for location, want := range map[string]string{
		"gs://bucket":                  "not supported",
		"s3://":                        "s3://BUCKET/PREFIX",
		"s3://id:hunter2@bucket":       "AWS_SECRET_ACCESS_KEY",
		"s3://bucket?endpont=x":        "endpont",
		"s3://bucket?endpoint=s3.test": "must be a URL",
		"s3://bucket?endpoint=https://s3.test/bucket":  "no path",
		"s3://b?endpoint=https://s3.test":              "bucket",
		"s3://bucket/prefix?endpoint=https://s3.test/": "secret key",
	} {
		_, err := shelf.Open(location)
		require.ErrorContains(t, err, want, location)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
