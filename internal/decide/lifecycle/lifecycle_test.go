package lifecycle

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	ownID, otherID   = "11223344-5566-7788-99aa-bbccddeeff00", "aaaaaaaa-5566-7788-99aa-bbccddeeff01"
	ownMAC, otherMAC = "3c:ec:ef:00:00:01", "3c:ec:ef:00:00:02"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func machine(id, mac string) plan.Machine {
	return plan.Machine{
		ID: id, Identity: &fleet.Machine{ID: id, FirmwareUUID: id, Proven: true, Peer: fleet.Peer{Boot: "boot"}},
		Seen: &fleet.Observation{
			Connected: true, Reachable: true, Boot: "boot", At: now, Status: fleet.Status{Stage: fleet.StageMaintenance},
			Hardware: &fleet.Hardware{Links: []fleet.NetworkLink{{MAC: mac}}, Disks: []fleet.Disk{
				{Path: "/dev/sda", Serial: "A", Size: 1e12}, {Path: "/dev/sdb", Serial: "B", Size: 1e12, System: true},
			}},
		},
	}
}

// idle returns a host that is on, verified, and in the pool.
func idle() Input {
	m := machine(ownID, ownMAC)
	return Input{
		Now: now, Timing: DefaultTiming, Source: roost.BMCCommand_SOURCE_NETWORK, Power: Power{On: true, At: now},
		Spec: &roost.HostSpec{Bmc: &roost.HostSpec_BMC{}, BootMac: ownMAC}, Machine: m, Lookalikes: []plan.Machine{m},
		Host: &fleet.Host{Name: "h", Machine: ownID, Verified: true, Inventory: &fleet.HostInventory{UUID: ownID}},
	}
}

func TestIdentify(t *testing.T) {
	const usb = "be:3a:f2:b6:05:9f"
	for name, tt := range map[string]struct {
		change func(*Input)
		want   Match
		doubt  string
	}{
		"by UUID":                   {change: func(*Input) {}, want: Match{Machine: ownID, Verified: true}},
		"in the other byte order":   {change: func(in *Input) { in.Host.Inventory.UUID = "44332211-6655-8877-99aa-bbccddeeff00" }, want: Match{Machine: ownID, Verified: true}},
		"by a card":                 {change: func(in *Input) { in.Host.Inventory = &fleet.HostInventory{MACs: []string{ownMAC}} }, want: Match{Machine: ownID, Verified: true}},
		"a boot MAC proves nothing": {change: func(in *Input) { in.Host.Inventory.UUID = "" }, want: Match{Machine: ownID}},
		"nor does a shared UUID":    {change: func(in *Input) { in.SharedUUID = true }, want: Match{Machine: ownID}},
		"nor a USB link to the BMC": {change: func(in *Input) {
			in.Host.Inventory, in.Lookalikes = &fleet.HostInventory{MACs: []string{usb}}, []plan.Machine{machine(otherID, usb)}
		}},
		"a slipped row": {change: func(in *Input) {
			in.Spec.BootMac, in.Lookalikes = otherMAC, append(in.Lookalikes, machine(otherID, otherMAC))
		}, doubt: "and its boot MAC that of " + otherID},
		"another host has it": {change: func(in *Input) { in.Taken = map[string]string{ownID: "g"} }, doubt: "which is host g"},
	} {
		in := idle()
		tt.change(&in)
		got := Identify(in)
		require.Contains(t, got.Doubt, tt.doubt, name)
		if tt.doubt != "" {
			got.Doubt = ""
		}
		require.Equal(t, tt.want, got, name)
	}
}

func TestAHostThatStaysOffIsParked(t *testing.T) {
	in, calls := idle(), 0
	in.Host.Machine, in.Host.Verified, in.Machine, in.Lookalikes = "", false, plan.Machine{Seen: &fleet.Observation{}}, nil
	in.Demand = &Demand{Cluster: "c"}
	for range 20 {
		in.Now = in.Now.Add(time.Minute)
		in.Power = Power{At: in.Now}
		step := Decide(in)
		if step.Call == PowerOn {
			calls++
		}
		if step.Host != nil {
			in.Host = step.Host
		}
	}
	require.Equal(t, MaxAttempts, calls)
	require.Contains(t, in.Host.Parked, "still off")
}

func TestABMCThatDoesNotAnswerNeedsAPerson(t *testing.T) {
	in := idle()
	in.Power.Error = "it refuses the user name or password"
	wait := Decide(in).Wait
	require.Equal(t, fleet.WaitBMC, wait.Code)
	require.Equal(t, fleet.SeverityBlocked, wait.Severity())
}

func TestAPauseHoldsOnlyAWipeThatNobodyAskedFor(t *testing.T) {
	for purpose, want := range map[fleet.WipePurpose][2]Call{fleet.WipeRelease: {}, fleet.WipeReimage: {WipeSystem, PowerOn}} {
		in := idle()
		in.Spec.Paused, in.Host.Wipe = true, &fleet.Wipe{Purpose: purpose, Machine: ownID, Expires: now.Add(time.Hour)}
		whileOn := Decide(in).Call
		in.Power.On, in.Machine.Seen.Connected, in.Machine.Seen.Reachable = false, false, false
		require.Equal(t, want, [2]Call{whileOn, Decide(in).Call}, purpose)
	}
}

func TestNoHarmInAnyState(t *testing.T) {
	random, made := rand.New(rand.NewPCG(1, 2)), map[Call]int{}
	changes := []func(*Input){
		func(in *Input) { in.Machine.Member = &fleet.Member{Cluster: "c"} },
		func(in *Input) { in.Machine.Seen.Status.Stage = fleet.StageRunning },
		func(in *Input) { in.Machine.Seen.Reachable = false },
		func(in *Input) { in.Machine.Seen.Foreign, in.Machine.Seen.Reachable = true, false },
		func(in *Input) { in.Host.Inventory.UUID = "" },
		func(in *Input) { in.Host.Protected, in.Machine.Host.Protected = []string{"a"}, []string{"a"} },
		func(in *Input) {
			in.Host.Protected, in.Machine.Host.Protected = []string{"misspelt"}, []string{"misspelt"}
		},
		func(in *Input) { in.Power.Error = "no answer" },
		func(in *Input) { in.Power.On = false },
		func(in *Input) { in.Spec.KeepOn = true },
		func(in *Input) { in.Now = now.Add(2 * time.Hour) },
		func(in *Input) { in.Host.PowerManaged = false },
		func(in *Input) { in.Source = roost.BMCCommand_SOURCE_DEFAULT },
	}
	for range 5000 {
		in := idle()
		in.Host.PowerManaged, in.IdleSince = true, now.Add(-time.Hour)
		if random.IntN(2) == 0 {
			in.Host.Wipe = &fleet.Wipe{Purpose: fleet.WipeReimage, All: random.IntN(2) == 0, Machine: ownID, Expires: now.Add(time.Hour)}
		}
		for _, change := range changes {
			if random.IntN(6) == 0 {
				change(&in)
			}
		}
		step := Decide(in)
		if made[step.Call]++; !step.Call.Destructive() {
			continue
		}
		require.True(t, in.Machine.Member == nil && in.Machine.Seen.InMaintenance() && in.Host.Inventory.UUID != "" && in.Power.Known(), "%s: %+v", step.Call, in)
		if step.Call == PowerOff {
			require.True(t, in.Host.PowerManaged && !in.Spec.KeepOn && in.Host.Wipe == nil)
			continue
		}
		require.True(t, in.Host.Wipe != nil && in.Now.Before(in.Host.Wipe.Expires), "a wipe needs consent")
		require.NotContains(t, in.Host.Protected, "misspelt")
		if step.Path == "/dev/sda" {
			require.True(t, in.Host.Wipe.All && len(in.Host.Protected) == 0)
		} else {
			require.True(t, in.CanBoot(), "a host is not left with nothing to boot")
		}
	}
	require.True(t, made[PowerOff] > 0 && made[WipeDisk] > 0 && made[WipeSystem] > 0, "%v", made)
}

func TestBoot(t *testing.T) {
	unknown := func(in *Input) { in.Machine = plan.Machine{Seen: &fleet.Observation{}} }
	blank := func(in *Input) { in.Machine.Seen.Hardware.Disks = nil }
	for name, tt := range map[string]struct {
		change func(*Input)
		want   roost.DecideBootResponse_Verdict
	}{
		"installed":                   {func(*Input) {}, roost.DecideBootResponse_DISK},
		"blank":                       {blank, roost.DecideBootResponse_TALOS},
		"rebooting after its install": {func(in *Input) { blank(in); in.Machine.Member = &fleet.Member{Touched: true} }, roost.DecideBootResponse_DISK},
		"powered on by someone else":  {unknown, roost.DecideBootResponse_DISK},
		"powered on by Roost":         {func(in *Input) { unknown(in); in.Host.Start = &fleet.HostStart{Talos: true} }, roost.DecideBootResponse_TALOS},
		"decommissioned":              {func(in *Input) { blank(in); in.Host.Retired = true }, roost.DecideBootResponse_IGNORE},
	} {
		in := idle()
		tt.change(&in)
		verdict, _ := Boot(in)
		require.Equal(t, tt.want, verdict, name)
	}
}
