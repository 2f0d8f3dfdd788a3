package store

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/btree"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

func TestFlatOperationsGoOnWhereTheyWere(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2026, 1, 1, 0, minute, 0, 0, time.UTC) }
	for name, tt := range map[string]struct {
		stored string
		want   *fleet.Operation
	}{
		"none": {`"touched":true`, nil},
		"an upgrade whose reply was lost": {
			`"operation":{"action":"upgrade","target":{"talos":"1.13.2","schematic":"s"},"started":"2026-01-01T00:01:00Z","note":"upgrading",
			"boot":"b","reboots":true,"suspects":[{"id":"p","revision":"r"}],"image":"i","health":2,"drained":true,"committed":true,
			"call":"upgrade","attempts":2,"error":"EOF","at":"2026-01-01T00:02:00Z"}`,
			&fleet.Operation{
				Action: fleet.ActionUpgrade, Started: at(1), Note: "upgrading", Health: fleet.HealthReady, Committed: true,
				Aim:    fleet.Aim{Target: fleet.Target{Talos: version.MustParse("1.13.2"), Schematic: "s"}, Image: "i", Reboots: true},
				Passed: []fleet.Phase{fleet.PhaseDrain}, Canary: fleet.Canary{Suspects: []fleet.PatchRef{{ID: "p", Revision: "r"}}},
				Last: fleet.Attempt{Call: fleet.CallUpgrade, Boot: "b", Count: 2, Error: "EOF", At: at(2)},
			},
		},
		"a config that is being tried": {
			`"operation":{"action":"configure","target":{"config":"c"},"risky":true,"triedAt":"2026-01-01T00:02:00Z","call":"try","outcome":"accepted"}`,
			&fleet.Operation{
				Action: fleet.ActionConfigure, Aim: fleet.Aim{Target: fleet.Target{Config: "c"}, Risky: true},
				Trial: fleet.Trial{At: at(2)}, Last: fleet.Attempt{Call: fleet.CallTry, Outcome: fleet.OutcomeAccepted},
			},
		},
		"a config that was confirmed, and has yet to be rebooted for": {
			`"operation":{"action":"configure","risky":true,"reboots":true,"drained":true,"trial":{"passed":true}}`,
			&fleet.Operation{Action: fleet.ActionConfigure, Aim: fleet.Aim{Risky: true, Reboots: true}, Passed: []fleet.Phase{fleet.PhaseTry, fleet.PhaseDrain}},
		},
		"a trial that awaits its proof": {
			`"operation":{"action":"configure","triedAt":"2026-01-01T00:02:00Z","trial":{"proof":"p","variables":["https_proxy"]}}`,
			&fleet.Operation{Action: fleet.ActionConfigure, Trial: fleet.Trial{At: at(2), Proof: "p", Variables: []string{"https_proxy"}}},
		},
		"a forced removal": {
			`"operation":{"action":"remove","forced":true,"leftEtcd":"b"}`,
			&fleet.Operation{Action: fleet.ActionRemove, Removal: fleet.Removal{Forced: true, LeftEtcd: "b"}},
		},
		"one that has landed, after an earlier one failed": {
			`"operation":{"action":"configure","started":"2026-01-01T00:02:00Z","landed":"2026-01-01T00:03:00Z"},"setback":{"at":"2026-01-01T00:01:00Z"}`,
			&fleet.Operation{Action: fleet.ActionConfigure, Started: at(2), Landed: at(3), Phase: fleet.PhaseAwaitHealth},
		},
		"one that has failed": {
			`"operation":{"action":"upgrade","started":"2026-01-01T00:01:00Z"},"setback":{"at":"2026-01-01T00:02:00Z"}`,
			&fleet.Operation{Action: fleet.ActionUpgrade, Started: at(1), Phase: fleet.PhaseEnd, Ending: fleet.Ending{How: fleet.Failed}},
		},
		"one that is done but for its uncordon": {
			`"operation":{"action":"reboot","note":"rebooting","landed":"2026-01-01T00:03:00Z","call":"uncordon"}`,
			&fleet.Operation{
				Action: fleet.ActionReboot, Note: "rebooting", Landed: at(3), Last: fleet.Attempt{Call: fleet.CallUncordon},
				Phase: fleet.PhaseEnd, Ending: fleet.Ending{How: fleet.Finished, Note: "finished rebooting"},
			},
		},
		"one that was called off": {
			`"operation":{"action":"reboot","call":"uncordon"}`,
			&fleet.Operation{
				Action: fleet.ActionReboot, Last: fleet.Attempt{Call: fleet.CallUncordon}, Phase: fleet.PhaseEnd, Ending: fleet.Ending{How: fleet.CalledOff},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tt.want, migratedMember(t, tt.stored).Operation)
		})
	}
}

func TestAFlatMemberStaysOnProbation(t *testing.T) {
	member := migratedMember(t, `"unprovenOn":"a","rebootOwedOn":"b","onTrial":[{"id":"p","revision":"r"}],"unsettled":true`)
	want := fleet.Probation{UnprovenOn: "a", RebootOwedOn: "b", Suspects: []fleet.PatchRef{{ID: "p", Revision: "r"}}, Unsettled: true}
	require.Equal(t, want, member.Probation)
}

func migratedMember(t *testing.T, stored string) *fleet.Member {
	tx, old := &Tx{rows: btree.NewG(16, lessRow)}, new(flatMember)
	require.NoError(t, json.Unmarshal([]byte(`{"machine":"m","cluster":"c",`+stored+`}`), old))
	flatMembers.Put(tx, "m", old)
	nameOperationPhases(tx)
	require.Empty(t, flatMembers.IDs(tx))
	return Members.First(tx, "c")
}
