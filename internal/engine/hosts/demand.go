package hosts

import (
	"cmp"
	"maps"
	"reflect"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// survey is which hosts the clusters want.
type survey struct {
	// clusters is by host.
	clusters map[string]string
	coming   execute.Coming
	again    time.Time
}

// tendDemand tells each host whether a cluster waits for it.
func (c *Controller) tendDemand() (time.Time, error) {
	c.giveTokens()
	began, r := time.Now(), c.Store.Snapshot()
	found := c.survey(r, began)
	for _, h := range c.hosts.All() {
		var wanted *lifecycle.Demand
		if name := found.clusters[h.name]; name != "" {
			wanted = &lifecycle.Demand{Cluster: name}
			wanted.Talos, _ = version.Parse(resource.Clusters.Spec(store.Resources(resource.Clusters.Type).Get(r, name)).GetTalosVersion())
		}
		h.locked(func() {
			if !reflect.DeepEqual(h.wanted, wanted) {
				h.wanted = wanted
				h.Wake()
			}
		})
	}
	c.Engine.Expect(found.coming)
	c.demand.Rest(max(4*time.Since(began), 10*time.Millisecond))
	return found.again, nil
}

func (c *Controller) foresee(sandbox store.Reader) execute.Coming {
	return c.survey(sandbox, time.Now().Add(time.Hour)).coming // past any settling time
}

// eachSleeper visits the hosts that a cluster could have, and whose machines are not in the pool yet.
func (c *Controller) eachSleeper(r store.Reader, visit func(in input)) {
	for _, h := range c.hosts.All() {
		_ = tasks.Contain("host "+h.name, func() { // its own loop shows the fault
			in, ok := h.gather(r)
			if !ok || h.Faulted() || !in.Allocatable() {
				return
			}
			if inPool := in.Up() && plan.Unclaimed(in.Machine).Code == fleet.WaitWorking; !inPool {
				visit(in)
			}
		})
	}
}

// survey asks the one allocator what it would do if every free host were on.
func (c *Controller) survey(r store.Reader, now time.Time) survey {
	found := survey{clusters: map[string]string{}, coming: execute.Coming{}}
	var asleep []allocate.Machine
	hosts := map[string]execute.ComingHost{}
	c.eachSleeper(r, func(in input) {
		coming := execute.ComingHost{Name: in.Host.Name}
		if in.Up() && in.Machine.Identity.AwaitingApproval {
			coming.Unapproved = in.Machine.ID
		}
		if machine, cluster := namedAs(r, in); cluster != "" {
			found.clusters[coming.Name], found.coming[machine] = cluster, []execute.ComingHost{coming}
			if wait := plan.DiskInUse(in.Machine, intent.DiskRuleOfNode(r, machine)); wait != nil {
				found.coming[machine] = append(found.coming[machine], execute.ComingHost{InUse: *wait})
			}
			return
		}
		// The allocator goes by ID: machines that are there, then hosts on their way, then the rest.
		id := "~2" + coming.Name
		if in.Host.Start != nil || in.Power.On && in.Host.Stopping.IsZero() {
			id = "~1" + coming.Name
		}
		machine := allocate.Machine{ID: id, Usable: true, Labels: expectedLabels(r, in), Obstacle: execute.DiskObstacle(r, in.Machine)}
		asleep, hosts[id] = append(asleep, machine), coming
	})
	if len(asleep) == 0 && !c.anyForeignDisks(len(c.hosts.All()) > 0) {
		return found
	}
	var result allocate.Result
	result, found.again = c.Engine.Demand(r, now, asleep)
	expect := func(set *fleet.Set, coming execute.ComingHost) {
		coming.Cluster, coming.ForSet = set.Cluster, true
		found.coming[set.ID] = append(found.coming[set.ID], coming)
	}
	for _, fill := range result.Fill {
		if coming, isHost := hosts[fill.Machine]; isHost {
			found.clusters[coming.Name] = fill.Set.Cluster
			expect(fill.Set, coming)
		}
	}
	for _, passed := range result.Passed {
		expect(passed.Set, execute.ComingHost{InUse: passed.Wait})
	}
	return found
}

// namedAs returns the ID by which a cluster lists a host's machine, which may never have joined.
func namedAs(r store.Reader, in input) (machine, cluster string) {
	ids := []string{cmp.Or(in.Host.Machine, in.Spec.Machine)}
	if ids[0] == "" && !in.SharedUUID {
		ids = in.Host.Inventory.UUIDs()
	}
	for _, id := range ids {
		if cluster := intent.ClusterNaming(r, id); cluster != "" && store.Members.Get(r, id) == nil {
			return id, cluster
		}
	}
	return "", ""
}

// expectedLabels returns the labels that a host's machine will have once it is in the pool. Before
// its first boot they come from the BMC's inventory.
func expectedLabels(r store.Reader, in input) resource.Labels {
	seen := &fleet.Observation{Connected: true, Reachable: true, Status: fleet.Status{Stage: fleet.StageMaintenance}, Hardware: in.Machine.Seen.Hardware}
	identity := fleet.Machine{}
	if in.Machine.Identity != nil {
		identity = *in.Machine.Identity
	} else {
		known, preset := in.Host.Inventory, presetOf(r, in.Spec)
		identity.JoinTokenName = intent.TokenName(r, intent.BootToken(r, in.Spec.Site, preset.GetJoinToken()))
		seen.Hardware = &fleet.Hardware{
			Arch: cmp.Or(in.Spec.Arch, known.Arch, defaultArch), Platform: fleet.Platform{Name: "metal"}, Disks: known.Disks, ReportsEvents: true,
			Processors: []fleet.Processor{{Cores: known.Cores}}, Memory: []fleet.MemoryModule{{MiB: uint32(known.MemoryMiB)}},
			ImageLabels: preset.GetMachineLabels(),
		}
	}
	identity.Proven = true
	labels := inventory.Labels(r, &identity, seen)
	if in.Machine.Identity == nil {
		maps.Copy(labels, intent.HostLabels(in.declared))
	}
	return labels
}
