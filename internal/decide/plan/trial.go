package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
)

// unproven reports whether a member has saved a config that it has never dialled home with.
func (m *member) unproven() bool { return m.next.UnprovenOn != "" && m.next.UnprovenOn == m.Seen.Boot }

// learnUnproven notes a canary that takes its first config with no reboot, and so on its old link.
func (m *member) learnUnproven() {
	op := m.op
	if op != nil && op.Action == fleet.ActionInstall && op.Risky && op.Canary() && op.Committed && !op.Reboots {
		m.edit().UnprovenOn = op.Boot
	}
}

// awaitsTrial reports whether an operation's config has yet to be tried and confirmed.
func awaitsTrial(op *fleet.Operation) bool {
	return op.Risky && !op.Trial.Passed && !op.Trial.Impossible
}

// livePart returns as much of a member's config as its Talos takes without a reboot.
func (m *member) livePart(op *fleet.Operation) ([]byte, error) {
	if !op.Reboots {
		return m.config.Data, nil
	}
	return config.LivePart(m.Seen.Config, m.config.Data, m.running())
}

// liveVariables names the proxy variables that a member's change touches, if its Talos can set them at once.
func (m *member) liveVariables() ([]string, error) {
	if !m.running().AtLeast(1, 13) {
		return nil, nil
	}
	return config.ChangedProxyVariables(m.Seen.Config, m.config.Data)
}

// canTry reports whether Talos would take any of a risky change on the running machine.
func (m *member) canTry(op *fleet.Operation) bool {
	if !op.Reboots || m.unproven() {
		return true
	}
	live, err := m.livePart(op)
	variables, _ := m.liveVariables() // it fails only where livePart does
	return err == nil && (len(variables) > 0 || config.Compare(m.Seen.Config, live, m.running()).RisksLink)
}

func (m *member) bootingWith(data []byte) config.NextBoot {
	return config.NextBoot{Config: data, KernelArgs: slices.Concat(m.Identity.Origin.KernelArgs, m.node.KernelArgs)}
}

// triedConfig is the live part of a member's config, changed so that Talos dials home with a proof.
func (m *member) triedConfig(trial *fleet.Trial) ([]byte, error) {
	data, err := m.livePart(m.op)
	if err == nil {
		trial.Variables, err = m.liveVariables()
	}
	if err == nil && len(trial.Variables) > 0 {
		data, err = config.WithVariables(data, trial.Variables, m.bootingWith(m.config.Data))
	}
	home := joinargs.APIURL(m.request.Origin.KernelArgs)
	return config.SwapAPIURL(data, home, joinargs.WithProof(home, trial.Proof)), err
}

// tryLength allows for Talos's pause after a failed Provision, which grows with each failure in one
// boot, to 90 s at most. A boot that has had to provision again may have had many.
func (p *planner) tryLength(m *member) time.Duration {
	if boot := m.Identity.Peer.Boot; m.next.TriedOn == boot || m.Identity.Redial.Boot == boot {
		return 2 * p.Timing.Try
	}
	return p.Timing.Try
}

func (p *planner) sendTry(m *member) {
	if !m.onlyProves() && !p.mayCureEtcd(m) && !p.mayGoOn(m, false) {
		return
	}
	trial := fleet.Trial{Proof: fleet.HashConfig([]byte(m.ID + p.Now.String()))[:16], Lasts: p.tryLength(m), Before: m.Seen.ConfigHash}
	tried, err := m.triedConfig(&trial)
	if err != nil {
		p.fail(m, fleet.WaitRefused, "its config cannot be tried: "+err.Error())
		return
	}
	if !p.call(m, fleet.CallTry) {
		return
	}
	m.verifySelf()
	trial.Tried = fleet.HashConfig(tried)
	m.op.Trial, m.op.TriedAt, m.op.Committed = trial, p.Now, true
	m.next.TriedOn, m.pending.Config, m.pending.Goal = m.op.Boot, tried, m.config.Data
}

// onlyProves reports whether a member has its config, and needs nothing but to dial home with it.
func (m *member) onlyProves() bool { return m.unproven() && !m.owesReboot() && m.has(m.config.Hash) }

// trying reports whether a config may be active in try mode.
func trying(op *fleet.Operation) bool {
	tookNothing := op.Outcome == fleet.OutcomeFailed || op.Outcome == fleet.OutcomeRefused || op.Outcome == fleet.OutcomeNeedsReboot
	return !op.TriedAt.IsZero() && (op.Call != fleet.CallTry || !tookNothing)
}

// dialledHome reports whether the machine has made a new Provision under the tried config.
func (m *member) dialledHome() bool {
	redial := m.Identity.Redial
	return redial.Answered && redial.Proof != "" && redial.Proof == m.op.Trial.Proof
}

// continueTry confirms a tried config, or sees the machine take it back. Nothing else is sent
// meanwhile, since any other apply would cancel the revert.
func (p *planner) continueTry(m *member) {
	op, trial := m.op, m.op.Trial
	if op.Call == fleet.CallConfirm && op.Outcome == fleet.OutcomeRefused {
		m.editOp().Trial.Objection = op.Error
	}
	// The machine's timer started some time between the journal entry and the end of the call.
	sent, lasts := op.TriedAt, max(trial.Lasts, p.Timing.Try)
	if op.Call == fleet.CallTry {
		sent = op.At
	}
	// A revert leaves the same config as a confirmation does where the try changed nothing but the URL.
	confirmed := trial.Kept != "" && m.has(trial.Kept) && (trial.Kept != trial.Before || m.mayHaveActed(fleet.CallConfirm))
	timerRanOut := !m.Seen.At.Before(op.TriedAt.Add(lasts)) && !op.TriedAt.Before(p.Started)
	surelyOver := !m.Seen.At.Before(sent.Add(lasts + p.Timing.Patience))
	switch {
	case !m.configured() || !m.observed():
		if p.reached(sent.Add(3 * lasts)) {
			p.waitForContact(m)
		}
	case confirmed:
		p.passTrial(m)
		return
	case m.Seen.ConfigHash == trial.Tried:
		p.confirmIfProven(m)
	case m.rebooted():
		p.end(m, fleet.PutOff, "the try was cut short, and says nothing about the config")
		return
	case (timerRanOut || surelyOver || op.Call == fleet.CallRestoreVariables) && p.variablesRestored(m):
		p.endFailedTrial(m)
		return
	}
	p.wait(m, fleet.WaitWorking, fmt.Sprintf("it is trying %s, and goes back to its old config at %s unless it dials home with it",
		describePatches(m.blamed()), op.TriedAt.Add(lasts).UTC().Format("15:04:05 MST")), "")
}

// stillWanted reports whether a member's config is the one that its operation set out with.
func (m *member) stillWanted() bool {
	return m.wanted && m.config != nil && m.config.Hash == m.op.Target.Config
}

// confirmIfProven leaves a config that is no longer wanted to revert.
func (p *planner) confirmIfProven(m *member) {
	if !m.dialledHome() || m.op.Trial.Objection != "" || !m.stillWanted() {
		return
	}
	if kept, err := m.livePart(m.op); err == nil && p.call(m, fleet.CallConfirm) {
		m.op.Trial.Kept, m.pending.Config = fleet.HashConfig(kept), kept
	}
}

func (p *planner) passTrial(m *member) {
	op := m.editOp()
	op.Trial, op.TriedAt, m.next.UnprovenOn = fleet.Trial{Passed: true}, time.Time{}, ""
	if !op.Reboots {
		p.land(m)
		return
	}
	// The reboot may yet be put off, and the configs alone would not show that it is owed.
	op.Committed, m.next.RebootOwedOn = false, op.Boot
}

// variablesRestored takes back the proxy variables that a reverted try has left set. It does so by
// a second, short try, so that nothing is saved.
func (p *planner) variablesRestored(m *member) bool {
	trial := m.op.Trial
	switch {
	case len(trial.Variables) == 0:
		return true
	case m.accepted(fleet.CallRestoreVariables):
		return p.ignored(m) // by then that try has ended too
	case m.Seen.ConfigHash != trial.Before:
		return m.op.Call != fleet.CallRestoreVariables // someone else has changed its config
	}
	restoring, err := config.WithVariables(m.Seen.Config, trial.Variables, m.bootingWith(m.Seen.Config))
	if err == nil && p.call(m, fleet.CallRestoreVariables) {
		m.pending.Config = restoring
	}
	return err != nil
}

func (p *planner) endFailedTrial(m *member) {
	op := m.op
	suspects, outcome := describePatches(m.blamed()), "so it went back to its old config"
	if op.Trial.Before == op.Target.Config {
		outcome = "and it has that config saved, so correct it before the machine reboots"
	}
	switch {
	case !m.stillWanted():
		p.end(m, fleet.CalledOff, "config change called off")
	case op.Trial.Objection != "":
		p.fail(m, fleet.WaitReverted, fmt.Sprintf("%s was not kept: %s", suspects, op.Trial.Objection))
	case op.TriedAt.Before(p.Started):
		p.end(m, fleet.PutOff, "the try was cut short, and says nothing about the config") // Roost was not there to be dialled
	default:
		p.fail(m, fleet.WaitReverted, fmt.Sprintf("%s cut its link to Roost, or it could not dial Roost again with it, %s", suspects, outcome))
	}
}
