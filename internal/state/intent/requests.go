package intent

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	// maxPending bounds what one set asks for at a time, so a mistyped size does limited harm.
	maxPending = 100
	// maxProviderRequests also counts those that wait to be destroyed.
	maxProviderRequests = 10_000
)

// RequestPass is one pass over the machine requests.
type RequestPass struct {
	// Changed means that the pass wrote something.
	Changed bool
	// Again is when a cluster that is still being edited will be ready for one.
	Again time.Time

	tx     *store.Tx
	usable func(machine string) bool
	now    time.Time
	wanted map[string]bool
}

// ReconcileRequests makes a request for each empty place in a set whose class provisions, puts the
// machines that have come into their sets, and ends the requests that nothing wants any more.
func ReconcileRequests(tx *store.Tx, usable func(machine string) bool, now time.Time) (RequestPass, error) {
	t := RequestPass{tx: tx, usable: usable, now: now, wanted: map[string]bool{}}
	frozen := map[string]bool{}
	for _, cluster := range store.Clusters.All(tx) {
		settling := now.Before(cluster.QuietUntil)
		soonest := t.Again.IsZero() || cluster.QuietUntil.Before(t.Again)
		if settling && soonest {
			t.Again = cluster.QuietUntil
		}
		if frozen[cluster.UUID] = settling || cluster.Restored || locked(clusters.Get(tx, cluster.Name)); frozen[cluster.UUID] {
			continue
		}
		for _, demand := range Demands(tx, cluster.Name) {
			if demand.Set.Provider == "" {
				continue
			}
			if err := t.supply(cluster, demand); err != nil {
				return t, err
			}
		}
	}
	for _, request := range store.MachineRequests.All(tx) {
		if !request.Ending && !frozen[request.ClusterUUID] && !t.wanted[request.ID] && machineInUse(tx, request) == "" {
			endRequest(tx, request)
			t.Changed = true
		}
	}
	return t, nil
}

// UsesProviders reports whether ReconcileRequests could have anything to do.
func UsesProviders(r store.Reader) bool {
	return len(store.MachineRequests.All(r)) > 0 ||
		slices.ContainsFunc(classes.All(r), func(class *resource.Resource) bool { return resource.MachineClasses.Spec(class).AutoProvision != nil })
}

func (t *RequestPass) supply(cluster *fleet.Cluster, demand Demand) error {
	set, room := demand.Set, demand.Set.Size-len(demand.Nodes)
	if room <= 0 {
		return nil
	}
	spec := requestSpecFor(t.tx, set)
	// One made from an older class or version is dropped: that is how a failing one is mended.
	pending := slices.DeleteFunc(pendingFor(t.tx, cluster, set), func(r *fleet.MachineRequest) bool { return !proto.Equal(RequestSpec(r), spec) })
	slices.SortStableFunc(pending, func(a, b *fleet.MachineRequest) int { return cmp.Compare(progress(t.tx, b), progress(t.tx, a)) })
	pending = pending[:min(len(pending), room)]
	for _, request := range pending {
		t.wanted[request.ID] = true
		if m := firstToJoin(t.tx, request); m != nil && ClusterNaming(t.tx, m.ID) == "" && store.Members.Get(t.tx, m.ID) == nil && t.usable(m.ID) {
			store.MachineRequests.Edit(t.tx, request.ID, func(next *fleet.MachineRequest) { next.Machine = m.ID })
			t.Changed = true
			AddNode(t.tx, set, m.ID, t.now)
		}
	}
	missing := min(room, maxPending) - len(pending)
	if missing <= 0 || !ProviderExists(t.tx, set.Provider) {
		return nil
	}
	encoded, err := proto.Marshal(spec)
	if err != nil {
		return fmt.Errorf("encode a request for set %q: %w", set.ID, err)
	}
	for range min(missing, maxProviderRequests-len(store.MachineRequests.By(t.tx, store.OfProvider(set.Provider)))) {
		request := &fleet.MachineRequest{
			ID: requestID(set.ID), Provider: set.Provider, Cluster: cluster.Name, ClusterUUID: cluster.UUID, Set: set.ID,
			Spec: encoded, JoinToken: rand.Text(), Created: t.now,
		}
		store.MachineRequests.Put(t.tx, request.ID, request)
		t.wanted[request.ID], t.Changed = true, true
	}
	return nil
}

func pendingFor(r store.Reader, cluster *fleet.Cluster, set *fleet.Set) []*fleet.MachineRequest {
	return slices.DeleteFunc(store.MachineRequests.By(r, store.InCluster(cluster.Name)), func(request *fleet.MachineRequest) bool {
		return !request.Pending() || request.ClusterUUID != cluster.UUID || request.Set != set.ID || request.Provider != set.Provider
	})
}

// The steps of a pending request.
const (
	stepAsked = iota
	stepTaken
	stepProvisioned
	stepJoined
)

func progress(r store.Reader, request *fleet.MachineRequest) int {
	switch {
	case firstToJoin(r, request) != nil:
		return stepJoined
	case request.Provisioned:
		return stepProvisioned
	case request.Taken:
		return stepTaken
	}
	return stepAsked
}

var notInHostname = regexp.MustCompile(`[^a-z0-9]+`)

// requestID is a DNS label, so that a provider can name the machine by it.
func requestID(set string) string {
	stem := fmt.Sprintf("%.52s", notInHostname.ReplaceAllString(strings.ToLower(set), "-"))
	return strings.TrimLeft(strings.TrimRight(stem, "-")+"-", "-") + strings.ToLower(rand.Text()[:10])
}

func requestSpecFor(r store.Reader, set *fleet.Set) *omni.MachineRequestSpec {
	class := resource.MachineClasses.Spec(classes.Get(r, set.Class)).GetAutoProvision()
	names := extensionsOf(r, set.Cluster).narrowest(declare.Target{Set: set.ID})
	return &omni.MachineRequestSpec{
		TalosVersion: "v" + strings.TrimPrefix(resource.Clusters.Spec(clusters.Get(r, set.Cluster)).GetTalosVersion(), "v"), Extensions: names,
		KernelArgs: class.GetKernelArgs(), MetaValues: class.GetMetaValues(), ProviderData: class.GetProviderData(), GrpcTunnel: class.GetGrpcTunnel(),
	}
}

// RequestSpec returns what a request asks for.
func RequestSpec(request *fleet.MachineRequest) *omni.MachineRequestSpec {
	spec := &omni.MachineRequestSpec{}
	_ = proto.Unmarshal(request.Spec, spec) // Roost encoded it, and the store seals each row
	return spec
}

// RequestOf returns the request that a machine joined for, or nil. The machine may be nil.
func RequestOf(r store.Reader, m *fleet.Machine) *fleet.MachineRequest {
	if m == nil {
		return nil
	}
	return store.MachineRequests.First(r, store.JoinToken(m.JoinToken))
}

// firstToJoin returns a request's machine, or nil. Any later one with the same token is never used.
func firstToJoin(r store.Reader, request *fleet.MachineRequest) *fleet.Machine {
	joined := store.Machines.By(r, store.JoinToken(request.JoinToken))
	if len(joined) == 0 {
		return nil
	}
	return slices.MinFunc(joined, func(a, b *fleet.Machine) int { return a.Since.Compare(b.Since) })
}

// machineInUse returns a machine of a request that some cluster holds or names, or "".
func machineInUse(r store.Reader, request *fleet.MachineRequest) string {
	ids := []string{request.Machine}
	for _, m := range store.Machines.By(r, store.JoinToken(request.JoinToken)) {
		ids = append(ids, m.ID)
	}
	for _, id := range ids {
		if nodes.Get(r, id) != nil || store.Members.Get(r, id) != nil {
			return id
		}
	}
	return ""
}

func endRequest(tx *store.Tx, request *fleet.MachineRequest) {
	if !request.Taken {
		store.MachineRequests.Delete(tx, request.ID)
		return
	}
	store.MachineRequests.Edit(tx, request.ID, func(next *fleet.MachineRequest) { next.Ending, next.Error = true, "" })
}

// admitsForRequest reports whether a token is that of a request whose machine may join.
func admitsForRequest(r store.Reader, token string) bool {
	request := store.MachineRequests.First(r, store.JoinToken(token))
	return request != nil && request.Taken && !request.Ending
}
