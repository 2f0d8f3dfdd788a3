package intent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const maxDiskKeyRelease = 90 * 24 * time.Hour

// Apply makes all the changes that a request asks for. wanted are its resources.
func (e *Edit) Apply(request *roost.ApplyRequest, wanted []*resource.Resource) (err error) {
	switch {
	case request.PruneCluster == "":
		err = e.PutAll(wanted)
	case request.KeepUnlisted:
		err = e.SyncWithoutPruning(request.PruneCluster, wanted)
	default:
		err = e.Sync(request.PruneCluster, wanted)
	}
	if err != nil {
		return err
	}
	affected := []string{request.PruneCluster}
	for _, ref := range request.Remove {
		if err := e.Remove(resource.Ref{Type: ref.GetType(), ID: ref.GetId()}, ""); err != nil {
			return err
		}
		affected = append(affected, ClusterAffectedBy(e.tx, e.Changes[len(e.Changes)-1].Before))
	}
	if request.DestroyDisconnectedMachines {
		slices.Sort(affected)
		for _, cluster := range slices.Compact(affected) {
			err = errors.Join(err, e.Abandon(cluster, func(id string) bool { return !e.editor.Observe(id).Connected }))
		}
	}
	return err
}

// LetGo gives up on an offline member whose removal has begun, as tearing down its Link does in Omni.
// It begins none, or forgetting the machines of a site without its uplink would dismantle its cluster.
// For a machine in no cluster it changes nothing.
func (e *Edit) LetGo(id string) error {
	switch member, node := store.Members.Get(e.tx, id), nodes.Get(e.tx, id); {
	case store.Machines.Get(e.tx, id) == nil:
		return NoMachine(id)
	case member == nil:
		return nil
	case e.editor.Observe(id).Connected:
		return fmt.Errorf("%w: machine %s is online and in cluster %q; remove it first with `roost cluster machine delete %[2]s`",
			ErrConflict, id, member.Cluster)
	case node != nil && !leaving(node):
		return fmt.Errorf("%w: machine %s is in cluster %q, and may only be cut off from Roost; "+
			"if it is gone for good, remove it first with `roost cluster machine delete %[2]s --force`", ErrConflict, id, member.Cluster)
	default:
		return errors.Join(e.Remove(resource.MachineSetNodes.Ref(id), ""), e.Abandon(member.Cluster, func(machine string) bool { return machine == id }))
	}
}

// Forget deletes all that is known of a machine in no cluster.
func (e *Editor) Forget(ctx context.Context, id string) error {
	return e.Store.Update(ctx, func(tx *store.Tx) error { return Forget(tx, id) })
}

// Approve records that an administrator vouches for all of these machines, or for none.
func (e *Editor) Approve(ctx context.Context, ids []string) error {
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		for _, id := range ids {
			m := store.Machines.Get(tx, id)
			if m == nil {
				return NoMachine(id)
			}
			Approve(tx, m)
		}
		return nil
	})
}

// ResetUniqueToken lets a member that has lost its unique token be recognised by its hardware, once.
func (e *Editor) ResetUniqueToken(ctx context.Context, id string) error {
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		if !store.Machines.Edit(tx, id, func(m *fleet.Machine) { m.MayBeReadmitted = true }) {
			return NoMachine(id)
		}
		return nil
	})
}

// ReleaseDiskKey lets whoever holds a machine's disk unlock it for a time. A time of zero withdraws
// that. The machine may have no record, as after a restore from an older backup.
func (e *Editor) ReleaseDiskKey(ctx context.Context, machine uuid.UUID, validFor time.Duration) error {
	if validFor < 0 || validFor > maxDiskKeyRelease {
		return Refusef(ErrInvalid, "a key cannot be released for %s; give a time up to %.0fh", validFor, maxDiskKeyRelease.Hours())
	}
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		if validFor == 0 {
			store.ReleasedDiskKeys.Delete(tx, machine.String())
		} else {
			store.ReleasedDiskKeys.Put(tx, machine.String(), new(time.Now().Add(validFor)))
		}
		return nil
	})
}
