package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// Status is how a cluster stands.
type Status struct {
	Members []MemberStatus
	// Requested is how many machines each set should have.
	Requested map[string]int
	// EtcdHealthy means that every member of etcd is.
	EtcdHealthy bool
	// Settled means that nothing waits, but for what a lock holds on purpose.
	Settled bool
}

// MemberStatus is how one member stands.
type MemberStatus struct {
	ID, Set      string
	ControlPlane bool
	Hostname     string
	Connected    bool
	Stage        fleet.Stage
	Joined       bool
	Leaving      bool
	Locked       bool
	Ready        bool
	// ConfigCurrent and ImageCurrent say whether it has the config and the Talos that it should.
	ConfigCurrent, ImageCurrent bool
	// Action is what is under way, if anything.
	Action  fleet.Action
	Failure *fleet.Failure
}

func (p *planner) status() Status {
	status := Status{Requested: map[string]int{}}
	for _, set := range p.Intent.Sets {
		status.Requested[set.ID] = p.requested(set)
	}
	for _, m := range p.members {
		s := MemberStatus{
			ID: m.ID, Set: m.next.Set, ControlPlane: m.next.ControlPlane, Connected: m.Seen.Connected, Stage: m.Seen.Status.Stage,
			Joined: m.next.Joined, Leaving: !m.wanted, Locked: m.node.Locked,
			Ready:         m.wanted && m.next.Joined && m.Health() == fleet.HealthReady && !m.aboutToStop(),
			ConfigCurrent: m.current(), ImageCurrent: m.upToDate(),
		}
		if m.Seen.Hardware != nil {
			s.Hostname = m.Seen.Hardware.Hostname
		}
		if m.op != nil {
			s.Action = m.op.Action
		}
		if m.failureStands() {
			s.Failure = m.next.Failure
		}
		status.Members = append(status.Members, s)
	}
	voters, healthy := p.etcd.count(nil)
	status.EtcdHealthy = voters > 0 && healthy == voters
	status.Settled = !p.Intent.Deleting && !p.clusterChanged &&
		!slices.ContainsFunc(p.out.Waits, func(wait fleet.Wait) bool { return wait.Code != fleet.WaitLocked })
	return status
}
