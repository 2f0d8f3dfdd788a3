package store_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

const oldRows = 12

// longID makes a few rows take several commits.
var longID = strings.Repeat("a", 100<<10)

func backendOfFormat1(t *testing.T, key store.MasterKey) *storetest.Memory {
	backend := &storetest.Memory{}
	s := open(t, backend, key)
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		for i := range oldRows {
			store.SchematicsOfFormat1.Put(tx, fmt.Sprint(i), new(fmt.Sprint(longID, " former-", i)))
		}
		return nil
	}))
	s.Close()
	require.NoError(t, backend.Commit(t.Context(), []store.Entry{{Key: "format", Value: fmt.Appendf(nil, `{"version":1,"keyID":%q}`, key.ID())}}))
	return backend
}

func requireMigrated(t *testing.T, backend *storetest.Memory, keys ...store.MasterKey) {
	t.Helper()
	for range 2 { // what is in memory after the migration, and what was stored
		s, err := store.Open(t.Context(), backend, keys...)
		require.NoError(t, err)
		s.Close()
		require.Empty(t, store.SchematicsOfFormat1.All(s.Snapshot()))
		for i := range oldRows {
			require.Equal(t, &[]string{longID, fmt.Sprint("former-", i)}, store.Schematics.Get(s.Snapshot(), fmt.Sprint(i)))
		}
	}
	entries, err := backend.Load(t.Context())
	require.NoError(t, err)
	require.Len(t, entries, oldRows+1, "nothing is left but the rows and the format")
	require.JSONEq(t, fmt.Sprintf(`{"version":%d,"keyID":%q}`, store.FormatVersion, keys[0].ID()), string(entries[0].Value))
}

func TestAMigrationSurvivesACrashAtEveryCommit(t *testing.T) {
	former, key := store.NewMasterKey(), store.NewMasterKey()
	for name, starts := range map[string][2]store.Keys{
		"one key":                   {{former}, {former}},
		"a new key with it":         {{key, former}, {key, former}},
		"a new key after the crash": {{former}, {key, former}},
	} {
		t.Run(name, func(t *testing.T) {
			for crashAt, done := 1, false; !done; crashAt++ {
				backend, commits := backendOfFormat1(t, former), 0
				backend.Intercept = func() (bool, error) {
					if commits++; commits == crashAt {
						return true, errors.New("crash")
					}
					return true, nil
				}
				s, err := store.Open(t.Context(), backend, starts[0]...)
				if done = err == nil; done {
					s.Close()
					require.Greater(t, crashAt, 6, "the migration took several commits")
				}
				backend.Intercept = nil
				requireMigrated(t, backend, starts[1]...)
			}
		})
	}
}

func TestACopyOfAnOlderFormatIsMigrated(t *testing.T) {
	key, target := store.NewMasterKey(), &storetest.Memory{}
	cache, err := store.Load(t.Context(), backendOfFormat1(t, key), store.Keys{key})
	require.NoError(t, err)
	require.Equal(t, 1, cache.Format())
	require.NoError(t, cache.CopyTo(t.Context(), target, func(*store.Tx) {}, func(func(store.Entry, error) bool) {}))
	requireMigrated(t, target, key)
}
