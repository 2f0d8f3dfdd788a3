package backup_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func TestAPlaceLeadsToItsNewestWholeBackup(t *testing.T) {
	s, dir := filledStore(t), t.TempDir()
	day := func(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }
	put := func(from *store.Store, name string, taken time.Time) string {
		var file bytes.Buffer
		require.NoError(t, backup.Write(t.Context(), &file, from, taken))
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
		return path
	}
	scheduled := func(from *store.Store, installation string, n int) string {
		return put(from, shelf.Name("state/"+installation, day(n), ".backup"), day(n))
	}
	refusal := func() error {
		_, err := backup.Find(t.Context(), shelf.Directory(dir), s.Keys())
		return err
	}
	require.ErrorContains(t, refusal(), "there is no backup at "+dir)

	older, newer := scheduled(s, "lost", 1), scheduled(s, "lost", 3)
	byHand := put(s, "z.backup", day(2))
	for _, place := range []string{dir, filepath.Join(dir, "state"), filepath.Dir(newer), newer} {
		found := newestOn(t, shelf.Directory(place), s.Keys())
		require.Equal(t, newer, found.File, place)
		require.Empty(t, found.PassedOver)
	}

	require.NoError(t, os.Truncate(newer, 400))
	found := newestOn(t, shelf.Directory(dir), s.Keys())
	require.Equal(t, byHand, found.File)
	require.Len(t, found.PassedOver, 1)
	require.ErrorContains(t, found.PassedOver[0], newer+": the file is damaged")

	require.NoError(t, os.Truncate(older, 0))
	require.NoError(t, os.Truncate(byHand, 0))
	require.ErrorIs(t, refusal(), backup.ErrDamaged)

	scheduled(s, "lost", 4)
	scheduled(filledStore(t), "lost", 5)
	require.ErrorIs(t, refusal(), store.ErrWrongKey, "an older backup is no answer to a missing key")

	scheduled(s, "started-by-mistake", 6)
	require.ErrorContains(t, refusal(), "2 installations")
}

func TestAStoreThatIsNotOpenIsBackedUpInItsOwnFormat(t *testing.T) {
	s, backend := filledStore(t), &storetest.Memory{}
	checked, err := backup.Check(bytes.NewReader(written(t, s)), s.Keys())
	require.NoError(t, err)
	require.NoError(t, checked.Restore(t.Context(), backend, time.Now()))

	var file bytes.Buffer
	require.NoError(t, backup.WriteStored(t.Context(), &file, backend, s.Keys()[0], 1, time.Now()))
	require.Contains(t, file.String(), "roost state 1 ")
	checked, err = backup.Check(bytes.NewReader(file.Bytes()), s.Keys())
	require.NoError(t, err)
	require.NotNil(t, store.Clusters.Get(checked.Rows, "prod"))
}
