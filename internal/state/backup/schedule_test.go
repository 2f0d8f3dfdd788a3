package backup_test

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/omni"
)

func TestAScheduleKeepsTheNewestAndOutlivesFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "shelf")
		schedule := &backup.Schedule{Store: filledStore(t), Shelf: shelf.Directory(dir), Interval: time.Hour, Keep: backup.Retention{Tiers: []backup.Tier{{Period: time.Hour, Count: 3}}}, Logger: slog.New(slog.DiscardHandler)}
		runFor := func(d time.Duration) (ages []time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			defer cancel()
			schedule.Run(ctx)
			items, _ := schedule.List(t.Context())
			for _, item := range items {
				ages = append(ages, time.Since(item.Taken))
			}
			return ages
		}
		require.NoError(t, os.WriteFile(dir, nil, 0o600))
		require.Empty(t, runFor(10*time.Minute+time.Second))
		require.ErrorContains(t, schedule.Failure(), "not a directory")
		require.NoError(t, os.Remove(dir))

		require.Equal(t, []time.Duration{10 * time.Minute}, runFor(10*time.Minute))
		require.NoError(t, schedule.Failure())
		require.Equal(t, []time.Duration{20 * time.Minute}, runFor(10*time.Minute), "a restart makes no extra backup")
		require.Equal(t, []time.Duration{20 * time.Minute, 80 * time.Minute, 140 * time.Minute}, runFor(5*time.Hour))
	})
}

// countingShelf counts the backups that are written to it.
type countingShelf struct {
	shelf.Directory
	puts atomic.Int64
}

func (s *countingShelf) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	s.puts.Add(1)
	return s.Directory.Put(ctx, name, write)
}

var daysThenHours = []backup.Tier{{Period: 24 * time.Hour, Count: 3}, {Period: time.Hour, Count: 2}, {Count: 2}}

// runSchedule returns once a new schedule has done what its start asks for.
func runSchedule(t *testing.T, s *store.Store, to shelf.Shelf, keep backup.Retention) (schedule *backup.Schedule, stop func()) {
	schedule = &backup.Schedule{Store: s, Shelf: to, Interval: 6 * time.Hour, Keep: keep, Logger: slog.New(slog.DiscardHandler)}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { schedule.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	time.Sleep(time.Minute)
	return schedule, stop
}

func update(t *testing.T, s *store.Store, change func(*store.Tx)) {
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error { change(tx); return nil }))
}

func addCluster(t *testing.T, s *store.Store, name string) {
	update(t, s, func(tx *store.Tx) { store.Clusters.Put(tx, name, &fleet.Cluster{Name: name}) })
}

func newestOn(t *testing.T, s shelf.Shelf, keys store.Keys) *backup.Found {
	found, err := backup.Find(t.Context(), s, keys)
	require.NoError(t, err)
	require.NoError(t, found.Close())
	return found
}

func TestKeysAreBackedUpAndNothingElseIs(t *testing.T) {
	cluster := func(c fleet.Cluster) func(*store.Tx) {
		return func(tx *store.Tx) { store.Clusters.Put(tx, "prod", &c) }
	}
	machine := func(m fleet.Machine) func(*store.Tx) {
		return func(tx *store.Tx) { store.Machines.Put(tx, "new", &m) }
	}
	user := func(u fleet.User) func(*store.Tx) {
		return func(tx *store.Tx) { store.Users.Put(tx, "ann", &u) }
	}
	synctest.Test(t, func(t *testing.T) {
		s, to := filledStore(t), &countingShelf{Directory: shelf.Directory(t.TempDir())}
		runSchedule(t, s, to, backup.Retention{})
		require.EqualValues(t, 1, to.puts.Swap(0), "the first start")
		for _, step := range []struct {
			what    string
			backups int64
			change  func(*store.Tx)
		}{
			{"an edit of a cluster", 0, cluster(fleet.Cluster{Generation: 2})},
			{"a cluster's secrets", 1, cluster(fleet.Cluster{Secrets: &config.Secrets{}})},
			{"a rotation's stage", 1, cluster(fleet.Cluster{Secrets: &config.Secrets{}, Rotation: &fleet.Rotation{Stage: fleet.RotationRenew}})},
			{"a new machine", 1, machine(fleet.Machine{UniqueToken: "first"})},
			{"its reboot", 0, machine(fleet.Machine{UniqueToken: "first", Peer: fleet.Peer{Boot: "next"}})},
			{"its new token", 1, machine(fleet.Machine{UniqueToken: "second"})},
			{"a password", 1, user(fleet.User{PasswordHash: "hash"})},
			{"a login", 0, user(fleet.User{PasswordHash: "hash", Sessions: []fleet.Token{{Hash: "session"}}})},
			{"a user's deletion", 1, func(tx *store.Tx) { store.Users.Delete(tx, "ann") }},
			{"a secret", 1, func(tx *store.Tx) { store.SecretValues.Put(tx, "site", &fleet.Secret{Value: "value"}) }},
			{"a BMC's password", 1, func(tx *store.Tx) { store.HostPasswords.Put(tx, "host", new("password")) }},
			{"a service account", 1, func(tx *store.Tx) { store.ServiceAccounts.Put(tx, "ci", &fleet.ServiceAccount{}) }},
			{"a join token", 1, func(tx *store.Tx) {
				store.Resources(resource.JoinTokens.Type).Put(tx, "token", resource.JoinTokens.New("token", &omni.JoinTokenSpec{}))
			}},
		} {
			update(t, s, step.change)
			time.Sleep(2 * time.Second)
			require.Equal(t, step.backups, to.puts.Swap(0), step.what)
			time.Sleep(time.Minute)
		}
	})
}

func TestABurstOrARestartLoopCostsLittleAndPushesNoDayOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, to, keep := filledStore(t), &countingShelf{Directory: shelf.Directory(t.TempDir())}, backup.Retention{Tiers: daysThenHours}
		schedule, stop := runSchedule(t, s, to, keep)
		time.Sleep(4 * 24 * time.Hour)
		days := func() (days []int) {
			items, err := schedule.List(t.Context())
			require.NoError(t, err)
			require.LessOrEqual(t, len(items), 5)
			for _, item := range items {
				days = append(days, item.Taken.Day())
			}
			return slices.Compact(days)
		}
		require.Equal(t, []int{5, 4, 3}, days())

		to.puts.Store(0)
		for i := range 1000 {
			addCluster(t, s, strconv.Itoa(i))
			time.Sleep(300 * time.Millisecond)
		}
		stop()
		require.LessOrEqual(t, to.puts.Swap(0), int64(12), "in five minutes")
		require.Len(t, store.Clusters.All(newestOn(t, to, s.Keys()).Rows), 1001, "a stop leaves no key out")

		for range 10 {
			_, stop = runSchedule(t, s, to, keep)
			stop()
		}
		require.Zero(t, to.puts.Load())
		require.Equal(t, []int{5, 4, 3}, days())
	})
}

func TestAStartMakesUpForWhatTheNewestBackupLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, key := &storetest.Memory{}, store.NewMasterKey()
		to := &countingShelf{Directory: shelf.Directory(t.TempDir())}
		backupsOfAStart := func(beforehand func(*store.Store), keys ...store.MasterKey) int64 {
			s, err := store.Open(t.Context(), backend, keys...)
			require.NoError(t, err)
			defer s.Close()
			beforehand(s)
			_, stop := runSchedule(t, s, to, backup.Retention{})
			defer stop()
			return to.puts.Swap(0)
		}
		nothing := func(*store.Store) {}
		require.EqualValues(t, 1, backupsOfAStart(func(s *store.Store) {
			update(t, s, func(tx *store.Tx) { store.Installations.Put(tx, store.InstallationID, &fleet.Installation{}) })
		}, key))
		require.EqualValues(t, 0, backupsOfAStart(nothing, key))
		require.EqualValues(t, 1, backupsOfAStart(func(s *store.Store) { addCluster(t, s, "made before a crash") }, key))
		require.EqualValues(t, 1, backupsOfAStart(func(s *store.Store) { require.NoError(t, os.Truncate(newestOn(t, to, s.Keys()).File, 300)) }, key))
		require.EqualValues(t, 1, backupsOfAStart(nothing, store.NewMasterKey(), key))
	})
}

func TestWhenRoomIsShortTheDaysStayLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := filledStore(t)
		roomForTwo := int64(len(written(t, s))) * 5 / 2
		schedule, _ := runSchedule(t, s, shelf.Directory(t.TempDir()), backup.Retention{Tiers: daysThenHours, MaxBytes: roomForTwo})
		time.Sleep(3*24*time.Hour + 13*time.Hour)
		items, err := schedule.List(t.Context())
		require.NoError(t, err)
		require.Len(t, items, 2)
		require.Equal(t, []int{4, 3}, []int{items[0].Taken.Day(), items[1].Taken.Day()})
	})
}
