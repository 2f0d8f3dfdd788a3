package join

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/fleet"
	"github.com/roostmetal/roost/internal/store"
	"github.com/roostmetal/roost/internal/store/storetest"
)

func TestWhoGetsAMembersRecordAfterAFailedInstall(t *testing.T) {
	type facts struct {
		service Service
		member  fleet.Member
		record  fleet.Machine
		arrival fleet.Arrival
	}
	for name, tt := range map[string]struct {
		arrange func(*facts)
		placed  bool
	}{
		"the machine reported the failure":     {func(*facts) {}, true},
		"it is only away for its install":      {func(f *facts) { f.member.InstallFailedOn = "" }, false},
		"it has been back since":               {func(f *facts) { f.record.Peer.Boot = "later" }, false},
		"it has joined its cluster after all":  {func(f *facts) { f.member.Joined = true }, false},
		"the arrival shows another join token": {func(f *facts) { f.arrival.JoinToken = "other" }, false},
		"the machine was approved":             {func(f *facts) { f.record.Approved = true }, false},
		"the server requires approval":         {func(f *facts) { f.service.RequireApproval = true }, false},
	} {
		f := &facts{
			member:  fleet.Member{Machine: "m", Cluster: "c", Touched: true, InstallFailedOn: "boot"},
			record:  fleet.Machine{ID: "m", JoinToken: "token", Peer: fleet.Peer{Boot: "boot"}},
			arrival: fleet.Arrival{UUID: "m", JoinToken: "token", Peer: fleet.Peer{Boot: "next"}},
		}
		tt.arrange(f)
		tx := storetest.Open(t).Sandbox()
		store.Members.Put(tx, "m", &f.member)
		require.Equal(t, tt.placed, f.service.backFromFailedInstall(tx, &f.arrival, &f.record), name)
	}
}
