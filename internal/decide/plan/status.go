package plan

import (
	"cmp"
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// Status is what the planner has found out about a cluster. Summarize makes a verdict of it.
type Status struct {
	Members []MemberStatus
	// Requested is how many machines each set should have.
	Requested map[string]int
	// EtcdHealthy means that every member of etcd is.
	EtcdHealthy bool
	// Settled means that nothing waits, but for what a lock holds on purpose.
	Settled              bool
	settledButForConsent bool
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
	// Talos is the version that it runs, or zero if it has never been read.
	Talos version.Version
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
			s.Hostname, s.Talos = m.Seen.Hardware.Hostname, m.running()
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
	status.Settled = p.settledApartFrom(fleet.WaitLocked)
	status.settledButForConsent = p.settledApartFrom(fleet.WaitLocked, fleet.WaitDeletion)
	return status
}

// awaitsInstaller reports whether a member's image is not known yet. A failure then stands only as
// a precaution, since the write that asked for this image may be the one that corrects it.
func (m *member) awaitsInstaller() bool { return m.obstacle != nil && m.installer.Image == "" }

func (p *planner) settledApartFrom(codes ...fleet.WaitCode) bool {
	waitsForMore := slices.ContainsFunc(p.out.Waits, func(wait fleet.Wait) bool { return !slices.Contains(codes, wait.Code) })
	return !p.Intent.Deleting && !p.clusterChanged && !waitsForMore
}

// SetStatus is how the members of one set stand together.
type SetStatus struct {
	Requested, Total, Connected, Ready int
	// Locked counts the members whose lock holds back a change.
	Locked int
	// Growing means that fewer are in service than requested, and Shrinking that some have to leave.
	Growing, Shrinking bool
	// Upgrading and Reconfiguring mean that a member is getting an image or a config, or is due to.
	Upgrading, Reconfiguring bool
	// Failure is that of one of the members, or nil.
	Failure *fleet.Failure
}

// Sets sums up the members by set.
func (s Status) Sets() map[string]SetStatus {
	sets, inService := map[string]SetStatus{}, map[string]int{}
	for id, requested := range s.Requested {
		sets[id] = SetStatus{Requested: requested, Growing: requested > 0}
	}
	for _, m := range s.Members {
		set := sets[m.Set]
		set.add(m.asSet())
		inService[m.Set] += count(m.inService())
		set.Growing, set.Shrinking = inService[m.Set] < set.Requested, set.Shrinking || set.Total > set.Requested
		sets[m.Set] = set
	}
	return sets
}

// Complete reports whether a set has the machines that it should, all ready and with nothing due.
func (s SetStatus) Complete() bool {
	changing := s.Growing || s.Shrinking || s.Upgrading || s.Reconfiguring
	return !changing && s.Failure == nil && s.Ready == s.Requested
}

func (s *SetStatus) add(part SetStatus) {
	s.Requested += part.Requested
	s.Total += part.Total
	s.Connected += part.Connected
	s.Ready += part.Ready
	s.Locked += part.Locked
	s.Growing, s.Shrinking = s.Growing || part.Growing, s.Shrinking || part.Shrinking
	s.Upgrading, s.Reconfiguring = s.Upgrading || part.Upgrading, s.Reconfiguring || part.Reconfiguring
	s.Failure = cmp.Or(part.Failure, s.Failure)
}

// asSet returns a member's share in the status of its set.
func (m MemberStatus) asSet() SetStatus {
	current := m.ConfigCurrent && m.ImageCurrent
	pending := !current && !m.Leaving && m.Joined && m.Connected
	due := pending && !m.Locked
	imageDue := due && !m.ImageCurrent
	return SetStatus{
		Total: 1, Connected: count(m.Connected), Ready: count(m.Ready), Locked: count(pending && m.Locked),
		Shrinking: m.Leaving, Failure: m.Failure,
		Upgrading: imageDue || m.Action == fleet.ActionUpgrade, Reconfiguring: due || m.Action == fleet.ActionConfigure,
	}
}

// inService reports whether a member is past the start that makes its set one that grows.
func (m MemberStatus) inService() bool {
	switch {
	case !m.Joined || m.Action == fleet.ActionInstall:
		return false
	case m.Action == "" || m.Action == fleet.ActionBootstrap:
		yetToReport := m.Connected && m.Stage == ""
		return !m.Leaving && m.Stage != fleet.StageBooting && !yetToReport
	default:
		return true
	}
}

func count(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
