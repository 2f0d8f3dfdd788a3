package plan

import (
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// TaskCheckCA tries a rotation's new CA on every member.
const TaskCheckCA TaskKind = "check-ca"

var rotationNotes = map[fleet.RotationStage]string{
	fleet.RotationAccept: "the new %s CA is being trusted",
	fleet.RotationSwitch: "the new %s CA is taking over",
	fleet.RotationRenew:  "the workers' kubelets are getting certificates from the new %s CA",
	fleet.RotationDrop:   "the old %s CA is being dropped",
}

// rotate moves to the next stage once every member has the present one. Each stage reaches the
// machines as an ordinary config change.
func (p *planner) rotate() {
	rotation := p.cluster.Rotation
	if rotation == nil || p.Intent.Deleting {
		return
	}
	stage := fmt.Sprintf(rotationNotes[rotation.Stage], rotation.CA)
	check := Task{Kind: TaskCheckCA, Revision: fmt.Sprint(rotation.Stage, rotation.Started.UnixNano())}
	switch {
	case p.Intent.Locked:
		p.waitCluster(fleet.WaitRotation, stage+", and the cluster is locked", "").Offer(fleet.RemedyUnlockCluster.On(p.Intent.Name))
	case !p.awaitEveryMember(fleet.WaitRotation, stage):
	case rotation.Trial(p.cluster.Secrets) != nil && !p.awaitTask(check, fleet.WaitRotation, "the check of the new CA", "see the logs of the machine that it names"):
	default:
		next, secrets := rotation.Next(p.cluster.Secrets)
		event, note := fleet.EventRotationFinished, fmt.Sprintf("the %s CA is rotated", rotation.CA)
		if next != nil {
			event, note = fleet.EventRotationAdvanced, fmt.Sprintf(rotationNotes[next.Stage], next.CA)
		}
		cluster := p.record(event, note)
		cluster.Rotation, cluster.Secrets = next, secrets
	}
}

// awaitEveryMember holds the cluster until every machine that has its keys is seen to run its
// config, and says who is not. One that is leaving counts until it has been reset.
func (p *planner) awaitEveryMember(code fleet.WaitCode, what string) bool {
	var behind *member
	for _, m := range p.members {
		if !m.next.Touched || p.runsItsConfig(m) {
			continue
		}
		if m.op == nil && m.current() {
			p.watch(m)
		}
		if behind == nil || m.holdsUpMoreThan(behind) {
			behind = m
		}
	}
	if behind == nil {
		return true
	}
	message := fmt.Sprintf("%s, and that waits for %s", what, behind.name())
	if !behind.Seen.Connected {
		message += ", which is offline"
	} else if behind.node.Locked && behind.op == nil {
		message += ", which is locked"
	}
	p.waitCluster(code, message, follow(behind)).Excused = true // that machine has a wait of its own
	return false
}

// holdsUpMoreThan prefers, for a message, a machine that is silent, and then one that is being changed.
func (m *member) holdsUpMoreThan(other *member) bool {
	busier := m.op != nil && other.op == nil
	worse := !m.Seen.Reachable || busier
	return worse && other.Seen.Reachable
}

// clusterFor returns the cluster as a member's config has it. Workers give up the old CA a stage
// before the control planes do.
func (p *planner) clusterFor(m *member) *fleet.Cluster {
	rotation := p.Cluster.Rotation
	if rotation == nil || rotation.Stage != fleet.RotationRenew || m.next.ControlPlane {
		return p.Cluster
	}
	ahead := *p.Cluster
	ahead.Secrets = ahead.Secrets.WithoutStandby(rotation.CA)
	return &ahead
}

// rekeying reports whether the control plane's certificates are changing.
func (p *planner) rekeying() bool { return p.cluster.Rotation != nil || p.cluster.Exit != nil }

// awaitControlPlanes holds a worker's config meanwhile: it asks them for its certificate.
// The change that drops the old Kubernetes CA goes the other way round.
func (p *planner) awaitControlPlanes(m *member) bool {
	if p.dropsKubernetesCA(m) {
		return !m.next.ControlPlane || p.awaitLateWorkers(m)
	}
	if !p.rekeying() || m.next.ControlPlane {
		return true
	}
	for _, other := range p.controlPlanes {
		if changing := other.op != nil || !other.current(); changing && other.wanted && other.next.Joined {
			p.wait(m, fleet.WaitTurn, "its config changes after that of control plane "+other.name(), follow(other))
			return false
		}
	}
	return true
}

// acceptedCAsPath is where a config has the Kubernetes CA that is trusted and does not issue.
const acceptedCAsPath = "cluster.acceptedCAs"

// changesInLastStage returns the paths that a member's next config changes, but only in the last
// stage of a rotation of the Kubernetes CA.
func (p *planner) changesInLastStage(m *member) []string {
	rotation := p.Cluster.Rotation
	lastStage := rotation != nil && rotation.CA == config.CAKubernetes && rotation.Stage == fleet.RotationDrop
	if !lastStage || !m.comparable() || m.current() {
		return nil
	}
	return p.Configs.Change(m.Seen.Reading, m.config, m.running()).Paths
}

// comparable reports whether both the config that a member has and the one it should have are known.
func (m *member) comparable() bool { return m.config != nil && m.Seen.Config != nil }

// dropsKubernetesCA reports whether a member still has the old CA in the last stage. A worker does
// only if that stage was entered by a Roost that had no stage in which workers renew.
func (p *planner) dropsKubernetesCA(m *member) bool {
	return slices.Contains(p.changesInLastStage(m), acceptedCAsPath)
}

// awaitLateWorkers keeps the old CA on a control plane while a worker's kubelet may depend on it.
func (p *planner) awaitLateWorkers(controlPlane *member) bool {
	for _, m := range p.members {
		if m.next.ControlPlane || !m.next.Touched {
			continue
		}
		if !m.comparable() || p.dropsKubernetesCA(m) {
			p.wait(controlPlane, fleet.WaitTurn, "it drops the old Kubernetes CA after worker "+m.name()+", whose kubelet may still need it", follow(m))
			return false
		}
	}
	return true
}

// lockedOut reports whether an API server already refuses a worker's kubelet, and its next config
// does nothing but cure that. Such a worker does not wait for its turn: it loses its pods within minutes.
func (p *planner) lockedOut(m *member) bool {
	onlyDrops := slices.Equal(p.changesInLastStage(m), []string{acceptedCAsPath})
	return !m.next.ControlPlane && onlyDrops && slices.ContainsFunc(p.controlPlanes, (*member).current)
}
