package join

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func newInstallation(t *testing.T, key string) *store.Tx {
	tx := storetest.Open(t).Sandbox()
	store.Installations.Put(tx, store.InstallationID, &fleet.Installation{WireGuardKey: key})
	intent.CreateFirstToken(tx, time.Now())
	return tx
}

func TestWhoGetsARecordThatIsOffline(t *testing.T) {
	type facts struct {
		tx      *store.Tx
		member  *fleet.Member
		record  fleet.Machine
		arrival fleet.Arrival
	}
	const isHeld, unapproved, usable = "held", "awaiting approval", "usable"
	byHomeToken := func(f *facts) { f.member, f.arrival.JoinToken = nil, installationOf(f.tx).HomeToken() }
	provisioned := func(f *facts) { store.MachineRequests.Put(f.tx, "r", &fleet.MachineRequest{JoinToken: "token"}) }
	for name, tt := range map[string]struct {
		arrange func(*facts)
		want    string
	}{
		"the machine reported a failed install": {func(*facts) {}, unapproved},
		"and was approved":                      {func(f *facts) { f.record.Approved = true }, unapproved},
		"and has a request's token":             {provisioned, usable},
		"it is only away for its install":       {func(f *facts) { f.member.InstallFailedOn = "" }, isHeld},
		"it has been back since":                {func(f *facts) { f.record.Peer.Boot = "later" }, isHeld},
		"it has joined its cluster after all":   {func(f *facts) { f.member.Joined = true }, isHeld},
		"the arrival shows another join token":  {func(f *facts) { f.arrival.JoinToken = "other" }, isHeld},
		"it is free":                            {func(f *facts) { f.member = nil }, usable},
		"it is free, for the home token":        {byHomeToken, isHeld},
		"with an administrator's consent":       {func(f *facts) { byHomeToken(f); f.record.MayBeReadmitted = true }, usable},
	} {
		f := &facts{
			tx:      newInstallation(t, "key"),
			member:  &fleet.Member{Machine: "m", Cluster: "c", Touched: true, InstallFailedOn: "boot"},
			record:  fleet.Machine{ID: "m", JoinToken: "token", Peer: fleet.Peer{Boot: "boot"}},
			arrival: fleet.Arrival{UUID: "m", JoinToken: "token", Peer: fleet.Peer{Boot: "next"}},
		}
		if tt.arrange(f); f.member != nil {
			store.Members.Put(f.tx, "m", f.member)
		}
		got := isHeld
		if held(f.tx, &f.arrival, &f.record) == nil {
			m := new(Service).record(f.tx, &f.arrival, &f.record, nil, false)
			got = map[bool]string{true: unapproved, false: usable}[m.AwaitingApproval]
			require.Equal(t, "token", m.JoinToken, name)
		}
		require.Equal(t, tt.want, got, name)
	}
}

func TestTheHomeTokenMakesNoSecondMachineOfAKnownUUID(t *testing.T) {
	tx := newInstallation(t, "key")
	store.Machines.Put(tx, "m", &fleet.Machine{ID: "m", FirmwareUUID: "m"})
	require.Equal(t, errNotOnRecord, held(tx, &fleet.Arrival{UUID: "m", JoinToken: installationOf(tx).HomeToken()}, nil))
}

func TestAUniqueTokenStandsForItsJoinTokenOnOneMachine(t *testing.T) {
	const id, otherID = "4c4c4544-0042-3510-8052-b4c04f385931", "4c4c4544-0042-3510-8052-b4c04f385932"
	tx := newInstallation(t, "key")
	m := &fleet.Machine{ID: id, JoinToken: intent.DefaultToken(tx)}
	unique := newUniqueToken(tx, m)
	show := func(uuid, uniqueToken string) (credential, error) {
		return caller{claimant: claimant{uuid: uuid}, joinToken: installationOf(tx).HomeToken(), uniqueToken: uniqueToken}.credential(tx)
	}
	shown, err := show(id, unique)
	require.NoError(t, err)
	require.Equal(t, credential{token: m.JoinToken, sealed: true}, shown)

	_, seal, _ := strings.Cut(unique, ".")
	for name, tt := range map[string][2]string{
		"another machine":      {otherID, unique},
		"another secret":       {id, strings.Repeat("0", 2*secretBytes) + "." + seal},
		"another installation": {id, newUniqueToken(newInstallation(t, "other"), m)},
		"a deleted join token": {id, newUniqueToken(tx, &fleet.Machine{ID: id, JoinToken: "gone"})},
		"cut short":            {id, unique[:20]},
	} {
		_, err := show(tt[0], tt[1])
		require.Equal(t, errNotOnRecord, err, name)
	}
}
