package join

import (
	"context"
	"log/slog"
	"net/netip"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

type countWrites int

func (c *countWrites) Write(p []byte) (int, error) { *c++; return len(p), nil }

func TestAnArrivalWithoutALinkExpires(t *testing.T) {
	hub, err := link.New(link.Config{PrivateKey: link.NewPrivateKey(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	defer hub.Close()
	for _, tt := range []struct {
		check    bool
		life     time.Duration
		warnings countWrites
	}{{false, arrivalLife, 1}, {true, checkLife, 0}} {
		synctest.Test(t, func(t *testing.T) {
			var warnings countWrites
			s := &Service{Config: Config{Store: storetest.Open(t), Hub: hub, Logger: slog.New(slog.NewTextHandler(&warnings, nil))}}
			a := &fleet.Arrival{Peer: fleet.Peer{Address: netip.IPv6Loopback(), Boot: "key"}, UUID: "m", Since: time.Now()}
			require.NoError(t, s.Store.Update(t.Context(), func(tx *store.Tx) error {
				store.Installations.Put(tx, store.InstallationID, &fleet.Installation{})
				intent.CreateFirstToken(tx, time.Now())
				a.JoinToken = intent.DefaultToken(tx)
				store.Arrivals.Put(tx, a.Peer.Address.String(), a)
				store.Machines.Put(tx, "m", &fleet.Machine{ID: "m", FirmwareUUID: "m", AwaitsReadmission: true})
				return nil
			}))
			work := &arrival{}
			work.check.Store(tt.check)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			s.identify(ctx, a, work)
			require.Equal(t, tt.life, time.Since(a.Since).Truncate(time.Minute))
			require.Equal(t, tt.warnings, warnings)
			require.Len(t, s.Failures.latest, int(tt.warnings))
			require.Empty(t, store.Arrivals.All(s.Store.Snapshot()))
			require.False(t, store.Machines.Get(s.Store.Snapshot(), "m").AwaitsReadmission)
		})
	}
}

func TestSameHardwareNeedsACardAndADisk(t *testing.T) {
	with := func(mac string, disks ...fleet.Disk) *fleet.Hardware {
		return &fleet.Hardware{Links: []fleet.NetworkLink{{MAC: mac}}, Disks: disks}
	}
	one, two, stick := fleet.Disk{Serial: "1"}, fleet.Disk{Serial: "2"}, fleet.Disk{Serial: "s", Transport: "usb"}
	require.True(t, sameHardware(with("a", one, two), with("a", two)))
	require.True(t, sameHardware(with("a", one), with("a", fleet.Disk{})))
	require.False(t, sameHardware(with("a", one), with("b", one)))
	require.False(t, sameHardware(with("a", one, stick), with("a", two, stick)))
	require.False(t, sameHardware(with(""), with("")))
}

func TestFailuresAreBoundedAndExpire(t *testing.T) {
	var f Failures
	now, source := time.Now(), netip.MustParseAddr("192.0.2.1")
	persistent, brief := claimant{"persistent", source}, claimant{"0", source}
	for i := range 2 * maxFailures {
		now = now.Add(time.Millisecond)
		f.add(claimant{strconv.Itoa(i), source}, errTokenUnknown, now)
		f.add(persistent, errTokenRevoked, now)
	}
	require.Len(t, f.latest, maxFailures)
	require.Nil(t, f.Get(brief.id()))
	require.EqualValues(t, 2*maxFailures, f.Get(persistent.id()).Count)

	f.add(persistent, errTokenRevoked, now.Add(time.Minute))
	f.sweep(now.Add(failureLife + time.Second))
	require.Len(t, f.latest, 1)
}

func TestEachSourceHasItsOwnLimit(t *testing.T) {
	var f Failures
	now := time.Now()
	allow := func(source string) bool { return f.allow(netip.MustParseAddr(source), now) }
	for range failureBurst {
		require.True(t, allow("192.0.2.1") && allow("2001:db8::1"))
	}
	require.False(t, allow("192.0.2.1"))
	require.False(t, allow("2001:db8::2"), "it is in the same /64")
	require.True(t, allow("192.0.2.2") && allow("2001:db8:0:1::1"))
	now = now.Add(time.Second)
	require.True(t, allow("192.0.2.1"))

	for i, source := 0, netip.MustParseAddr("198.18.0.0"); i < maxSources+10; i, source = i+1, source.Next() {
		f.allow(source, now)
	}
	require.Len(t, f.budgets, maxSources)
	f.sweep(now.Add(time.Minute))
	require.Empty(t, f.budgets)
}
