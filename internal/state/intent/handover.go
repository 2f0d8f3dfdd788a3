package intent

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// Import declares a cluster that runs already. It reports whether the same import was under way,
// and then changes nothing.
func (e *Edit) Import(cluster fleet.Cluster, wanted []*resource.Resource) (resumed bool, err error) {
	var ids []string
	for _, r := range wanted {
		if r.Type == resource.MachineSetNodes.Type {
			ids = append(ids, r.ID)
		}
	}
	if stored := store.Clusters.Get(e.tx, cluster.Name); stored != nil {
		return true, e.checkSameImport(stored, cluster, ids)
	}
	var fresh fleet.Cluster
	if err := e.initCluster(&fresh, cluster.Name); err != nil {
		return false, err
	}
	switch other := store.Clusters.First(e.tx, store.Port(cluster.Port)); {
	case cluster.Port == 0:
		cluster.Port = fresh.Port
	case other != nil || cluster.Port < firstPort || cluster.Port > lastPort:
		return false, fmt.Errorf("%w: the cluster's endpoint is port %d on the link, which is not free here; give the cluster an endpoint of its own first", ErrConflict, cluster.Port)
	}
	cluster.UUID = fresh.UUID
	for _, id := range ids {
		if other := ClusterNaming(e.tx, id); other != "" {
			return false, fmt.Errorf("%w: machine %s is in cluster %q already", ErrConflict, id, other)
		}
		// A record from an earlier life would be taken for another machine's.
		if store.Ejected.Delete(e.tx, id); store.Hardware.Get(e.tx, id) != nil {
			if err := Forget(e.tx, id); err != nil {
				return false, err
			}
		}
	}
	store.Clusters.Put(e.tx, cluster.Name, &cluster)
	store.Record(e.tx, fleet.Event{Type: fleet.EventImportStarted, Cluster: cluster.Name, Text: "imported, and locked", At: e.now})
	e.writer = Writer{Manager: resource.Template}
	return false, e.Sync(cluster.Name, wanted)
}

func (e *Edit) checkSameImport(stored *fleet.Cluster, cluster fleet.Cluster, ids []string) error {
	named := nodes.By(e.tx, store.InCluster(stored.Name))
	switch {
	case !stored.Importing || stored.Secrets.Cluster != cluster.Secrets.Cluster:
		return fmt.Errorf("cluster %q %w; if this is another, choose a name for it with --name", stored.Name, ErrExists)
	case stored.Exit != nil || len(named) != len(ids) || slices.ContainsFunc(named, func(node *resource.Resource) bool { return !slices.Contains(ids, node.ID) }):
		return fmt.Errorf("%w: an import of cluster %q with other nodes is under way, or is being aborted; finish `roost cluster import abort %[2]s` first", ErrConflict, stored.Name)
	}
	return nil
}

// checkHandover keeps a cluster as it is while it leaves, and ends an import with its unlocking.
func (e *Edit) checkHandover(name string) {
	declared, stored := clusters.Get(e.tx, name), store.Clusters.Get(e.tx, name)
	switch {
	case declared == nil || stored == nil:
	case stored.Exit != nil:
		e.refuse(declared, "is leaving Roost", fmt.Sprintf("let that finish, or run `roost cluster eject %s --abort`", name))
	case stored.Importing && !locked(declared):
		for _, node := range nodes.By(e.tx, store.InCluster(name)) {
			if store.Members.Get(e.tx, node.ID) == nil {
				e.refuse(declared, fmt.Sprintf("is being imported, and machine %s has not connected", node.ID),
					fmt.Sprintf("run the import again, or `roost cluster import abort %s`", name))
			}
		}
		store.Clusters.Edit(e.tx, name, func(next *fleet.Cluster) { next.Importing = false })
	}
}

func importing(r store.Reader, name string) bool {
	cluster := store.Clusters.Get(r, name)
	return cluster != nil && cluster.Importing
}

func exiting(r store.Reader, name string) bool {
	cluster := store.Clusters.Get(r, name)
	return cluster != nil && cluster.Exit != nil
}

// Disown forgets a cluster, its keys and its machines, with everything else through which Roost
// could harm those: their providers' requests and their BMCs.
func Disown(tx *store.Tx, name string, now time.Time) {
	aborted := store.Clusters.Get(tx, name).Exit.Abort
	for _, node := range nodes.By(tx, store.InCluster(name)) {
		id, member := node.ID, store.Members.Get(tx, node.ID)
		store.Members.Delete(tx, id)
		destroy(tx, node)
		if touched := member != nil && member.Touched; !aborted && !touched {
			continue
		}
		if request := RequestOf(tx, store.Machines.Get(tx, id)); request != nil {
			store.MachineRequests.Delete(tx, request.ID)
		}
		// An ejected machine is turned away by the UUID that it states.
		hardware := store.Hardware.Get(tx, id)
		standsIn := hardware != nil && hardware.UUID == fleet.StandInUUID(id)
		_ = Forget(tx, id) // fails only for one that never connected
		if aborted {
			continue
		}
		store.Ejected.Put(tx, id, &fleet.Ejection{Cluster: name, At: now})
		if standsIn {
			store.Ejected.Put(tx, fleet.StandInUUID(id), &fleet.Ejection{Cluster: name, At: now})
		}
		if host := store.Hosts.First(tx, store.OnMachine(id)); host != nil {
			hosts.Delete(tx, host.Name)
			store.Hosts.Delete(tx, host.Name)
			store.HostPasswords.Delete(tx, host.Name)
		}
	}
	for _, set := range sets.By(tx, store.InCluster(name)) {
		destroy(tx, set)
	}
	destroy(tx, clusters.Get(tx, name))
}

// Readmit lets a machine that left with its cluster join again.
func Readmit(tx *store.Tx, machine string) error {
	if store.Ejected.Get(tx, machine) == nil {
		return fmt.Errorf("ejected machine %q %w", machine, ErrNotFound)
	}
	store.Ejected.Delete(tx, machine)
	store.Ejected.Delete(tx, fleet.StandInUUID(machine))
	return nil
}
