package project

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/omni"
)

// reportOf has one member, which runs this Talos in a cluster that wants 1.13.0.
func reportOf(talos string, change func(*plan.MemberStatus)) *execute.Report {
	m := plan.MemberStatus{ID: "m", Set: "s", Connected: true, Joined: true, Talos: version.MustParse(talos), Stage: fleet.StageRunning, ConfigCurrent: true, ImageCurrent: true}
	change(&m)
	return &execute.Report{
		Input: plan.Input{Intent: &fleet.Intent{Talos: version.MustParse("1.13.0")}, Machines: []plan.Machine{{
			ID: "m", Identity: &fleet.Machine{}, Seen: &fleet.Observation{Hardware: &fleet.Hardware{Talos: version.MustParse(talos)}},
		}}},
		Plan: plan.Plan{Status: plan.Status{Members: []plan.MemberStatus{m}, Requested: map[string]int{"s": 1}}},
	}
}

func TestSetPhasesAndMemberStages(t *testing.T) {
	for _, tt := range []struct {
		phase, stage string
		change       func(*plan.MemberStatus)
	}{
		{"Running", "RUNNING", func(*plan.MemberStatus) {}},
		{"Running", "UNKNOWN", func(m *plan.MemberStatus) { m.Connected, m.Stage = false, "" }},
		{"ScalingUp", "INSTALLING", func(m *plan.MemberStatus) {
			m.Joined, m.Connected, m.Action, m.Stage = false, false, fleet.ActionInstall, ""
		}},
		{"ScalingUp", "BOOTING", func(m *plan.MemberStatus) { m.Joined, m.Action, m.Stage = false, fleet.ActionInstall, "" }},
		{"ScalingUp", "BOOTING", func(m *plan.MemberStatus) { m.Action, m.Stage = fleet.ActionInstall, fleet.StageBooting }},
		{"Upgrading", "UPGRADING", func(m *plan.MemberStatus) { m.Action, m.Stage = fleet.ActionUpgrade, fleet.StageBooting }},
		{"Reconfiguring", "CONFIGURING", func(m *plan.MemberStatus) { m.Action = fleet.ActionConfigure }},
		{"Running", "RUNNING", func(m *plan.MemberStatus) { m.ConfigCurrent, m.Locked = false, true }},
		{"ScalingDown", "DESTROYING", func(m *plan.MemberStatus) { m.Leaving, m.Action = true, fleet.ActionRemove }},
		{"Failed", "RUNNING", func(m *plan.MemberStatus) { m.Failure = &fleet.Failure{Message: "it reverted"} }},
	} {
		report := reportOf("1.13.0", tt.change)
		m := report.Plan.Status.Members[0]
		require.Equal(t, tt.phase, setStatus(&fleet.Set{ID: "s"}, report.Plan.Status.Sets()["s"]).Phase.String(), "%+v", m)
		require.Equal(t, tt.stage, memberStatus(m, report.Input.Machines[0]).Stage.String(), "%+v", m)
	}
}

func TestAnUpgradeKeepsItsPhaseToTheEnd(t *testing.T) {
	upgrading := func(m *plan.MemberStatus) { m.Action = fleet.ActionUpgrade }
	begun := talosUpgrade(reportOf("1.12.6", upgrading), nil)
	booting := talosUpgrade(reportOf("1.13.0", upgrading), begun)
	require.Equal(t, omni.TalosUpgradeStatusSpec_Upgrading, booting.Phase)
	require.Equal(t, "1.12.6", booting.LastUpgradeVersion)
	done := talosUpgrade(reportOf("1.13.0", func(*plan.MemberStatus) {}), booting)
	require.Equal(t, omni.TalosUpgradeStatusSpec_Done, done.Phase)
	require.Equal(t, omni.TalosUpgradeStatusSpec_UpdatingMachineSchematics, talosUpgrade(reportOf("1.13.0", upgrading), done).Phase)
}

func TestLabelsThatNoSimulatedMachineHas(t *testing.T) {
	labels := inventory.Labels(storetest.Open(t).Snapshot(), &fleet.Machine{}, &fleet.Observation{Foreign: true, Hardware: &fleet.Hardware{
		Talos: version.MustParse("1.12.6"), Arch: "ARM64", Security: fleet.Security{FIPS: "strict"},
		Processors: []fleet.Processor{{Manufacturer: " Intel(R) Corporation", Cores: 8, Threads: 16}, {Cores: 8}},
		Memory:     []fleet.MemoryModule{{MiB: 1023}}, Disks: []fleet.Disk{{Size: 1e9 - 1}},
		Links:    []fleet.NetworkLink{{Mbps: 100}, {Mbps: 1<<32 - 1}},
		Platform: fleet.Platform{Name: "aws", Region: "r", Zone: "z", InstanceType: "i"},
	}})
	want := resource.Labels{resource.LabelStateKey: "kms"}
	for key, value := range map[string]string{
		"arch": "arm64", "cpu": "intel", "cores": "16", "net": "100Mbps", "fips": "strict", "talos-version": "v1.12.6",
		"platform": "aws", "region": "r", "zone": "z", "instance": "i", "invalid-state": "", "disconnected": "", "available": "",
	} {
		want[resource.SystemPrefix+key] = value
	}
	require.Equal(t, want, labels)
}
