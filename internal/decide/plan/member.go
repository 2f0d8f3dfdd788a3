package plan

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// member is a claimed machine during one plan.
type member struct {
	Machine
	// node and set are never nil, though the resources behind them may be gone.
	node   *fleet.NodeIntent
	set    *fleet.Set
	wanted bool

	// What the machine should have. config is nil if it cannot be rendered, and then obstacle
	// says why, unless the machine has never been read.
	installer fleet.Installer
	disk      fleet.DiskRef
	request   render.Request
	config    *render.Config
	patches   []fleet.PatchRef
	obstacle  *fleet.Wait
	talos     version.Version
	patience  time.Duration

	// next and op are copies to change, through edit.
	next     fleet.Member
	op       *fleet.Operation
	changed  bool
	released bool
	pending  Step
	// waits means that a wait has been given for it, and watched that a reading was asked for.
	waits, watched bool
}

func (p *planner) newMember(machine Machine) *member {
	m := &member{Machine: machine, next: *machine.Member, talos: p.Intent.Talos, patience: p.Timing.Patience}
	if machine.Member.Operation != nil {
		op := *machine.Member.Operation
		m.op = &op
	}
	m.node = cmp.Or(p.Intent.Nodes[m.ID], &fleet.NodeIntent{Deleting: true})
	if m.next.Reseed == fleet.ReseedWithFlag {
		m.node = withReseedPatch(*m.node)
	}
	m.set = cmp.Or(p.Intent.Set(m.next.Set), &fleet.Set{ID: m.next.Set, Deleting: true})
	leaving := p.Intent.Deleting || m.set.Deleting || m.node.Deleting || m.node.Set != m.next.Set
	if evicted := m.Host.Evict && p.Cluster.Exit == nil; !leaving && !evicted {
		p.want(m)
	}
	return m
}

// want makes a member one that stays, and works out what it should have.
func (p *planner) want(m *member) {
	m.wanted = true
	if m.Seen.Hardware == nil {
		return
	}
	for _, patch := range m.node.Patches {
		m.patches = append(m.patches, patch.PatchRef)
	}
	p.desire(m)
}

// edit returns the member to change, and marks it for storing.
func (m *member) edit() *fleet.Member {
	m.changed = true
	return &m.next
}

func (m *member) editOp() *fleet.Operation {
	m.changed = true
	return m.op
}

func (m *member) step() (Step, bool) {
	step := m.pending
	step.Machine = m.ID
	if !m.released {
		m.next.Operation = m.op
		step.Member = &m.next
	}
	// Storing what is stored would only bring another plan at once.
	differs := m.changed && !reflect.DeepEqual(&m.next, m.Member)
	return step, m.released || step.Call != "" || differs
}

// idle reports whether a member had no operation when this plan began. One whose operation this
// plan ends starts no other until that end is stored.
func (m *member) idle() bool { return m.Member.Operation == nil && !m.Busy }

// doing reports whether a member's open operation is one of these actions.
func (m *member) doing(actions ...fleet.Action) bool {
	return m.op != nil && slices.Contains(actions, m.op.Action)
}

// onThisBoot reports whether a boot that was noted is the one that the machine was last read on.
func (m *member) onThisBoot(boot string) bool { return boot != "" && boot == m.Seen.Boot }

// record puts a note into the history with the member's step.
func (m *member) record(event fleet.EventType, note string) {
	m.pending.Event, m.pending.Note = event, note
}

func (m *member) running() version.Version { return m.Seen.Hardware.Talos }

// configured reports whether the machine is up on this cluster's config.
func (m Machine) configured() bool {
	up := m.Seen.Status.Stage == fleet.StageBooting || m.Seen.Status.Stage == fleet.StageRunning
	return m.Seen.Reachable && up
}

// changeable reports whether a member stays, is up, and has an installer to make its config and its image from.
func (m *member) changeable() bool {
	return m.wanted && m.next.Joined && m.configured() && m.installer.Image != ""
}

// outdated reports whether a member has a config to take, or to finish taking.
func (m *member) outdated() bool { return m.config != nil && !m.current() }

// blank reports whether a member has lost its config.
func (m *member) blank() bool { return m.next.Joined && m.Seen.InMaintenance() }

// has reports whether a config is both active and the one that the next boot will use.
func (m *member) has(hash string) bool {
	return m.Seen.ConfigHash == hash && cmp.Or(m.Seen.SavedHash, hash) == hash
}

// current reports whether a member has its config, and nothing is left to do about it.
func (m *member) current() bool {
	return m.config != nil && m.has(m.config.Hash) && !m.unproven() && !m.owesReboot()
}

// Health says how well a member works.
func (m Machine) Health() fleet.Health {
	status := m.Seen.Status
	switch {
	case m.Member == nil || !m.Seen.Reachable || status.Stage != fleet.StageRunning:
		return fleet.HealthDown
	case m.Member.ControlPlane && !m.etcdHealthy():
		return fleet.HealthDown
	case status.Ready:
		return fleet.HealthReady
	case len(status.Unmet) == 1 && status.Unmet[0].Name == "nodeReady":
		return fleet.HealthUp
	default:
		return fleet.HealthDown
	}
}

func (m Machine) etcdHealthy() bool {
	return m.configured() && m.Seen.Etcd != nil && m.Seen.Etcd.Healthy
}
func (m *member) leads() bool { return m.etcdHealthy() && m.Seen.Etcd.Leader }

// failureStands reports whether what failed on the machine is still what is wanted of it.
func (m *member) failureStands() bool {
	failure := m.next.Failure
	switch {
	case failure == nil || !m.wanted:
		return false
	case failure.Action == fleet.ActionUpgrade:
		sameImage := failure.Target == m.imageTarget() && !m.upToDate()
		return sameImage || m.installer.Image == ""
	case m.config == nil:
		return true
	default:
		return failure.Target.Config == m.config.Hash && !m.current()
	}
}

// hostname is empty for a machine that was never read.
func (m Machine) hostname() string {
	if m.Seen.Hardware == nil {
		return ""
	}
	return m.Seen.Hardware.Hostname
}

// name is how messages refer to a machine other than the one that they are about.
func (m *member) name() string {
	if m.hostname() != "" {
		return fmt.Sprintf("%s (%s)", m.ID, m.hostname())
	}
	return m.ID
}

// Config returns the config that a member should have, or why it cannot be made.
func Config(in Input, machine string) (*render.Config, error) {
	for _, m := range newPlanner(afterReseed(in)).members {
		switch {
		case m.ID != machine:
		case m.config != nil:
			return m.config, nil
		case m.obstacle != nil:
			return nil, fmt.Errorf("machine %s has no config yet: %s", machine, m.obstacle.Message)
		}
	}
	return nil, fmt.Errorf("machine %s has no config: it is leaving cluster %q, or has not been claimed yet", machine, in.Intent.Name)
}
