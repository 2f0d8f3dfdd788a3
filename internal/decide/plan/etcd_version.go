package plan

import (
	"fmt"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// learnEtcdVersion remembers which etcd a member runs, for the day that it no longer starts.
func (m *member) learnEtcdVersion() {
	if etcd := m.Seen.Etcd; !m.Busy && m.configured() && etcd != nil && etcd.Minor != 0 && etcd.Minor != m.next.EtcdMinor {
		m.edit().EtcdMinor = etcd.Minor
	}
}

// etcdData is fleet.EtcdData of the control planes, less one if it is given.
func (p *planner) etcdData(without *member) version.Etcd {
	var members []*fleet.Member
	for _, m := range p.controlPlanes {
		if m != without {
			members = append(members, &m.next)
		}
	}
	return fleet.EtcdData(members)
}

// requireEtcdVersion holds a member unless it may boot this Talos with this config, as far as etcd goes.
// Writes are checked too, but etcd's version can rise after one was accepted.
func (p *planner) requireEtcdVersion(m *member, talos version.Version, data []byte) bool {
	if !m.next.ControlPlane {
		return true
	}
	start := fleet.EtcdStart{Talos: talos, PinnedImage: config.ReadBootSettings(data).EtcdImage, Data: p.etcdData(nil)}
	if obstacle := start.Obstacle(); obstacle != nil {
		p.waitWith(m, *obstacle)
		return false
	}
	// If only this member keeps the data old, its newer etcd ends that the moment that it starts.
	now, next := version.EtcdOf(m.running(), start.PinnedImage), version.EtcdOf(talos, start.PinnedImage)
	others := p.etcdData(m)
	othersAreNewer := others == 0 || others > next
	lastOldMember := m.next.EtcdID != 0 && othersAreNewer
	if next < now && lastOldMember && !p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin)) {
		p.wait(m, fleet.WaitEtcdVersion, fmt.Sprintf("its etcd %s may yet start, and etcd %s could then not; it goes back only if that does not happen", now, next), "")
		p.watch(m)
		return false
	}
	return true
}
