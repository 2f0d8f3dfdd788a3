package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func TestARevisionNamesOneWrite(t *testing.T) {
	s := open(t, &storetest.Memory{}, store.NewMasterKey())
	after := func(run func(*store.Tx) error) store.Revision {
		require.NoError(t, s.Update(t.Context(), run))
		return store.Members.Revision(s.Snapshot(), "m")
	}
	given := map[store.Revision]bool{0: true}
	requireNew := func(revision store.Revision, of string) {
		require.False(t, given[revision], of)
		given[revision] = true
	}

	require.Zero(t, after(claim("other", "a")), "a row that does not exist")
	made := after(claim("m", "a"))
	requireNew(made, "a new row")
	require.Equal(t, made, after(claim("other", "b")), "a write to another row")

	before := s.Snapshot()
	member := store.Members.Get(before, "m")
	putBack := func(tx *store.Tx) error { store.Members.Put(tx, "m", member); return nil }
	requireNew(after(putBack), "a row that is written back unchanged")
	require.Equal(t, made, store.Members.Revision(before, "m"), "an earlier snapshot")

	require.Zero(t, after(func(tx *store.Tx) error { store.Members.Delete(tx, "m"); return nil }), "a deleted row")
	again := after(putBack)
	requireNew(again, "a row that is made again")

	sandbox := s.Sandbox()
	store.Members.Put(sandbox, "m", member)
	requireNew(store.Members.Revision(sandbox, "m"), "a write in a sandbox")
	var failed store.Revision
	require.ErrorIs(t, s.Update(t.Context(), func(tx *store.Tx) error {
		store.Members.Put(tx, "m", member)
		failed = store.Members.Revision(tx, "m")
		return errFault
	}), errFault)
	requireNew(failed, "a write in a transaction that fails")
	require.Equal(t, again, store.Members.Revision(s.Snapshot(), "m"), "after writes that were thrown away")
	requireNew(after(putBack), "the write that follows them")
}
