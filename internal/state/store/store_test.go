package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/tasks"
)

func init() { testtool.SeedRapid() }

var errFault = errors.New("fault")

func open(t *testing.T, backend store.Backend, key store.MasterKey) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), backend, key)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func claim(machine, cluster string) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		store.Members.Put(tx, machine, &fleet.Member{Machine: machine, Cluster: cluster})
		return nil
	}
}

func claims(r store.Reader) map[string]string {
	all := map[string]string{}
	for _, m := range store.Members.All(r) {
		all[m.Machine] = m.Cluster
	}
	return all
}

// The store, its indexes, old snapshots, a subscriber and the backend all agree with a plain map.
func TestAgainstAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		backend, key := &storetest.Memory{}, store.NewMasterKey()
		var s *store.Store
		var heard map[string]string
		reopen := func() {
			var err error
			s, err = store.Open(t.Context(), backend, key)
			require.NoError(t, err)
			heard = map[string]string{}
			s.Subscribe(func(commit store.Commit) {
				for change := range store.Members.Changes(commit) {
					if delete(heard, change.ID); change.After != nil {
						heard[change.ID] = change.After.Cluster
					}
				}
			})
		}
		reopen()
		defer func() { s.Close() }()
		model, past := map[string]string{}, map[*store.Snapshot]map[string]string{}
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			writes := rapid.MapOfN(rapid.StringMatching(`[a-f]`), rapid.SampledFrom([]string{"", "x", "xx", "y"}), 1, 4).Draw(t, "writes")
			next := maps.Clone(model)
			maps.Copy(next, writes)
			maps.DeleteFunc(next, func(_, cluster string) bool { return cluster == "" })
			write := func(tx *store.Tx) {
				for id, cluster := range writes {
					if _ = claim(id, cluster)(tx); cluster == "" {
						store.Members.Delete(tx, id)
					}
				}
				assert.Equal(t, next, claims(tx), "a transaction sees its own writes")
			}
			run := func(tx *store.Tx) error { write(tx); return nil }
			switch fate := rapid.SampledFrom([]string{"commit", "abort", "sandbox", "landed", "lost", "restart"}).Draw(t, "fate"); fate {
			case "commit":
				require.NoError(t, s.Update(t.Context(), run))
				model = next
			case "abort":
				require.ErrorIs(t, s.Update(t.Context(), func(tx *store.Tx) error { write(tx); return errFault }), errFault)
			case "sandbox":
				write(s.Sandbox())
			case "restart":
				s.Close()
				reopen()
			default:
				backend.Intercept = func() (bool, error) { return fate == "landed", errFault }
				require.ErrorIs(t, s.Update(t.Context(), run), store.ErrUnavailable)
				backend.Intercept = nil
				require.NoError(t, s.Update(t.Context(), func(*store.Tx) error { return nil }))
				if fate == "landed" {
					model = next
				}
			}
			past[s.Snapshot()] = model
			require.Equal(t, model, claims(s.Snapshot()))
			require.Equal(t, model, heard)
			for _, cluster := range []string{"x", "xx", "y", ""} {
				var got []string
				for _, m := range store.Members.By(s.Snapshot(), cluster) {
					got = append(got, m.Machine)
				}
				want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(id string) bool { return model[id] != cluster })
				require.True(t, slices.Equal(want, got), "index %q: %v, want %v", cluster, got, want)
				require.Equal(t, len(want) > 0, store.Members.First(s.Snapshot(), cluster) != nil)
			}
		}
		for snapshot, then := range past {
			require.Equal(t, then, claims(snapshot))
		}
	})
}

func TestWritersThatWaitShareACommit(t *testing.T) {
	for _, outcome := range []error{nil, errFault} {
		synctest.Test(t, func(t *testing.T) {
			backend := &storetest.Memory{}
			s := open(t, backend, store.NewMasterKey())
			commits, disk := 0, make(chan struct{})
			backend.Intercept = func() (bool, error) {
				if commits++; commits == 1 {
					<-disk
					return true, nil
				}
				return outcome == nil, outcome
			}
			var writers sync.WaitGroup
			writers.Go(func() { assert.NoError(t, s.Update(t.Context(), claim("counter", "0"))) })
			synctest.Wait()
			for i := range 100 {
				writers.Go(func() {
					var own error
					if i%2 == 1 {
						own = errors.New("refused")
					}
					err := s.Update(t.Context(), func(tx *store.Tx) error {
						n, _ := strconv.Atoi(store.Members.Get(tx, "counter").Cluster)
						return errors.Join(claim("counter", strconv.Itoa(n+1))(tx), own)
					})
					if outcome != nil {
						own = store.ErrUnavailable
					}
					assert.ErrorIs(t, err, own)
				})
			}
			synctest.Wait()
			require.Empty(t, claims(s.Snapshot()), "nothing shows before it is durable")
			close(disk)
			writers.Wait()
			require.Equal(t, 2, commits)
			require.Equal(t, map[error]string{nil: "50", errFault: "0"}[outcome], claims(s.Snapshot())["counter"])
		})
	}
}

func TestACommitInDoubtSettlesWithoutAnotherWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &storetest.Memory{}
		s := open(t, backend, store.NewMasterKey())
		backend.Intercept = func() (bool, error) { return true, errFault }
		require.ErrorIs(t, s.Update(t.Context(), claim("a", "x")), store.ErrUnavailable)
		time.Sleep(time.Minute)
		require.Equal(t, map[string]string{"a": "x"}, claims(s.Snapshot()))
	})
}

func TestUpdateRefusals(t *testing.T) {
	s := storetest.Open(t)
	require.ErrorIs(t, s.Update(t.Context(), func(tx *store.Tx) error {
		for i := range store.MaxTxRows + 1 {
			store.HostPasswords.Put(tx, strconv.Itoa(i), new(""))
		}
		return nil
	}), store.ErrTooLarge)
	require.ErrorIs(t, s.Update(t.Context(), func(tx *store.Tx) error {
		store.HostPasswords.Put(tx, "large", new(strings.Repeat("x", store.MaxTxBytes)))
		return nil
	}), store.ErrTooLarge)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, s.Update(cancelled, claim("a", "x")), context.Canceled)
	s.Close()
	require.ErrorIs(t, s.Update(t.Context(), claim("a", "x")), store.ErrClosed)
	require.Empty(t, store.HostPasswords.All(s.Snapshot()))
	require.Empty(t, claims(s.Snapshot()))
}

func rows(t *testing.T, key store.MasterKey) (*storetest.Memory, []store.Entry) {
	backend := &storetest.Memory{}
	s := open(t, backend, key)
	require.NoError(t, errors.Join(s.Update(t.Context(), claim("a", "x")), s.Update(t.Context(), claim("b", "y"))))
	entries, _ := backend.Load(t.Context())
	return backend, slices.DeleteFunc(entries, func(e store.Entry) bool { return e.Key == "format" })
}

func TestOpenRefusesWhatItCannotTrust(t *testing.T) {
	key := store.NewMasterKey()
	_, foreign := rows(t, store.NewMasterKey())
	for want, damage := range map[string]func(rows []store.Entry) store.Entry{
		"no readable format version": func([]store.Entry) store.Entry { return store.Entry{Key: "format"} },
		"written by a newer Roost":   func([]store.Entry) store.Entry { return store.Entry{Key: "format", Value: []byte(`{"version":99}`)} },
	} {
		backend, entries := rows(t, key)
		require.NoError(t, backend.Commit(t.Context(), []store.Entry{damage(entries)}))
		backend.Intercept = func() (bool, error) { t.Error("a refusal wrote"); return false, nil }
		_, err := store.Open(t.Context(), backend, key)
		require.ErrorContains(t, err, want)
	}
	backend, entries := rows(t, key)
	_, err := store.Open(t.Context(), backend, store.NewMasterKey())
	require.ErrorIs(t, err, store.ErrWrongKey)
	require.ErrorContains(t, err, key.ID())
	require.NotContains(t, []string{foreign[0].Key, foreign[1].Key}, entries[0].Key, "without the key, a guessed ID cannot be confirmed")
}

func TestABadRowIsLeftOutAndSetAside(t *testing.T) {
	key := store.NewMasterKey()
	_, foreign := rows(t, store.NewMasterKey())
	for name, damage := range map[string]func(rows []store.Entry) []byte{
		"another row's value": func(r []store.Entry) []byte { return r[1].Value },
		"one bit":             func(r []store.Entry) []byte { r[0].Value[20] ^= 1; return r[0].Value },
		"cut short":           func(r []store.Entry) []byte { return r[0].Value[:6] },
		"another key":         func([]store.Entry) []byte { return foreign[0].Value },
	} {
		backend, entries := rows(t, key)
		damaged := store.Entry{Key: entries[0].Key, Value: damage(entries)}
		require.NoError(t, backend.Commit(t.Context(), []store.Entry{damaged}))
		cache, err := store.Load(t.Context(), backend, store.Keys{key})
		require.NoError(t, err, name)
		bad := cache.BadRows()
		require.Len(t, bad, 1, name)
		require.Equal(t, store.Members.Name(), bad[0].Table)
		require.ErrorIs(t, cache.CopyTo(t.Context(), &storetest.Memory{}, nil, nil), store.ErrDamaged, "a copy never drops a row in silence")

		s, err := cache.Open(t.Context(), backend)
		require.NoError(t, err)
		require.Len(t, claims(s.Snapshot()), 1)
		require.NoError(t, s.SetAside(t.Context(), bad, func(*store.Tx) {}))
		s.Close()
		cache, err = store.Load(t.Context(), backend, store.Keys{key})
		require.NoError(t, err)
		require.Empty(t, cache.BadRows())
		kept, _ := backend.Load(t.Context())
		require.Contains(t, kept, store.Entry{Key: "damaged/" + damaged.Key, Value: damaged.Value})
	}
}

func TestAPanicCostsOnlyItsTransaction(t *testing.T) {
	s := storetest.Open(t)
	require.ErrorIs(t, s.Update(t.Context(), func(tx *store.Tx) error {
		require.NoError(t, claim("a", "x")(tx))
		panic("a bug")
	}), tasks.ErrPanic)
	require.NoError(t, s.Update(t.Context(), claim("b", "y")))
	require.Equal(t, map[string]string{"b": "y"}, claims(s.Snapshot()))
}

func TestASubscriberThatPanicsLosesOnlyThatRow(t *testing.T) {
	s := storetest.Open(t)
	claimAll := func(ids ...string) {
		require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) (err error) {
			for _, id := range ids {
				err = errors.Join(err, claim(id, "x")(tx))
			}
			return err
		}))
	}
	claimAll("a", "bad", "c", "d")
	choosy, other := map[string]bool{}, map[string]bool{}
	for i, heard := range []map[string]bool{choosy, other} {
		s.Subscribe(func(commit store.Commit) {
			for change := range store.Members.Changes(commit) {
				if i == 0 && strings.HasPrefix(change.ID, "bad") {
					panic("a bug")
				}
				heard[change.ID] = commit.Initial
			}
		})
	}
	claimAll("bad too", "e")
	require.Equal(t, map[string]bool{"a": true, "c": true, "d": true, "e": false}, choosy)
	require.Len(t, other, 6)
}

func TestMasterKeyText(t *testing.T) {
	key := store.NewMasterKey()
	parsed, err := store.ParseMasterKey(" " + key.Encode() + "\r\n")
	require.NoError(t, err)
	require.Equal(t, key, parsed)
	for _, text := range []string{"", "c2hvcnQ=", "not base64"} {
		_, err := store.ParseMasterKey(text)
		require.ErrorContains(t, err, "32 bytes in base64")
	}
}

func TestHistoryIsBoundedPerCluster(t *testing.T) {
	tx := storetest.Open(t).Sandbox()
	store.Record(tx, fleet.Event{Cluster: "quiet"})
	for i := range store.HistoryLength + 100 {
		store.Record(tx, fleet.Event{Cluster: "busy", Text: fmt.Sprint(i)})
	}
	kept := store.History.By(tx, "busy")
	require.Len(t, kept, store.HistoryLength)
	for i, event := range kept {
		require.Equal(t, fmt.Sprint(i+100), event.Text)
	}
	store.ForgetHistory(tx, "busy")
	require.Len(t, store.History.All(tx), 1)
}
