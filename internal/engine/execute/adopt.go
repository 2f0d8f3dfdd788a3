package execute

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/decide/adopt"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/reconcile"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

const adoptTimeout = 2 * time.Minute

// adopt claims a machine as one that has joined already. Its certificate proves that it is the
// cluster's, and nothing is sent to it.
func (l *loop) adopt(ctx context.Context, in plan.Input, id string) error {
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	m, set := in.Machine(id), in.Intent.Set(in.Intent.Nodes[id].Set)
	hardware, existing, err := l.readRunning(ctx, in, m)
	if err != nil {
		return err
	}
	if err := checkRole(existing, set, in.Cluster.Secrets); err != nil {
		return err
	}
	err = l.Store.Update(ctx, func(tx *store.Tx) error {
		stored, identity, now := store.Clusters.Get(tx, l.name), store.Machines.Get(tx, id), time.Now()
		if stored == nil || stored.Generation != in.Cluster.Generation || identity == nil || identity.Peer.Boot != m.Identity.Peer.Boot ||
			store.Members.Get(tx, id) != nil || intent.ClusterNaming(tx, id) != l.name {
			return reconcile.ErrStale
		}
		cluster, machine := *stored, *identity
		member := &fleet.Member{
			Machine: id, Cluster: l.name, Set: set.ID, ControlPlane: set.ControlPlane, Since: now, Touched: true, Joined: true,
			Disk: plan.PinDisk(hardware), Installer: hardware.Schematic.ID, StateKey: runningStateKey(in.Intent, existing),
		}
		if machine.Origin.Talos == "" { // it could not be read when it joined
			machine.Origin = join.OriginFor(tx, l.Home, hardware, identity)
		}
		member.HoldsJoinToken = !slices.Contains(joinargs.TokensIn(existing.Link.APIURL), machine.Origin.HomeToken)
		if cluster.Importing {
			member.Imported = &fleet.ImportedImage{Talos: hardware.Talos, Schematic: hardware.Schematic.ID, Installer: adopt.Installer(existing, hardware.Talos)}
			member.Disk = fleet.DiskRef{Path: member.Disk.Path}
			// Its patches have whatever documents it uses.
			machine.Origin.Documents, machine.Approved, machine.AwaitingApproval = "", true, false
		} else {
			cluster.Restored = true // it may know better than Roost what it should run
			store.Clusters.Put(tx, l.name, &cluster)
		}
		store.Machines.Put(tx, id, &machine)
		store.Hardware.Put(tx, id, hardware)
		store.Members.Put(tx, id, member)
		store.Record(tx, fleet.Event{Type: fleet.EventMachineAdopted, Cluster: l.name, Machine: id, Text: "adopted as it runs", At: now})
		return nil
	})
	l.Observer.Poll(id)
	return err
}

func (l *loop) readRunning(ctx context.Context, in plan.Input, m plan.Machine) (*fleet.Hardware, *config.Existing, error) {
	node, err := l.reach(ctx, in, m)
	if err != nil {
		return nil, nil, err
	}
	defer node.Close()
	var reading fleet.Reading
	hardware, err := node.Hardware(ctx)
	if err = errors.Join(err, node.Config(ctx, &reading)); err != nil {
		return nil, nil, err
	}
	existing, err := config.ReadExisting("its config", reading.Config)
	return hardware, existing, err
}

// checkRole keeps a worker from getting a control plane's keys by claiming to be one.
func checkRole(existing *config.Existing, set *fleet.Set, secrets *config.Secrets) error {
	own, err := existing.Secrets()
	holdsKeys := err == nil && bytes.Equal(own.Certs.ServiceAccount.Key, secrets.Certs.ServiceAccount.Key)
	onlyClaims := set.ControlPlane && !holdsKeys
	if existing.ControlPlane != set.ControlPlane || onlyClaims {
		return errors.New("its config has another role than its set")
	}
	return nil
}

// runningStateKey returns the key that Roost once chose for a machine that it now adopts.
func runningStateKey(in *fleet.Intent, existing *config.Existing) fleet.StateKey {
	if !in.DiskEncryption {
		return ""
	}
	switch existing.Facts().FirstStateKey().Kind {
	case config.KeyKMS:
		return fleet.StateKeyKMS
	case config.KeyTPM:
		return fleet.StateKeyTPM
	case config.KeyNodeID:
		return fleet.StateKeyUUID
	default:
		return fleet.StateKeyNone
	}
}
