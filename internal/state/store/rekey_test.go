package store_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func logIDs(t *testing.T, s *store.Store, from, to string, newestFirst bool) (ids []string) {
	for entry, err := range s.ReadLog(t.Context(), from, to, newestFirst) {
		require.NoError(t, err)
		require.Equal(t, "data of "+entry.ID, string(entry.Data))
		ids = append(ids, entry.ID)
	}
	return ids
}

func fillLog(t *testing.T, s *store.Store, count int) (ids []string) {
	var entries []store.LogEntry
	for i := range count {
		ids = append(ids, fmt.Sprintf("%04d", i))
		entries = append(entries, store.LogEntry{ID: ids[i], Data: []byte("data of " + ids[i])})
	}
	require.NoError(t, s.Append(t.Context(), entries...))
	return ids
}

func TestTheLogReadsBothWaysAcrossPages(t *testing.T) {
	s := storetest.Open(t)
	ids := fillLog(t, s, 1500)
	require.Equal(t, ids, logIDs(t, s, "", "", false))
	require.Equal(t, ids[7:1008], logIDs(t, s, "0007", "1008", false))
	backward := logIDs(t, s, "0007", "1008", true)
	slices.Reverse(backward)
	require.Equal(t, ids[7:1008], backward)
	require.NoError(t, s.DropLog(t.Context(), ids[:1499]...))
	require.Equal(t, ids[1499:], logIDs(t, s, "", "", true))
}

func TestAChangeOfKeySurvivesACrashAtEveryCommit(t *testing.T) {
	value := strings.Repeat("x", 100<<10)
	for crashAt, done := 1, false; !done; crashAt++ {
		backend, former, key := &storetest.Memory{}, store.NewMasterKey(), store.NewMasterKey()
		s, err := store.Open(t.Context(), backend, former)
		require.NoError(t, err)
		require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
			for i := range 16 {
				store.HostPasswords.Put(tx, fmt.Sprint(i), &value)
			}
			return nil
		}))
		ids := fillLog(t, s, 30)
		s.Close()

		commits := 0
		backend.Intercept = func() (bool, error) {
			if commits++; commits == crashAt {
				return true, errors.New("crash")
			}
			return true, nil
		}
		if s, err = store.Open(t.Context(), backend, key, former); err == nil {
			s.Close()
			require.Greater(t, crashAt, 4, "the change took several commits")
			done = true
		}
		_, err = store.Open(t.Context(), backend, former)
		require.ErrorIs(t, err, store.ErrWrongKey)
		if crashAt == 1 {
			_, err = store.Open(t.Context(), backend, key)
			require.ErrorContains(t, err, "must still have the former key")
		}
		for _, keys := range []store.Keys{{key, former}, {key}} {
			s, err = store.Open(t.Context(), backend, keys...)
			require.NoError(t, err)
			require.Len(t, store.HostPasswords.All(s.Snapshot()), 16)
			require.Equal(t, ids, logIDs(t, s, "", "", false))
			s.Close()
		}
	}
}

func TestKeyFiles(t *testing.T) {
	keys := store.Keys{store.NewMasterKey(), store.NewMasterKey()}
	parsed, err := store.ParseKeys("\uFEFF" + strings.ReplaceAll(keys.Encode(), "\n", " \r\n\r\n"))
	require.NoError(t, err)
	require.Equal(t, keys, parsed)
	_, err = store.ParseKeys(keys.Encode() + "hunter2")
	require.ErrorContains(t, err, "line 3")
	require.NotContains(t, err.Error(), "hunter2")
	_, err = store.ParseKeys("\n")
	require.Error(t, err)
}
