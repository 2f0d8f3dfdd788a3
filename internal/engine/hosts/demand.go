package hosts

import (
	"cmp"
	"errors"
	"fmt"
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
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// survey is which hosts the clusters want.
type survey struct {
	// clusters is by host.
	clusters map[string]string
	supply   plan.Supply
	again    time.Time
}

// shareDemand tells each host whether a cluster waits for it.
func (c *Controller) shareDemand() (time.Time, error) {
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
	c.Engine.Expect(found.supply)
	c.demand.Rest(max(4*time.Since(began), 10*time.Millisecond))
	return found.again, nil
}

func (c *Controller) foresee(sandbox store.Reader) plan.Supply {
	return c.survey(sandbox, time.Now().Add(time.Hour)).supply // past any settling time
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
	found := survey{clusters: map[string]string{}, supply: plan.Supply{}}
	var asleep []allocate.Machine
	sleepers := map[string]lifecycle.Input{}
	c.eachSleeper(r, func(in input) {
		if machine, cluster := namedAs(r, in); cluster != "" {
			found.expect(machine, cluster, in.Input)
			if wait := plan.DiskInUse(in.Machine, intent.DiskRuleOfNode(r, machine)); wait != nil {
				found.passOver(machine, *wait)
			}
			return
		}
		// The allocator goes by ID: machines that are there, then hosts on their way, then the rest.
		id := "~2" + in.Host.Name
		if staysOn := in.Power.On && in.Host.Stopping.IsZero(); staysOn || in.Host.Start != nil {
			id = "~1" + in.Host.Name
		}
		machine := allocate.Machine{ID: id, Usable: true, Labels: expectedLabels(r, in), Obstacle: execute.DiskObstacle(r, in.Machine)}
		asleep, sleepers[id] = append(asleep, machine), in.Input
	})
	if len(asleep) == 0 && !c.anyForeignDisks(len(c.hosts.All()) > 0) {
		return found
	}
	var result allocate.Result
	result, found.again = c.Engine.Allocation(r, now, asleep...)
	for _, fill := range result.Fill {
		if in, isHost := sleepers[fill.Machine]; isHost {
			found.expect(fill.Set.ID, fill.Set.Cluster, in)
		}
	}
	for _, passed := range result.Passed {
		found.passOver(passed.Set.ID, passed.Wait)
	}
	return found
}

// expect counts on a host for a set or a named machine.
func (s survey) expect(id, cluster string, in lifecycle.Input) {
	coming := s.supply[id]
	if in.Up() && in.Machine.Identity.AwaitingApproval {
		coming.Unapproved = append(coming.Unapproved, in.Machine.ID)
	} else {
		coming.Starting = append(coming.Starting, in.Host.Name)
	}
	s.supply[id], s.clusters[in.Host.Name] = coming, cluster
}

func (s survey) passOver(id string, inUse fleet.Wait) {
	coming := s.supply[id]
	coming.InUse = append(coming.InUse, inUse)
	s.supply[id] = coming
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

// ErrSelector is a selector that cannot be read.
var ErrSelector = errors.New("a selector is wrong")

// Match returns, for each class, the hosts that Roost would power on and install for a set of it.
func (c *Controller) Match(classes []*roost.MatchHostsRequest_Class) (*roost.MatchHostsResponse, error) {
	reply, queries := &roost.MatchHostsResponse{}, make([][]*cosi.LabelQuery, len(classes))
	for i, class := range classes {
		for _, selector := range class.Selectors {
			query, err := resource.ParseSelector(selector)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrSelector, err)
			}
			queries[i] = append(queries[i], query)
		}
		reply.Classes = append(reply.Classes, &roost.MatchHostsResponse_Class{})
	}
	r := c.Store.Snapshot()
	c.eachSleeper(r, func(in input) {
		labels := expectedLabels(r, in)
		if _, cluster := namedAs(r, in); cluster != "" || labels.Has(resource.LabelNoManualAllocation) {
			return
		}
		host := &roost.MatchHostsResponse_Host{Name: in.Host.Name, Machine: in.Host.Machine, DiskInUse: plan.DiskInUse(in.Machine, "") != nil}
		for i, matched := range reply.Classes {
			if len(queries[i]) > 0 && labels.MatchesAny(queries[i]) {
				matched.Hosts = append(matched.Hosts, host)
			}
		}
	})
	return reply, nil
}
