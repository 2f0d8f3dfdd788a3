package lifecycle

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// wipeWorld plays a host whose system disk is to be wiped.
type wipeWorld struct {
	Input
	// The faults: Talos says OK and writes nothing, its first answer is lost, the BMC cuts no power.
	lies, losesAnswer, staysOn bool

	blank bool
	calls []Call
}

// run decides and acts until the wipe has ended.
func (w *wipeWorld) run(t *testing.T) {
	t.Helper()
	w.Host.Wipe = &fleet.Wipe{Purpose: fleet.WipeReimage, Machine: ownID, Expires: w.Now.Add(time.Hour)}
	for w.Host.Wipe != nil {
		require.Less(t, w.Now.Sub(now), 2*time.Hour, "the wipe does not end")
		w.Now = w.Now.Add(time.Minute)
		w.Power.At = w.Now
		step := Decide(w.Input)
		if step.Host != nil {
			w.Host = step.Host
		}
		w.act(step)
	}
}

func (w *wipeWorld) act(step Step) {
	seen := w.Machine.Seen
	systemDisk := &seen.Hardware.Disks[1]
	switch step.Call {
	case WipeSystem:
		w.blank, systemDisk.System = !w.lies, false
		if !w.losesAnswer {
			w.Host.Wipe.Disks[step.Disk].WrittenOn = w.boot()
		}
		w.losesAnswer = false
	case PowerOff:
		w.Power.On, seen.Reachable = w.staysOn, w.staysOn
	case PowerOn:
		seen.Boot = fmt.Sprint("boot", len(w.calls))
		w.Machine.Identity.Peer.Boot, w.Power.On, seen.Reachable, systemDisk.System = seen.Boot, true, true, !w.blank
	default:
		return
	}
	w.calls = append(w.calls, step.Call)
}

func TestASystemDiskCountsAsWipedOnlyOnALaterBoot(t *testing.T) {
	round := []Call{WipeSystem, PowerOff, PowerOn}
	for name, c := range map[string]struct {
		world  wipeWorld
		calls  []Call
		result fleet.WipeResult
		parked string
	}{
		"all goes well":       {wipeWorld{}, round, fleet.DiskWiped, ""},
		"an answer is lost":   {wipeWorld{losesAnswer: true}, append([]Call{WipeSystem}, round...), fleet.DiskWiped, ""},
		"nothing was written": {wipeWorld{lies: true}, slices.Repeat(round, MaxAttempts), fleet.DiskFailed, "not seen to be wiped"},
		"the power stays on":  {wipeWorld{staysOn: true}, []Call{WipeSystem, PowerOff, PowerOff, PowerOff}, fleet.DiskPending, "still on"},
	} {
		t.Run(name, func(t *testing.T) {
			w := c.world
			w.Input = idle()
			w.run(t)
			require.Equal(t, c.calls, w.calls)
			require.Equal(t, c.result, w.Host.Wiped[1].Result)
			require.Equal(t, c.parked == "", w.Host.Parked == "")
			require.Contains(t, w.Host.Parked, c.parked)
		})
	}
}

func TestNoClusterGetsAMachineThatRunsWithoutItsDisk(t *testing.T) {
	w := wipeWorld{Input: idle(), staysOn: true}
	w.run(t)
	w.Host.Parked = "" // it is resumed
	require.False(t, w.Allocatable())
	require.Contains(t, Decide(w.Input).Wait.Remedy, "roost metal power off h")

	w.staysOn, w.calls = false, nil
	w.run(t)
	require.Equal(t, []Call{PowerOff, PowerOn}, w.calls, "a new wipe lists the disks only after a boot")
	require.True(t, w.Allocatable())
}

func TestAMemberThatWaitsItsTurnStaysOnceItsBMCFails(t *testing.T) {
	in := idle()
	in.Machine.Member = &fleet.Member{Cluster: "c", Touched: true}
	in.Host.Wipe = &fleet.Wipe{Purpose: fleet.WipeReimage, Machine: ownID, Evict: true, Expires: now.Add(time.Hour)}
	in.Power.Error = "it does not answer"
	step := Decide(in)
	require.True(t, step.Host.Wipe.Stalled)
	require.Contains(t, step.Wait.Message, "stays in cluster c")

	in.Host, in.Power.Error = step.Host, ""
	require.False(t, Decide(in).Host.Wipe.Stalled)
}
