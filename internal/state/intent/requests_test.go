package intent_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func vms(size uint32) *res {
	return with(fromClass(set("prod-Big_VMs", isWorker), "vm", omni.MachineSetSpec_MachineAllocation_Static),
		func(s *omni.MachineSetSpec) { s.MachineAllocation.MachineCount = size })
}

func vmClass(change func(*omni.MachineClassSpec_Provision)) *res {
	return with(provisioned("vm", "lab"), func(s *omni.MachineClassSpec) { change(s.AutoProvision) })
}

func provisioningWorld(t *testing.T, size uint32) world {
	w := newWorld(t, provisioned("vm", "lab"), vms(size))
	w.update(func(tx *store.Tx) {
		store.ServiceAccounts.Put(tx, "infra-provider:lab", &fleet.ServiceAccount{Name: "infra-provider:lab"})
	})
	return w
}

// reconcile makes one pass, as if the provider had taken every request before it, and counts the open
// and the ending ones. A second pass must find nothing to do.
func (w world) reconcile() (counts [2]int) {
	w.update(func(tx *store.Tx) {
		for _, request := range store.MachineRequests.All(tx) {
			taken := *request
			taken.Taken = true
			store.MachineRequests.Put(tx, taken.ID, &taken)
		}
		for pass := range 2 {
			made, err := intent.ReconcileRequests(tx, func(string) bool { return true }, time.Now())
			require.NoError(w.t, err)
			require.False(w.t, pass == 1 && made.Changed)
		}
	})
	for _, request := range store.MachineRequests.All(w.Store.Snapshot()) {
		require.Regexp(w.t, `^prod-big-vms-[a-z0-9]{10}$`, request.ID)
		if request.Ending {
			counts[1]++
		} else {
			counts[0]++
		}
	}
	return counts
}

func TestRequestsFollowTheirSet(t *testing.T) {
	w := provisioningWorld(t, 3)
	require.Equal(t, [2]int{3, 0}, w.reconcile())
	w.must(put(vms(2)))
	require.Equal(t, [2]int{2, 1}, w.reconcile())
	w.must(put(vmClass(func(p *omni.MachineClassSpec_Provision) { p.ProviderData = "cores: 2" })))
	require.Equal(t, [2]int{2, 3}, w.reconcile(), "a corrected class replaces what was asked for")
	w.must(put(vms(4_000_000)))
	require.Equal(t, [2]int{100, 3}, w.reconcile())
}

func TestAMachineInItsSetOutlivesItsClass(t *testing.T) {
	w := provisioningWorld(t, 1)
	w.reconcile()
	token := store.MachineRequests.All(w.Store.Snapshot())[0].JoinToken
	admits := func() bool {
		return intent.TokenState(w.Store.Snapshot(), token, time.Now()) == omni.JoinTokenStatusSpec_ACTIVE
	}
	disposable := func() bool { return intent.Load(w.Store.Snapshot(), "prod").Nodes[spareID].Disposable }
	w.update(func(tx *store.Tx) { store.Machines.Put(tx, spareID, &fleet.Machine{ID: spareID, JoinToken: token}) })
	w.reconcile()
	w.must(put(class("vm", "any")))
	require.Equal(t, [2]int{1, 0}, w.reconcile())
	require.True(t, admits())
	require.False(t, disposable())

	w.update(func(tx *store.Tx) {
		store.Members.Put(tx, spareID, &fleet.Member{Machine: spareID, Cluster: "prod", Set: vms(1).ID})
	})
	w.must(remove(vms(1)))
	require.Equal(t, [2]int{1, 0}, w.reconcile(), "it has not been drained yet")
	require.True(t, disposable())
	w.release(spareID)
	require.Equal(t, [2]int{0, 1}, w.reconcile())
	require.False(t, admits())
}

func TestAHeldClusterKeepsItsRequestsAsTheyAre(t *testing.T) {
	for name, hold := range map[string]func(world){
		"locked": func(w world) { w.must(put(annotated(prod(), resource.AnnotationClusterLocked, ""))) },
		"settling": func(w world) {
			w.must(func(e *intent.Edit) error { return e.Create(patch("p", "debug: true", inCluster, "prod"), "") })
		},
		"restored": func(w world) {
			w.update(func(tx *store.Tx) {
				restored := *store.Clusters.Get(tx, "prod")
				restored.Restored = true
				store.Clusters.Put(tx, "prod", &restored)
			})
		},
	} {
		w := provisioningWorld(t, 2)
		w.reconcile()
		w.must(put(vmClass(func(p *omni.MachineClassSpec_Provision) { p.ProviderData = "cores: 2" })))
		hold(w)
		require.Equal(t, [2]int{2, 0}, w.reconcile(), name)
	}
}

func TestBadProvisioningClasses(t *testing.T) {
	w := newWorld(t)
	for want, change := range map[string]func(*omni.MachineClassSpec_Provision){
		"providerdata:2": func(p *omni.MachineClassSpec_Provision) { p.ProviderData = "a: 1\na: 2" },
		"keep to 65536":  func(p *omni.MachineClassSpec_Provision) { p.ProviderData = strings.Repeat("#", 1<<17) },
		"siderolink.api": func(p *omni.MachineClassSpec_Provision) {
			p.KernelArgs = []string{"siderolink.api=https://elsewhere.example"}
		},
		"is not for users": func(p *omni.MachineClassSpec_Provision) { p.MetaValues = []*omni.MetaValue{{Key: 0x10}} },
		"has a key twice":  func(p *omni.MachineClassSpec_Provision) { p.MetaValues = []*omni.MetaValue{{Key: 13}, {Key: 13}} },
	} {
		w.refuses(want, put(vmClass(change)))
	}
}
