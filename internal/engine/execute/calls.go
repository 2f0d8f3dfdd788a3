package execute

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	connectTimeout = 10 * time.Second
	// slowLine is the bytes a second that a config, which may be megabytes, is given time for.
	slowLine = 32 << 10
)

// notSent marks a call that never left.
type notSent struct{ error }

// startCall makes a journalled call, and stores what came of it.
func (l *loop) startCall(in plan.Input, step plan.Step) {
	l.state.Lock()
	l.busy[step.Machine] = true
	l.state.Unlock()
	l.running.Go(func() {
		err := l.Call(
			func() error { return in.Intent.HideSecrets(l.send(in, step)) },
			func(tx *store.Tx, outcome error) { recordOutcome(tx, step, outcome) },
		)
		if err != nil && l.ctx.Err() == nil {
			l.Logger.Debug("a call failed", "cluster", l.name, "machine", step.Machine, "call", step.Call, "error", err)
		}
		// Watches may lag behind the reply, and a stale reading would pass for "no effect".
		l.running.Go(func() { _ = l.Observer.Refresh(l.ctx, step.Machine) })
		l.state.Lock()
		delete(l.busy, step.Machine)
		l.state.Unlock()
		l.Wake()
	})
}

func recordOutcome(tx *store.Tx, step plan.Step, err error) {
	stored := store.Members.Get(tx, step.Machine)
	if stored == nil || stored.Operation == nil {
		return
	}
	member, op := *stored, *stored.Operation
	member.Operation, op.Last.At, op.Last.Error = &op, time.Now(), ""
	op.Last.Blocker = fleet.BlockerOf(err)
	_, unsent := errors.AsType[notSent](err)
	switch {
	case err == nil:
		op.Last.Outcome = fleet.OutcomeAccepted
	case errors.Is(err, talos.ErrRefused):
		op.Last.Outcome = fleet.OutcomeRefused
	case errors.Is(err, talos.ErrNeedsReboot):
		op.Last.Outcome = fleet.OutcomeNeedsReboot
	case unsent || errors.Is(err, talos.ErrFailed):
		op.Last.Outcome = fleet.OutcomeFailed
	}
	if err != nil {
		op.Last.Error = fmt.Sprintf("%.600s", err)
	}
	store.Members.Put(tx, step.Machine, &member)
}

func (l *loop) send(in plan.Input, step plan.Step) error {
	send, known := senders[step.Call]
	if !known {
		return notSent{fmt.Errorf("this Roost cannot make the call %q", step.Call)}
	}
	ctx, cancel := context.WithTimeout(l.ctx, step.Timeout+time.Duration(len(step.Config))*time.Second/slowLine)
	defer cancel()
	return send(ctx, request{step, l, in})
}

// reach connects to a machine, and only if it is on the boot and in the mode that was planned for.
func (e *Engine) reach(ctx context.Context, in plan.Input, m plan.Machine) (talos.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	node, err := e.Connect(ctx, m.Identity.Peer.Address, in.Cluster.Secrets)
	if err != nil {
		return nil, err
	}
	now := store.Machines.Get(e.Store.Snapshot(), m.ID)
	if now == nil || now.Peer.Boot != m.Identity.Peer.Boot || node.Maintenance() != m.Seen.InMaintenance() {
		node.Close()
		return nil, errors.New("the machine has rebooted since the call was planned")
	}
	return node, nil
}

func (e *Engine) withKubernetes(in plan.Input, use func(kube.Cluster) error) error {
	cluster, err := e.Kubernetes(in.Cluster.Secrets, addressesOf(controlPlanes(in.Machines)))
	if err != nil {
		return err
	}
	defer cluster.Close()
	return use(cluster)
}

// ControlPlanes returns the link addresses of a cluster's control planes, the likeliest to serve
// its API first.
func (e *Engine) ControlPlanes(cluster string) []netip.Addr {
	r := e.Store.Snapshot()
	var machines []plan.Machine
	for _, id := range controlPlaneIDs(r, cluster) {
		machines = append(machines, e.Machine(r, id))
	}
	return addressesOf(controlPlanes(machines))
}

func controlPlaneIDs(r store.Reader, cluster string) (ids []string) {
	for _, member := range store.Members.By(r, cluster) {
		if member.ControlPlane {
			ids = append(ids, member.Machine)
		}
	}
	return ids
}

func controlPlanes(machines []plan.Machine) []plan.Machine {
	doubt := func(m plan.Machine) int {
		switch etcd := m.Seen.Etcd; {
		case !m.Seen.Reachable || etcd == nil || !etcd.Healthy:
			return 3
		case !m.Seen.Pods["kube-apiserver"].Ready:
			return 2
		case m.Member.Operation != nil:
			return 1
		default:
			return 0
		}
	}
	online := slices.DeleteFunc(slices.Clone(machines), func(m plan.Machine) bool {
		return m.Member == nil || !m.Member.ControlPlane || m.Member.OldEtcd != "" || !m.Seen.Connected
	})
	slices.SortStableFunc(online, func(a, b plan.Machine) int { return doubt(a) - doubt(b) })
	return online
}

func addressesOf(machines []plan.Machine) (addresses []netip.Addr) {
	for _, m := range machines {
		addresses = append(addresses, m.Identity.Peer.Address)
	}
	return addresses
}
