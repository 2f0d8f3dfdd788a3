package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// request is a journalled call, with what it was planned from.
type request struct {
	plan.Step
	loop *loop
	in   plan.Input
}

// sender makes one kind of call.
type sender func(context.Context, request) error

// senders has one for each row of the planner's table of calls.
var senders = map[fleet.Call]sender{
	fleet.CallDrain:      onKubernetes(kube.Cluster.Drain),
	fleet.CallUncordon:   onKubernetes(kube.Cluster.Uncordon),
	fleet.CallDeleteNode: onKubernetes(kube.Cluster.DeleteNode),

	fleet.CallInstall:     onMachine(install),
	fleet.CallApply:       applying(talos.ModeNoReboot),
	fleet.CallDetach:      applying(talos.ModeNoReboot),
	fleet.CallApplyReboot: applying(talos.ModeReboot),
	fleet.CallStage:       applying(talos.ModeStaged),
	fleet.CallTry:         applying(talos.ModeTry),
	fleet.CallConfirm:     onMachine(confirm),
	fleet.CallRestoreVariables: onMachine(func(ctx context.Context, node talos.Node, r request) error {
		return node.Apply(ctx, r.Config, talos.ModeTry, r.in.Timing.Settle)
	}),

	fleet.CallUpgrade: onMachine(upgrade),
	fleet.CallReboot:  asking(talos.Node.Reboot),
	fleet.CallReset:   onMachine(reset),

	fleet.CallForfeit:   asking(talos.Node.ForfeitLeadership),
	fleet.CallLeaveEtcd: asking(talos.Node.LeaveEtcd),
	fleet.CallRemoveMember: onMachine(func(ctx context.Context, node talos.Node, r request) error {
		return node.RemoveEtcdMember(ctx, r.EtcdID)
	}),
	fleet.CallBootstrap: onMachine(func(ctx context.Context, node talos.Node, r request) error {
		return r.loop.bootstrap(ctx, r.in, r.Machine, node)
	}),
	fleet.CallSaveEtcd: func(ctx context.Context, r request) error {
		_, err := r.loop.rescue(ctx, r.in, r.in.Machine(r.Machine))
		return err
	},
}

// onKubernetes makes a call about the member's Node.
func onKubernetes(call func(kube.Cluster, context.Context, string) error) sender {
	return func(ctx context.Context, r request) error {
		return r.loop.withKubernetes(r.in, func(c kube.Cluster) error { return call(c, ctx, r.Member.NodeName) })
	}
}

// onMachine makes a call to Talos, on a connection of its own.
func onMachine(call func(context.Context, talos.Node, request) error) sender {
	return func(ctx context.Context, r request) error {
		if r.Installer != nil {
			if err := r.loop.installers.remind(ctx, *r.Installer, r.in.Now); err != nil {
				return notSent{err}
			}
		}
		node, err := r.loop.reach(ctx, r.in, r.in.Machine(cmp.Or(r.Via, r.Machine)))
		if err != nil {
			return notSent{err}
		}
		defer node.Close()
		return call(ctx, node, r)
	}
}

// asking is onMachine for a call that takes no arguments.
func asking(call func(talos.Node, context.Context) error) sender {
	return onMachine(func(ctx context.Context, node talos.Node, _ request) error { return call(node, ctx) })
}

func applying(mode talos.Mode) sender {
	return onMachine(func(ctx context.Context, node talos.Node, r request) error {
		return node.Apply(ctx, r.Config, mode, r.Member.Operation.Trial.Lasts) // only a try has any
	})
}

func upgrade(ctx context.Context, node talos.Node, r request) error {
	if r.WriteOnly {
		return node.WriteUpgrade(ctx, r.Member.Operation.Image)
	}
	return node.Upgrade(ctx, r.Member.Operation.Image, r.Force)
}

func reset(ctx context.Context, node talos.Node, r request) error {
	if wipe := r.Member.Wipe; r.Member.Operation.Action == fleet.ActionRecover && wipe != fleet.WipeEphemeral {
		return talos.ResetPartitions(ctx, node.Conn(), wipe.Partitions())
	}
	return node.Reset(ctx)
}

// install sends a machine in maintenance its first config.
func install(ctx context.Context, node talos.Node, r request) error {
	if err := overrideUUID(ctx, node, r.in.Machine(r.Machine), r.Config); err != nil {
		return notSent{err}
	}
	return node.Apply(ctx, r.Config, talos.ModeFirst, 0)
}

// overrideUUID gives a machine another UUID if Talos would refuse its own for a key in the config,
// which it finds out only when the disk is overwritten. META is in memory until the install, so
// this belongs to each attempt. The planner has made sure that no key on its disks rests on the old one.
func overrideUUID(ctx context.Context, node talos.Node, m plan.Machine, data []byte) error {
	present := m.Seen.Hardware.UUID
	if !config.TooUniformForNodeID(present) {
		return nil
	}
	facts, err := config.ReadFacts(data)
	if err != nil || !facts.NeedsOtherUUID(present) {
		return err
	}
	if err := node.WriteMeta(ctx, resources.MetaUUIDOverride, fleet.StandInUUID(m.ID)); err != nil {
		return fmt.Errorf("write a UUID that is fit for a disk key to META: %w", err)
	}
	return nil
}

// confirm keeps a tried config only if this new connection was made while it was in force, and if
// the machine can get the time under it.
func confirm(ctx context.Context, node talos.Node, r request) error {
	needsTime, err := config.ReliesOnTimeServers(r.Config)
	if err == nil && needsTime {
		err = node.CheckTimeServers(ctx)
	}
	if errors.Is(err, talos.ErrRefused) {
		return err
	} else if err != nil {
		return notSent{err}
	}
	var active fleet.Reading
	if err := node.Config(ctx, &active); err != nil {
		return notSent{err}
	}
	if active.ConfigHash != r.Member.Operation.Trial.Tried {
		return notSent{errors.New("the machine has gone back to its old config")}
	}
	return node.Apply(ctx, r.Config, talos.ModeNoReboot, 0)
}
