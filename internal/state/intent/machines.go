package intent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

// AddNode records that a class filled a place in a set.
func AddNode(tx *store.Tx, set *fleet.Set, machine string, now time.Time) {
	node := declare.Node(set.Cluster, set.ID, machine)
	node.Finalizers, node.Labels[resource.LabelAllocated] = []string{finalizer}, ""
	save(tx, nil, node, now)
}

// DropNode starts the removal of a machine from its set. Sweep must follow.
func DropNode(tx *store.Tx, machine string, now time.Time) {
	if node := nodes.Get(tx, machine); node != nil {
		tearDown(tx, node, true, now)
	}
}

// Abandon forces the removal of each leaving member of a cluster that offline picks.
func (e *Edit) Abandon(cluster string, offline func(machine string) bool) error {
	whole := clusters.Get(e.tx, cluster)
	for _, member := range store.Members.By(e.tx, cluster) {
		node, set := nodes.Get(e.tx, member.Machine), sets.Get(e.tx, member.Set)
		isLeaving := leaving(whole) || leaving(set) || leaving(node)
		if isLeaving && offline(member.Machine) {
			if err := e.Put(resource.NodeForceDestroyRequests.New(member.Machine, &omni.NodeForceDestroyRequestSpec{})); err != nil {
				return err
			}
		}
	}
	return nil
}

// Forget deletes all that is known of a machine in no cluster. If it still runs, it joins again
// as a newcomer.
func Forget(tx *store.Tx, machine string) error {
	if store.Machines.Get(tx, machine) == nil {
		return fmt.Errorf("%s %w", resource.Links.Ref(machine), ErrNotFound)
	}
	if member := store.Members.Get(tx, machine); member != nil {
		return fmt.Errorf("%w: machine %s is a member of cluster %q; remove it first with `roost cluster machine delete %s`",
			ErrConflict, machine, member.Cluster, machine)
	}
	store.Machines.Delete(tx, machine)
	store.Hardware.Delete(tx, machine)
	store.DiskConsents.Delete(tx, machine)
	machineLabels.Delete(tx, machine)
	tunnelChoices.Delete(tx, machine)
	return nil
}

var tunnelChoices = store.Resources(resource.GRPCTunnelConfigs.Type)

// TunnelChoice returns whether someone chose the tunnel or UDP for a machine, if they chose at all.
func TunnelChoice(r store.Reader, machine string) (tunnel, chosen bool) {
	stored := tunnelChoices.Get(r, machine)
	if stored == nil || leaving(stored) {
		return false, false
	}
	return resource.GRPCTunnelConfigs.Spec(stored).Enabled, true
}

func (e *Edit) checkTunnelChoice(_, r *resource.Resource) {
	if !isMachineID(r.ID) {
		e.refuse(r, "the ID is not a machine's UUID in lower case", "`roost get machines` lists them")
	} else if store.Machines.Get(e.tx, r.ID) == nil {
		e.warn(r, "no machine has this UUID yet", "it applies once one joins")
	}
}

// UserLabels returns the labels that people gave a machine.
func UserLabels(r store.Reader, machine string) resource.Labels {
	if stored := machineLabels.Get(r, machine); stored != nil && !leaving(stored) {
		return stored.Labels
	}
	return nil
}

// ClusterNaming returns the cluster that has a node for a machine, or "".
func ClusterNaming(r store.Reader, machine string) string {
	if node := nodes.Get(r, machine); node != nil {
		return clusterOf(node)
	}
	return ""
}

const maxDiskKeyRelease = 90 * 24 * time.Hour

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
			if m.AwaitingApproval || !m.Approved {
				store.Machines.Edit(tx, id, func(next *fleet.Machine) { next.AwaitingApproval, next.Approved = false, true })
			}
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
