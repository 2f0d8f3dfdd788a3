package web

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/omni"
)

// machine is a machine as lists and pictures show it.
type machine struct {
	id, name string
	state    state
	group    *group
	labels   resource.Labels
	// spec may hold secrets, unless it came through the API.
	spec *omni.MachineStatusSpec
	// hostPhase is empty for a machine that is no host's.
	hostPhase fleet.HostPhase
	// member is nil for a machine in no cluster.
	member *omni.ClusterMachineStatusSpec
}

// group is the machines that stand alike. Every machine is in one.
type group struct {
	key string
	state
}

var (
	groupTrouble = &group{"attention", state{ui.Warning, "Need attention"}}
	groupOffline = &group{"offline", state{ui.Bad, "Offline"}}
	groupBusy    = &group{"changing", state{ui.Busy, "Changing"}}
	groupReady   = &group{"ready", state{ui.Good, "Ready"}}
	groupFree    = &group{"free", state{ui.Idle, "Free"}}
	// groups has the most pressing first.
	groups = []*group{groupOffline, groupTrouble, groupBusy, groupReady, groupFree}
)

// machines returns all that the person may see, by name.
func (v *visit) machines() []*machine {
	members := byID(v.scan(resource.ClusterMachineStatuses.Type))
	statuses := v.scan(resource.MachineStatuses.Type)
	all, phases, hide := make([]*machine, len(statuses)), v.hostPhases(), access.Redaction(v.ctx)
	for i, r := range statuses {
		all[i] = newMachine(r, members[r.ID], phases[r.ID], hide)
	}
	slices.SortFunc(all, func(a, b *machine) int { return cmp.Or(natural(a.name, b.name), strings.Compare(a.id, b.id)) })
	return all
}

// hostPhases returns the phase of each host, by the ID of its machine.
func (v *visit) hostPhases() map[string]fleet.HostPhase {
	phases := map[string]fleet.HostPhase{}
	for _, r := range v.scan(resource.HostStatuses.Type) {
		status := resource.HostStatuses.Spec(r)
		phases[status.Machine] = fleet.HostPhase(status.Phase)
	}
	return phases
}

// masked hides secrets before a selector is matched, which could otherwise spell them out. It
// copies only the labels that hold one.
func masked(labels resource.Labels, hide redact.Level) resource.Labels {
	shown := labels
	for key, value := range labels {
		if reserved(key) {
			continue
		}
		if safe := redact.String(hide, value); safe != value {
			shown = maps.Clone(shown)
			shown[key] = safe
		}
	}
	return shown
}

func newMachine(status, member *resource.Resource, hostPhase fleet.HostPhase, hide redact.Level) *machine {
	m := &machine{
		id: status.ID, hostPhase: hostPhase, labels: masked(status.Labels, hide),
		spec: resource.MachineStatuses.Spec(status), member: resource.ClusterMachineStatuses.Spec(member),
	}
	m.name = redact.String(hide, cmp.Or(m.spec.GetNetwork().GetHostname(), m.id))
	m.group, m.state.text = m.standing()
	m.state.tone = m.group.tone
	return m
}

var stageWords = map[omni.ClusterMachineStatusSpec_Stage]string{
	omni.ClusterMachineStatusSpec_BOOTING: "Booting", omni.ClusterMachineStatusSpec_INSTALLING: "Installing",
	omni.ClusterMachineStatusSpec_CONFIGURING: "Configuring", omni.ClusterMachineStatusSpec_UPGRADING: "Upgrading",
	omni.ClusterMachineStatusSpec_REBOOTING: "Rebooting", omni.ClusterMachineStatusSpec_SHUTTING_DOWN: "Shutting down",
	omni.ClusterMachineStatusSpec_DESTROYING: "Resetting", omni.ClusterMachineStatusSpec_POWERING_ON: "Powering on",
}

func (m *machine) standing() (*group, string) {
	// Roost keeps a spare host off until a cluster needs it. Its BMC knows that long before its link ends.
	spare := m.spec.Cluster == "" && !m.labels.Has(resource.LabelQuarantined) && !m.labels.Has(resource.LabelAwaitingApproval)
	switch stage := m.member.GetStage(); {
	case m.spec.Connected && m.member.GetConfigApplyStatus() == omni.ConfigApplyStatus_FAILED:
		return groupTrouble, "Change failed"
	case stageWords[stage] != "":
		return groupBusy, stageWords[stage]
	case spare && m.hostPhase == fleet.HostOff:
		return groupFree, "Powered off"
	case spare && !m.spec.Connected && hostTones[m.hostPhase] == ui.Busy:
		return groupBusy, sentenceCase(string(m.hostPhase))
	case !m.spec.Connected:
		return groupOffline, "Offline"
	case m.labels.Has(resource.LabelAwaitingApproval):
		return groupTrouble, "Awaiting approval"
	case m.labels.Has(resource.LabelQuarantined):
		return groupTrouble, "Quarantined"
	case m.labels.Has(resource.LabelInvalidState):
		return groupTrouble, "Foreign config"
	case stage == omni.ClusterMachineStatusSpec_BEFORE_DESTROY:
		return groupBusy, "Leaving"
	case m.member.GetReady():
		return groupReady, "Ready"
	case stage == omni.ClusterMachineStatusSpec_RUNNING:
		return groupTrouble, "Not ready"
	case m.spec.Cluster == "" && m.labels.Has(resource.LabelReadyToUse):
		return groupFree, "Free"
	default:
		return groupBusy, "Connecting"
	}
}

// canPowerOn reports whether the machine seems to be off, and has a host whose BMC can change that.
func (m *machine) canPowerOn() bool {
	spareAndOff := m.group == groupFree && m.hostPhase == fleet.HostOff
	silentHost := !m.spec.Connected && m.labels.Has(resource.LabelHost)
	return spareAndOff || silentHost
}

func (m *machine) url(page ...string) string { return at("/machines", m.id, page...) }
func (m *machine) link() ui.Link             { return ui.Link{Text: m.name, URL: m.url()} }
func (m *machine) talos() string             { return strings.TrimPrefix(m.spec.TalosVersion, "v") }

func (m *machine) online() bool       { return m.spec.Connected }
func (m *machine) controlPlane() bool { return m.spec.Role == omni.MachineStatusSpec_CONTROL_PLANE }

func (m *machine) role() string {
	return map[omni.MachineStatusSpec_Role]string{omni.MachineStatusSpec_CONTROL_PLANE: "Control plane", omni.MachineStatusSpec_WORKER: "Worker"}[m.spec.Role]
}

func (m *machine) address() string {
	address, _, _ := strings.Cut(head(m.spec.GetNetwork().GetAddresses()), "/")
	return address
}

func (m *machine) hardware() string {
	cores := m.labels[resource.LabelCores]
	return joined(choose(cores == "", "", cores+" cores"), spaced(m.labels[resource.LabelMemory]), spaced(m.labels[resource.LabelStorage]))
}

// ownLabels returns the labels that people and media gave, and stampedLabels those that Roost did.
func (m *machine) ownLabels() []string     { return m.labelsWhere(false) }
func (m *machine) stampedLabels() []string { return m.labelsWhere(true) }

func (m *machine) labelsWhere(stamped bool) []string {
	kept := resource.Labels{}
	for key, value := range m.labels {
		if reserved(key) == stamped {
			kept[key] = value
		}
	}
	return pairs(kept)
}

func (g *group) has(m *machine) bool { return m.group == g }

func byUrgency(a, b *machine) int {
	return slices.Index(groups, a.group) - slices.Index(groups, b.group)
}

// directory finds machines by ID.
type directory map[string]*machine

func directoryOf(all []*machine) directory {
	index := make(directory, len(all))
	for _, m := range all {
		index[m.id] = m
	}
	return index
}

func (d directory) name(id string) string {
	if m := d[id]; m != nil {
		return m.name
	}
	return id
}

// A UUID in backticks is part of a command. Any other may have its machine's name after it.
var codeOrUUID = regexp.MustCompile("`[^`]*`|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}( \\([^()]*\\))?")

// named puts machines' names in place of their IDs.
func (d directory) named(text string) string {
	return codeOrUUID.ReplaceAllStringFunc(text, func(found string) string {
		id, rest, _ := strings.Cut(found, " ")
		return strings.TrimSpace(d.name(id) + " " + choose(rest == "("+d.name(id)+")", "", rest))
	})
}
