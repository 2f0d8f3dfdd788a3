package plan

import (
	"fmt"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/fleet"
)

// configureOperation describes the change from a member's config to the one it should have.
func (p *planner) configureOperation(m *member) (fleet.Operation, string) {
	change := p.Configs.Change(m.Seen.Reading, m.config, m.running())
	op := fleet.Operation{
		Action: fleet.ActionConfigure, Target: fleet.Target{Config: m.config.Hash}, Health: m.Health(),
		Reboots: change.RefusedLive, Risky: change.RisksLink,
	}
	if op.Reboots || op.Risky {
		op.Suspects = suspectsOf(m, op.Reboots)
	}
	paths := change.Paths
	if len(paths) > 4 {
		paths = append(paths[:4:4], fmt.Sprintf("%d more", len(paths)-4))
	} else if len(paths) == 0 {
		return op, "saving its config"
	}
	return op, "changing " + strings.Join(paths, ", ")
}

func (p *planner) startConfigure(m *member) {
	op, note := p.configureOperation(m)
	if !p.mayChange(m, op.Suspects) || !p.afterControlPlanes(m) || !p.hasTurn(m, op.Action) || (op.Reboots || op.Risky) && !p.mayInterrupt(m, false) {
		return
	}
	if p.movesKubernetesForward(m) && !p.checksPassFor(m) {
		return
	}
	p.open(m, op, note)
	p.sendConfig(m)
}

func (p *planner) continueConfigure(m *member) {
	op := m.op
	p.watch(m)
	switch {
	case m.failed() || op.Call == fleet.CallUncordon:
		p.finish(m, m.closingNote("config applied"))
	case !op.Landed.IsZero():
		p.awaitRecovery(m, "config applied")
	case p.leftUntouched(m):
		p.finish(m, "config change put off: it is offline")
	case op.Outcome == fleet.OutcomeRefused:
		p.fail(m, fleet.WaitRefused, "Talos refused its config: "+op.Error)
	case op.Outcome == fleet.OutcomeNeedsReboot && !op.Reboots:
		op = m.editOp()
		op.Reboots, op.Committed, op.TriedAt = true, false, time.Time{}
	case !op.TriedAt.IsZero() && (op.Call != fleet.CallTry || op.Outcome != fleet.OutcomeFailed):
		p.continueTry(m)
	case !m.configured() || !m.observed():
	case m.has(op.Target.Config) && (!op.Reboots || m.rebooted()):
		p.land(m)
	case m.rebooted() && op.Committed:
		m.editOp().Committed = false // it never arrived
	case m.wanted && m.config != nil && m.config.Hash == op.Target.Config && !p.paused(m):
		p.sendConfig(m)
	case !op.Committed || !m.mayHaveActed(fleet.CallApply) && !m.mayHaveActed(fleet.CallApplyReboot) || p.ignored(m):
		p.finish(m, "config change called off")
	}
}

// paused reports whether a lock came before the operation had done anything.
func (p *planner) paused(m *member) bool {
	return !m.op.Committed && (p.Intent.Locked || m.node.Locked)
}

// sendConfig never lets Talos choose the mode: a reboot must not come as a surprise.
func (p *planner) sendConfig(m *member) {
	op, call := m.op, fleet.CallApply
	switch {
	case op.Reboots:
		call = fleet.CallApplyReboot
	case op.Risky:
		call = fleet.CallTry
	}
	if op.Reboots && !p.drained(m) || call != fleet.CallApply && !p.mayGoOn(m, false) || !p.call(m, call) {
		return
	}
	op.Committed, m.pending.Config = true, m.config.Data
	if call != fleet.CallApply {
		m.verifySelf()
	}
	if call == fleet.CallTry {
		op.TriedAt = p.Now
	}
}

// continueTry confirms a tried config, or sees the machine take it back. Nothing else is sent
// meanwhile, since any other apply would cancel the revert.
func (p *planner) continueTry(m *member) {
	op := m.op
	// The machine's timer started some time between the journal entry and the end of the call.
	sent := op.TriedAt
	if op.Call == fleet.CallTry {
		sent = op.At
	}
	expired := !m.Seen.At.Before(sent.Add(p.Timing.Try + p.Timing.Patience))
	active := m.Seen.ConfigHash == op.Target.Config
	switch {
	case !m.configured() || !m.observed():
		if p.reached(sent.Add(3 * p.Timing.Try)) {
			p.waitForContact(m)
		}
		p.wait(m, fleet.WaitWorking, fmt.Sprintf("it is trying %s, and goes back to its old config at %s unless Roost reaches it",
			describePatches(op.Suspects), op.TriedAt.Add(p.Timing.Try).UTC().Format("15:04:05 MST")), "")
	case m.has(op.Target.Config) && (m.accepted(fleet.CallConfirm) || expired):
		p.land(m)
	case active:
		if p.reached(op.TriedAt.Add(p.Timing.Soak)) && p.call(m, fleet.CallConfirm) {
			m.pending.Config = m.Seen.Config
		}
	case m.rebooted() || op.TriedAt.Before(p.Started) && expired:
		p.finish(m, "the try was cut short, and says nothing about the config")
	case expired || !m.Seen.At.Before(op.TriedAt.Add(p.Timing.Try)) && !op.TriedAt.Before(p.Started):
		p.fail(m, fleet.WaitReverted, fmt.Sprintf("%s cut its link to Roost, so it went back to its old config", describePatches(op.Suspects)))
	}
}

// awaitRecovery keeps an operation open, and so the rollout waiting, until the machine is as
// healthy as before. A newer config goes straight to it: that is how a bad change is mended.
func (p *planner) awaitRecovery(m *member, note string) {
	op := m.op
	if p.recovered(m) {
		if m.current() {
			m.edit().Patches = m.patches
		}
		p.finish(m, note)
		return
	}
	if !m.configured() || m.config == nil || p.Intent.Locked || !p.reached(p.cluster.QuietUntil) || !p.reached(op.Landed.Add(p.Timing.Patience)) {
		return
	}
	if !m.current() {
		next, note := p.configureOperation(m)
		next.Health = op.Health
		p.open(m, next, note)
	} else if !m.upToDate() && op.Action == fleet.ActionUpgrade {
		if next, note, ok := p.upgradeOperation(m); ok {
			next.Health = op.Health
			p.open(m, next, note)
		}
	}
}
