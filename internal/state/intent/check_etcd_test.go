package intent_test

import (
	"testing"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
)

// runsEtcd makes a machine a control plane that has been seen to run a Talos and an etcd.
func (w world) runsEtcd(id, talos string, etcd int) {
	w.update(func(tx *store.Tx) {
		store.Hardware.Put(tx, id, &fleet.Hardware{Talos: version.MustParse(talos)})
		store.Members.Put(tx, id, &fleet.Member{
			Machine: id, Cluster: "prod", Set: planes, ControlPlane: true, Touched: true, Installer: "ours", EtcdID: 1, EtcdMinor: etcd,
		})
	})
}

func TestEtcdGoesBackOnlyWhileAMemberKeepsItsDataOld(t *testing.T) {
	w, upgraded := newWorld(t), cluster("prod", "1.11.5", "1.32.4")
	w.must(put(upgraded))
	w.runsEtcd(planeID, "1.11.5", 6)
	w.runsEtcd(spareID, "1.10.2", 5)
	w.must(put(prod()))

	w.must(put(upgraded))
	w.runsEtcd(spareID, "1.11.5", 6)
	w.refuses("every control plane has run etcd 3.6", put(prod()))

	const pin = "cluster: {etcd: {image: registry.k8s.io/etcd:v3.6.8}}"
	w.must(put(prod(), patch("1-pin", pin, inCluster, "prod", inSet, planes)))
	w.refuses("Talos 1.10.2 has etcd 3.5", remove(patch("1-pin", pin)))
	w.refuses("Talos 1.10.2 has etcd 3.5", put(patch("2-unpin", "cluster: {etcd: {image: {$patch: delete}}}", inCluster, "prod", inSet, planes)))
}

func TestAWorkersVersionIsNothingToEtcd(t *testing.T) {
	w := newWorld(t)
	w.must(put(cluster("prod", "1.11.5", "1.32.4")))
	w.runsEtcd(planeID, "1.10.2", 5)
	w.update(func(tx *store.Tx) {
		store.Hardware.Put(tx, workerID, &fleet.Hardware{Talos: version.MustParse("1.11.5")})
	})
	w.must(put(prod()))
}

func TestAClusterThatIsAlreadyDeclaredTooOldCanStillBeEdited(t *testing.T) {
	w := newWorld(t)
	w.runsEtcd(planeID, "1.11.5", 6)
	w.must(put(patch("labels", "machine: {nodeLabels: {a: b}}", inCluster, "prod")))
	w.must(put(cluster("prod", "1.11.5", "1.32.4")))
}
