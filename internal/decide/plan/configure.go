package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// owesReboot reports whether a member has saved a change that it will feel only at its next boot.
func (m *member) owesReboot() bool {
	return m.next.RebootOwedOn != "" && m.next.RebootOwedOn == m.Seen.Boot
}

// awaitsBoot reports whether a member's next boot will bring a change.
func (m *member) awaitsBoot() bool {
	inTry := m.op != nil && trying(m.op)
	staged := m.Seen.SavedHash != "" && m.Seen.SavedHash != m.Seen.ConfigHash && !inTry
	return staged || m.owesReboot()
}

// halfChanged reports whether a member has saved a config that it has yet to prove or to boot with.
func (m *member) halfChanged() bool { return m.awaitsBoot() || m.unproven() }

// configureOperation describes the change from a member's config to the one it should have.
func (p *planner) configureOperation(m *member) (fleet.Operation, string) {
	change := p.Configs.Change(m.Seen.Reading, m.config, m.running())
	op := fleet.Operation{
		Action: fleet.ActionConfigure, Target: fleet.Target{Config: m.config.Hash}, Health: m.Health(), Suspects: suspectsOf(m),
		Reboots: change.NeedsReboot || m.owesReboot(), Risky: change.RisksLink || m.unproven(), ProveAfterBoot: len(change.Unprovable) > 0,
	}
	renewsKubelet := p.cluster.Rotation != nil && p.cluster.Rotation.Stage == fleet.RotationRenew
	if renewsKubelet || p.changesKubernetes(m) {
		op.Suspects = append(op.Suspects, ownChange)
	}
	switch {
	case len(change.AtInstall) > 0:
		return op, fmt.Sprintf("changing %s; %s takes effect only when it is next installed or formatted", someOf(change.Paths), someOf(change.AtInstall))
	case len(change.Paths) > 0:
		return op, "changing " + someOf(change.Paths)
	case op.Reboots:
		return op, "rebooting into its config"
	case op.Risky:
		return op, "proving that it can dial home with its config"
	default:
		return op, "saving its config"
	}
}

func someOf(paths []string) string {
	const most = 4
	if len(paths) > most {
		return fmt.Sprintf("%s, %d more", strings.Join(paths[:most], ", "), len(paths)-most)
	}
	return strings.Join(paths, ", ")
}

// changesKubernetes reports whether a member's next config is a step of a Kubernetes upgrade.
func (p *planner) changesKubernetes(m *member) bool {
	if p.cluster.SettledKubernetes == p.Intent.Kubernetes {
		return false
	}
	running, err := p.Configs.Components(m.Seen.Config)
	return err == nil && running != m.config.Runs
}

func (p *planner) startConfigure(m *member) {
	op, note := p.configureOperation(m)
	if !p.mayConfigure(m, &op) {
		return
	}
	if m.onlyProves() {
		op.Health = fleet.HealthDown // it ends an install, which waits for no health and no soak
	}
	p.openConfigure(m, op, note)
	p.sendConfig(m)
}

// mayConfigure otherwise says what a config change waits for.
func (p *planner) mayConfigure(m *member, op *fleet.Operation) bool {
	switch interrupts := op.Reboots || op.Risky; {
	case m.onlyProves():
		return p.mayChange(m, op.Suspects) // it disturbs nothing, so it needs no turn
	case p.mayCureEtcd(m):
		return p.mayChange(m, nil) && p.hasTurnToCure(m)
	case !p.mayChange(m, op.Suspects) || !p.afterControlPlanes(m) || !p.hasTurn(m, op.Action):
		return false
	case interrupts && !p.mayInterrupt(m, false):
		return false
	default:
		return !p.changesKubernetes(m) || p.checksPassFor(m)
	}
}

func (p *planner) openConfigure(m *member, op fleet.Operation, note string) {
	if op.Trial.Impossible = op.Risky && !m.canTry(&op); op.Trial.Impossible {
		note += fmt.Sprintf("; its way home depends on this, and Talos %s cannot try it before the reboot", m.running())
	}
	p.open(m, op, note)
}

func (p *planner) continueConfigure(m *member) {
	op := m.op
	p.watch(m)
	switch {
	case m.failed() || op.Call == fleet.CallUncordon:
		p.finishLate(m, "config applied")
	case !op.Landed.IsZero():
		p.awaitRecovery(m, "config applied")
	case p.leftUntouched(m):
		p.end(m, fleet.PutOff, "config change put off: it is offline")
	case trying(op):
		p.continueTry(m)
	case op.Outcome == fleet.OutcomeRefused:
		p.fail(m, fleet.WaitRefused, "Talos refused its config: "+op.Error)
	case op.Outcome == fleet.OutcomeNeedsReboot && (!op.Reboots || awaitsTrial(op)):
		op = m.editOp()
		op.Reboots, op.Committed, op.TriedAt, op.Trial = true, false, time.Time{}, fleet.Trial{Impossible: op.Risky}
	case !m.configured() || !m.observed():
	case m.has(op.Target.Config) && !m.unproven() && (!op.Reboots || m.rebooted()):
		p.land(m)
		if op.ProveAfterBoot {
			// The boot's own Provision may have come before Talos had read the whole config.
			m.next.UnprovenOn = m.Seen.Boot
		}
	case m.rebooted() && op.Committed:
		m.editOp().Committed = false // it never arrived
	case m.stillWanted() && !p.paused(m):
		p.sendConfig(m)
	case !op.Committed || !m.mayHaveChangedConfig() || p.ignored(m):
		p.end(m, fleet.CalledOff, "config change called off")
	}
}

func (m *member) mayHaveChangedConfig() bool {
	return m.mayHaveActed(fleet.CallApply) || m.mayHaveActed(fleet.CallApplyReboot) || m.mayHaveActed(fleet.CallStage) || m.mayHaveActed(fleet.CallReboot)
}

// paused reports whether a lock came before the operation had done anything.
func (p *planner) paused(m *member) bool {
	return !m.op.Committed && (p.Intent.Locked || m.node.Locked)
}

// sendConfig never lets Talos choose the mode: a reboot must not come as a surprise. A risky
// change is tried first, even if a reboot must follow.
func (p *planner) sendConfig(m *member) {
	op := m.op
	if awaitsTrial(op) {
		p.sendTry(m)
		return
	}
	call := fleet.CallApply
	if op.Reboots {
		if m.Health() > op.Health {
			m.editOp().Health = m.Health() // it was only starting when its try began
		}
		if call = m.rebootingCall(); !p.drained(m) || !p.mayCureEtcd(m) && !p.mayGoOn(m, false) {
			return
		}
	}
	if !p.call(m, call) {
		return
	}
	if op.Committed = true; op.Reboots {
		m.verifySelf()
	}
	if call != fleet.CallReboot {
		m.pending.Config, m.pending.Goal = m.config.Data, m.config.Data
	}
}

// rebootingCall returns the next call that takes a member through a reboot into its config. From
// Talos 1.14 no apply reboots, so the config is staged and the reboot is a call of its own.
func (m *member) rebootingCall() fleet.Call {
	switch {
	case !m.running().AtLeast(1, 14):
		return fleet.CallApplyReboot
	case m.Seen.SavedHash != m.config.Hash:
		return fleet.CallStage
	default:
		return fleet.CallReboot
	}
}

// awaitRecovery keeps an operation open, and so the rollout waiting, until the machine is as
// healthy as before. A newer config goes straight to it: that is how a bad change is mended.
func (p *planner) awaitRecovery(m *member, note string) {
	op := m.op
	proofDue := op.Action == fleet.ActionConfigure && m.unproven() && m.config != nil && !p.Intent.Locked
	if !proofDue && p.recovered(m) {
		if m.current() {
			m.edit().Patches = m.patches
		}
		p.finish(m, note)
		return
	}
	if !m.configured() || m.config == nil || p.Intent.Locked || !p.reached(p.cluster.QuietUntil) || !proofDue && !p.reached(op.Landed.Add(p.Timing.Patience)) {
		return
	}
	if !m.current() {
		next, note := p.configureOperation(m)
		next.Health, next.Image = op.Health, op.Image // taking back an upgrade starts with a config, and goes on below
		// A control plane waits for no worker, which may need it to recover.
		fresh := slices.DeleteFunc(slices.Clone(next.Suspects), func(suspect fleet.PatchRef) bool { return slices.Contains(op.Suspects, suspect) })
		if m.next.ControlPlane || p.afterCanary(m, fresh) {
			p.openConfigure(m, next, note)
		}
	} else if brokenByUpgrade := op.Image != "" && m.Health() < op.Health; brokenByUpgrade && !m.upToDate() {
		if next, note, ok := p.upgradeOperation(m); ok {
			next.Health = op.Health
			p.open(m, next, note)
		}
	}
}
