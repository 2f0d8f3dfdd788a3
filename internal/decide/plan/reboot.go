package plan

import "github.com/roostmetal/roost/internal/model/fleet"

// startReboot settles or starts an idle member's reboot request. It comes after every other kind
// of change, which may bring the reboot with it.
func (p *planner) startReboot(m *member) {
	switch request := m.next.Reboot; {
	case request.State != fleet.RebootOwed || m.op != nil || m.released:
	case p.settleReboot(m):
	case !m.wanted || !m.next.Joined || !m.configured():
		// explain says why.
	case m.unproven():
		// It might not come home. The wait for its config says so.
	case !p.mayStart(m):
	case m.node.Locked:
		p.wait(m, fleet.WaitLocked, "it has a reboot pending, and is locked", "").Offer(fleet.RemedyUnlockMachine.On(m.ID))
	case !p.hasTurn(m, fleet.ActionReboot) || !p.mayInterrupt(m, false):
	case m.Health() > fleet.HealthDown && !p.checksPassFor(m): // a broken machine may be why they fail
	default:
		p.open(m, fleet.Operation{Action: fleet.ActionReboot, Reboots: true, Health: m.Health()}, "rebooting, as requested")
		p.sendReboot(m)
	}
}

// settleReboot ends a request that a new boot has met, or that has expired, and reports whether
// it did.
func (p *planner) settleReboot(m *member) bool {
	request := m.next.Reboot
	switch {
	case m.Identity.Peer.Boot != request.Boot && m.configured():
		request.State, request.Served, request.Finished = fleet.RebootDone, request.Requested, p.Now
	case p.reached(request.Expires):
		request.State = fleet.RebootExpired
		m.record(fleet.EventRebootExpired, "its reboot request expired")
	default:
		return false
	}
	m.edit().Reboot = request
	return true
}

func (p *planner) continueReboot(m *member) {
	op, request := m.op, m.next.Reboot
	p.watch(m)
	switch {
	case op.Call == fleet.CallUncordon:
		p.finishLate(m, "rebooted")
	case !op.Landed.IsZero():
		p.awaitRecovery(m, "rebooted")
	case p.leftUntouched(m):
		p.end(m, fleet.PutOff, "reboot put off: it is offline")
	case !m.configured() || !m.observed():
	case m.rebooted() || m.Seen.Boot != request.Boot:
		p.land(m)
	case request.State == fleet.RebootOwed && m.wanted && !p.paused(m) && !p.reached(request.Expires):
		p.sendReboot(m)
	case !m.mayHaveActed(fleet.CallReboot) || p.ignored(m):
		p.end(m, fleet.CalledOff, "reboot called off")
	}
}

// sendReboot is only ever reached on the boot that the request names, so a call that is repeated
// after a crash or a lost reply cannot reboot the machine twice.
func (p *planner) sendReboot(m *member) {
	if p.drained(m) && p.mayGoOn(m, false) && p.call(m, fleet.CallReboot) {
		m.verifySelf()
		m.op.Committed = true
	}
}
