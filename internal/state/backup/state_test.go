package backup_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func filledStore(tb testing.TB) *store.Store {
	s := storetest.Open(tb)
	require.NoError(tb, s.Update(tb.Context(), func(tx *store.Tx) error {
		store.Installations.Put(tx, store.InstallationID, &fleet.Installation{CACertificate: "certificate", CAKey: "planted-key"})
		store.Clusters.Put(tx, "prod", &fleet.Cluster{Name: "prod"})
		store.Members.Put(tx, "blank", &fleet.Member{Machine: "blank", Cluster: "prod", Reinstall: true})
		store.Machines.Put(tx, "left", &fleet.Machine{ID: "left", Quarantine: &fleet.Quarantine{Cluster: "prod", Wipe: true}})
		store.DiskConsents.Put(tx, "left", &fleet.DiskConsent{})
		store.Hosts.Put(tx, "evicted", &fleet.Host{Name: "evicted", Machine: "blank", Wipe: &fleet.Wipe{Purpose: fleet.WipeReimage, Evict: true}})
		store.Hosts.Put(tx, "released", &fleet.Host{Name: "released", Wipe: &fleet.Wipe{Purpose: fleet.WipeRelease}, Start: &fleet.HostStart{Talos: true}})
		return nil
	}))
	require.NoError(tb, s.Append(tb.Context(), store.LogEntry{ID: "1", Data: []byte("planted-entry")}))
	return s
}

func written(tb testing.TB, s *store.Store) []byte {
	var file bytes.Buffer
	require.NoError(tb, backup.Write(tb.Context(), &file, s, time.Now()))
	return file.Bytes()
}

func TestARestoreKeepsEverythingButConsentsToWipe(t *testing.T) {
	s := filledStore(t)
	file, newer := written(t, s), store.NewMasterKey()
	require.NotContains(t, string(file), "planted")
	checked, err := backup.Check(bytes.NewReader(file), store.Keys{newer, s.Keys()[0]})
	require.NoError(t, err)

	target := &storetest.Memory{}
	commits := 0
	target.Intercept = func() (bool, error) {
		if commits++; commits == 2 {
			return false, errors.New("cut short")
		}
		return true, nil
	}
	require.Error(t, checked.Restore(t.Context(), target, time.Now()))
	_, err = store.Open(t.Context(), target, newer)
	require.ErrorContains(t, err, "no readable format", "half a restore is no store")
	require.NoError(t, checked.Restore(t.Context(), target, time.Now()))
	require.ErrorIs(t, checked.Restore(t.Context(), target, time.Now()), store.ErrNotEmpty)

	restored, err := store.Open(t.Context(), target, newer)
	require.NoError(t, err)
	defer restored.Close()
	r := restored.Snapshot()
	require.Equal(t, "planted-key", store.Installations.Get(r, store.InstallationID).CAKey)
	require.True(t, store.Clusters.Get(r, "prod").Restored)
	require.False(t, store.Members.Get(r, "blank").Reinstall)
	require.Equal(t, &fleet.Quarantine{Cluster: "prod"}, store.Machines.Get(r, "left").Quarantine)
	require.Nil(t, store.DiskConsents.Get(r, "left"))
	for name, parked := range map[string]bool{"evicted": false, "released": true} {
		host := store.Hosts.Get(r, name)
		require.Nil(t, host.Wipe, name)
		require.Nil(t, host.Start, name)
		require.Equal(t, parked, host.Parked != "", name)
	}
	var log []string
	for entry, err := range restored.ReadLog(t.Context(), "", "", false) {
		require.NoError(t, err)
		log = append(log, string(entry.Data))
	}
	require.Equal(t, []string{"planted-entry"}, log)
}

func TestEveryDamageIsRefused(t *testing.T) {
	s := filledStore(t)
	file := written(t, s)
	check := func(file []byte, keys store.Keys) error {
		_, err := backup.Check(bytes.NewReader(file), keys)
		return err
	}
	require.NoError(t, check(file, s.Keys()))
	for i := range file {
		require.ErrorIs(t, check(file[:i], s.Keys()), backup.ErrDamaged, "cut at %d", i)
		altered := bytes.Clone(file)
		altered[i] ^= 1
		require.Error(t, check(altered, s.Keys()), "altered at %d", i)
	}
	require.ErrorIs(t, check(append(bytes.Clone(file), 0), s.Keys()), backup.ErrDamaged)
	require.ErrorIs(t, check(file, store.Keys{store.NewMasterKey()}), store.ErrWrongKey)
	require.ErrorIs(t, check(bytes.Replace(file, fmt.Appendf(nil, "state %d ", store.FormatVersion), []byte("state 99 "), 1), s.Keys()), store.ErrNewerFormat)
	_, err := backup.Unseal(bytes.NewReader(file), "other", s.Keys())
	require.ErrorContains(t, err, `of kind "state"`)
}

func FuzzRecords(f *testing.F) {
	s := filledStore(f)
	content, err := backup.Unseal(bytes.NewReader(written(f, s)), backup.State, s.Keys())
	require.NoError(f, err)
	records, err := io.ReadAll(content)
	require.NoError(f, err)
	f.Add(records)
	f.Fuzz(func(t *testing.T, records []byte) {
		var file bytes.Buffer
		w, err := backup.Seal(&file, backup.State, s.Keys()[0])
		require.NoError(t, err)
		_, err = w.Write(records)
		require.NoError(t, errors.Join(err, w.Close()))
		if checked, err := backup.Check(bytes.NewReader(file.Bytes()), s.Keys()); err == nil {
			require.NoError(t, checked.Restore(t.Context(), &storetest.Memory{}, time.Now()))
		}
	})
}
