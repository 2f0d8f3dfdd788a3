package plan_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

var inputs = flag.Uint64("inputs", 400, "how many random inputs to plan")

type dice struct{ *rand.Rand }

func (d dice) rarely() bool { return d.IntN(6) == 0 }
func (d dice) coin() bool   { return d.IntN(2) == 0 }

func oneOf[T any](d dice, options ...T) T { return options[d.IntN(len(options))] }

// scramble makes a copy of a cluster with no regard for how it could have come about. It keeps only
// what the store and the inventory promise: a member has an identity, and a reachable machine hardware.
func (d dice) scramble(sound *cluster) plan.Input {
	in, intent, decided := sound.Input, *sound.Intent, *sound.Cluster
	in.Intent, in.Cluster, in.Machines, intent.Nodes, intent.Sets = &intent, &decided, nil, map[string]*fleet.NodeIntent{}, nil
	intent.Locked, intent.Deleting, in.Kubernetes.Ready = d.rarely(), d.rarely(), !d.rarely()
	intent.Talos = oneOf(d, talos, talos, version.MustParse("1.13.2"))
	intent.Kubernetes = oneOf(d, intent.Kubernetes, intent.Kubernetes, version.MustParse("1.35.0"))
	decided.Bootstrapped, decided.BootstrapNode, decided.Restored = !d.rarely(), oneOf(d, "", "c0", "gone"), d.rarely() && d.coin()
	if d.rarely() {
		decided.Recovery = &fleet.SnapshotRef{}
	}
	if d.rarely() {
		decided.Exit = &fleet.Exit{Stage: oneOf(d, fleet.ExitMoving, fleet.ExitLeaving), Force: d.coin()}
	}
	if d.rarely() {
		decided.Rotation = &fleet.Rotation{CA: config.CATalos, Stage: fleet.RotationDrop}
	}
	if d.rarely() {
		in.Installer = func(fleet.Recipe) fleet.Installer { return fleet.Installer{} }
	}
	for _, set := range sound.Intent.Sets {
		if !d.rarely() {
			intent.Sets = append(intent.Sets, set)
		}
	}
	for _, m := range sound.Machines {
		if !d.rarely() {
			text := oneOf(d, "{}", "{}", rebootPatch, networkPatch, "machine: {misspelt: 1}")
			intent.Nodes[m.ID] = &fleet.NodeIntent{
				Machine: m.ID, Set: m.Member.Set, Locked: d.rarely(), Deleting: d.rarely(), Force: d.rarely(), Disposable: d.rarely(),
				Patches: []fleet.Patch{{PatchRef: fleet.PatchRef{ID: "patch", Revision: text}, Data: text}},
			}
		}
		m.Busy, m.Host.Evict, m.Seen, m.Member = d.rarely(), d.rarely() && d.coin(), d.observation(*m.Seen), d.member(*m.Member, in.Now)
		if d.rarely() {
			if m.Member = nil; d.coin() {
				m.Identity = nil
			}
		}
		in.Machines = append(in.Machines, m)
	}
	return in
}

func (d dice) observation(seen fleet.Observation) *fleet.Observation {
	hardware := *seen.Hardware
	hardware.Disks = slices.Clone(hardware.Disks)
	hardware.Disks[0].System = !d.rarely()
	seen.Hardware, seen.Foreign = &hardware, d.rarely()
	if d.rarely() {
		hardware.Talos = version.MustParse(oneOf(d, "1.7.0", "1.10.1", "1.13.2", "1.15.0"))
	}
	if d.rarely() {
		seen.Etcd = oneOf(d, nil, &fleet.Etcd{MemberID: 9}, &fleet.Etcd{MemberID: 1, Healthy: true, Members: []fleet.EtcdMember{{ID: 1, Learner: true}, {ID: 8}}})
	}
	if d.rarely() {
		seen.Status, seen.Reading = fleet.Status{Stage: oneOf(d, "", fleet.StageMaintenance, fleet.StageMaintenance, fleet.StageBooting)}, fleet.Reading{}
	}
	if d.rarely() {
		if seen.Reachable, seen.Connected = false, d.coin(); d.coin() {
			seen.Hardware = nil
		}
	}
	return &seen
}

func (d dice) member(m fleet.Member, now time.Time) *fleet.Member {
	past := func() time.Time { return oneOf(d, time.Time{}, now.Add(-time.Second), now.Add(-time.Hour)) }
	action := func() fleet.Action {
		return oneOf(d, fleet.ActionInstall, fleet.ActionBootstrap, fleet.ActionConfigure, fleet.ActionUpgrade, fleet.ActionRemove,
			fleet.ActionPruneEtcd, fleet.ActionReboot, fleet.ActionRecover, fleet.ActionDetach)
	}
	m.Touched, m.Joined, m.Reinstall, m.Cordoned = !d.rarely(), !d.rarely(), d.rarely(), d.rarely()
	m.Probation.UnprovenOn, m.Probation.RebootOwedOn = oneOf(d, "", "", "boot"), oneOf(d, "", "", "boot")
	if d.rarely() {
		m.OldEtcd = oneOf(d, fleet.OldEtcdLost, fleet.OldEtcdSaved)
	}
	if d.rarely() {
		m.Failure = &fleet.Failure{Action: action(), At: past()}
	}
	if d.rarely() {
		m.Imported = &fleet.ImportedImage{Talos: talos, Schematic: "ours", Installer: "theirs:v1.12.6"}
	}
	if d.rarely() {
		m.Reboot = fleet.Reboot{State: fleet.RebootOwed, Boot: "boot", Expires: now.Add(time.Hour)}
	}
	if d.coin() {
		m.Operation = &fleet.Operation{
			Action: action(), Started: past(), Landed: past(), Trial: fleet.Trial{At: past()}, Committed: d.coin(), Health: fleet.Health(d.IntN(3)),
			Phase:  oneOf(d, "", fleet.PhaseDrain, fleet.PhaseAwaitHealth, fleet.PhaseEnd),
			Passed: oneOf(d, nil, []fleet.Phase{fleet.PhaseDrain}, []fleet.Phase{fleet.PhaseTry}),
			Aim:    fleet.Aim{Reboots: d.coin(), Risky: d.rarely(), Target: fleet.Target{Talos: talos, Schematic: oneOf(d, "", "ours")}},
			Last: fleet.Attempt{
				Call: oneOf(d, append(plan.Calls(), "")...), At: past(), Boot: oneOf(d, "boot", "earlier"), Count: d.IntN(4), Error: oneOf(d, "", "failed"),
				Outcome: oneOf(d, fleet.OutcomeUnknown, fleet.OutcomeAccepted, fleet.OutcomeFailed, fleet.OutcomeRefused, fleet.OutcomeNeedsReboot),
			},
		}
	}
	return &m
}

func TestNoInputMakesThePlannerPanic(t *testing.T) {
	sound := running(t, 3, 2)
	for seed := range *inputs {
		in := dice{rand.New(rand.NewPCG(seed, 0))}.scramble(sound)
		require.NotPanics(t, func() {
			for _, step := range plan.Make(in).Steps {
				if step.Call != "" {
					require.NotNil(t, step.Member.Operation, "a call is journalled")
				}
			}
			_, _ = plan.SurveyEtcd(in)
			_, _ = plan.Departure(in, "c0")
			_ = plan.CheckStop(in, "c0")
			plan.Foresee(in)
		}, fmt.Sprint("seed ", seed))
	}
}
