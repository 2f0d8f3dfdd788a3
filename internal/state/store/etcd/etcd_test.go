package etcd

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func TestSettle(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b, err := Start(ctx, t.TempDir())
	require.NoError(t, err)
	defer b.Close()
	write := func(key string) []store.Entry { return []store.Entry{{Key: key, Value: []byte("v")}} }
	settle := func(want bool) {
		t.Helper()
		for range 2 { // the reply to the first may be lost too
			landed, err := b.Settle(ctx)
			require.NoError(t, err)
			require.Equal(t, want, landed)
			b.sequence--
		}
		b.sequence++
	}

	require.NoError(t, b.Commit(ctx, write("reply-lost")))
	b.sequence--
	settle(true)

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	stale := *b
	b.attempt = "a commit that is still on its way"
	settle(false)
	require.ErrorIs(t, stale.Commit(ctx, write("late")), errOtherWriter, "a commit cannot land once it was declared lost")
	_, err = stale.Settle(ctx)
	require.ErrorIs(t, err, errOtherWriter, "another's commit is never taken for one's own")

	require.NoError(t, b.Commit(ctx, write("next")))
	want := append(write("next"), write("reply-lost")...)
	if b.Commit(cancelled, write("timed-out")) == nil {
		b.sequence--
	}
	landed, err := b.Settle(ctx)
	require.NoError(t, err)
	if landed {
		want = append(want, write("timed-out")...)
	}
	entries, err := b.Load(ctx)
	require.NoError(t, err)
	require.Equal(t, want, entries)
}

func TestALeaseIsOverBeforeAnyTimerSaysSo(t *testing.T) {
	b := newBackend(nil)
	require.NoError(t, b.Current(), "an embedded etcd has no other writer")
	b.lease = &lease{}
	b.lease.extend(time.Now().Add(-leaseTime))
	require.ErrorIs(t, b.Current(), ErrLeaseLost)
	b.lease.extend(time.Now().Add(time.Hour))
	require.NoError(t, b.Current())
	b.end(ErrLeaseLost)
	require.ErrorIs(t, b.Current(), ErrLeaseLost)
}

func TestALargeTransactionIsDurableAndUnreadable(t *testing.T) {
	t.Parallel()
	dir, key, patches := t.TempDir(), store.NewMasterKey(), store.Resources(resource.ConfigPatches.Type)
	session := func(use func(*store.Store)) {
		b, err := Start(t.Context(), dir)
		require.NoError(t, err)
		defer b.Close()
		s, err := store.Open(t.Context(), b, key)
		require.NoError(t, err)
		defer s.Close()
		use(s)
	}
	data := strings.Repeat("planted-value ", 500)
	session(func(s *store.Store) {
		require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
			for i := range 5000 {
				patch := resource.ConfigPatches.New("planted-id-"+strconv.Itoa(i), &omni.ConfigPatchSpec{Data: data})
				patch.Labels[resource.LabelCluster] = "planted-label"
				patches.Put(tx, patch.ID, patch)
			}
			return nil
		}))
		require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error { patches.Delete(tx, "planted-id-0"); return nil }))
	})
	session(func(s *store.Store) {
		all := patches.By(s.Snapshot(), store.InCluster("planted-label"))
		require.Equal(t, 4999, len(all))
		require.Equal(t, data, resource.ConfigPatches.Spec(all[0]).Data)
	})
	sawRows := false
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		require.False(t, bytes.Contains(content, []byte("planted-")), path)
		sawRows = sawRows || bytes.Contains(content, []byte(dataPrefix))
		return err
	}))
	require.True(t, sawRows)
}
