package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// doing says what each call is for, in words that follow "it is".
var doing = map[fleet.Call]string{
	fleet.CallInstall:          "being installed",
	fleet.CallBootstrap:        "starting etcd",
	fleet.CallApply:            "taking a new config",
	fleet.CallApplyReboot:      "rebooting into a new config",
	fleet.CallTry:              "trying a new config",
	fleet.CallConfirm:          "confirming a new config",
	fleet.CallStage:            "saving a new config for its next boot",
	fleet.CallRestoreVariables: "going back to its old proxy",
	fleet.CallUpgrade:          "being upgraded",
	fleet.CallReboot:           "rebooting",
	fleet.CallDrain:            "being drained",
	fleet.CallUncordon:         "being uncordoned",
	fleet.CallForfeit:          "handing over etcd's leadership",
	fleet.CallLeaveEtcd:        "leaving etcd",
	fleet.CallRemoveMember:     "changing etcd's members",
	fleet.CallSaveEtcd:         "saving its copy of etcd",
	fleet.CallDetach:           "leaving Roost",
	fleet.CallReset:            "being reset",
	fleet.CallDeleteNode:       "being removed from Kubernetes",
}

// open starts an operation. It is stored with the step, before any call.
func (p *planner) open(m *member, op fleet.Operation, note string) {
	op.Started, op.Boot, op.Note = p.Now, m.Identity.Peer.Boot, note
	op.Proven = slices.DeleteFunc(slices.Clone(op.Suspects), func(suspect fleet.PatchRef) bool { return !p.proven(m, suspect) })
	if m.op != nil {
		op.Drained = m.op.Drained && m.op.Landed.IsZero()
	}
	m.op, m.changed = &op, true
	m.record(op.Action.Event(fleet.Started), note)
	p.rollout.add(m)
}

// call journals a call, unless the same one was made too recently. It reports whether it did.
func (p *planner) call(m *member, call fleet.Call) bool {
	if m.op.Call == call && m.op.Boot == m.Identity.Peer.Boot && !p.retryDue(m) {
		return false
	}
	op := m.editOp()
	if op.Call != call {
		op.Attempts, op.Error = 0, ""
	}
	op.Call, op.Outcome, op.At, op.Boot = call, fleet.OutcomeUnknown, p.Now, m.Identity.Peer.Boot
	op.Attempts++
	m.pending.Call = call
	return true
}

func (p *planner) retryDue(m *member) bool {
	op := m.op
	pause := p.Timing.Poll << min(op.Attempts, 6)
	if op.Outcome == fleet.OutcomeAccepted || (op.Outcome == fleet.OutcomeUnknown && restartsMachine(op.Call)) {
		pause = max(pause, p.Timing.Patience)
	}
	return p.reached(op.At.Add(pause))
}

func restartsMachine(call fleet.Call) bool {
	return call == fleet.CallApplyReboot || call == fleet.CallUpgrade || call == fleet.CallReboot || call == fleet.CallReset
}

// observed reports whether the machine has been read since its latest call.
func (m *member) observed() bool { return m.Seen.Reachable && m.Seen.At.After(m.op.At) }

// rebooted reports whether the machine has been read on a later boot than that of its latest call.
func (m *member) rebooted() bool { return m.Seen.Reachable && m.Seen.Boot != m.op.Boot }

func (m *member) accepted(call fleet.Call) bool {
	return m.op.Call == call && m.op.Outcome == fleet.OutcomeAccepted
}

// mayHaveActed reports whether the latest call was this one and could have had its effect.
func (m *member) mayHaveActed(call fleet.Call) bool {
	return m.op.Call == call && (m.op.Outcome == fleet.OutcomeAccepted || m.op.Outcome == fleet.OutcomeUnknown)
}

// ignored reports whether a call has had its time and shows no effect on the same boot.
func (p *planner) ignored(m *member) bool {
	deadline := m.op.At.Add(p.Timing.Patience)
	return p.reached(deadline) && m.Seen.Reachable && !m.Seen.At.Before(deadline)
}

// watch asks for a new reading of a machine, less and less often as the wait grows.
func (p *planner) watch(m *member) {
	if m.watched || !m.Seen.Reachable {
		return
	}
	m.watched = true
	since, due := cmp.Or(m.next.Changed, m.next.Since), false
	if m.op != nil {
		since, due = m.op.Started, !m.observed()
	}
	if due || p.reached(m.Seen.At.Add(p.pause(since))) {
		p.out.Observe = append(p.out.Observe, m.ID)
	}
}

// land marks the change itself as seen.
func (p *planner) land(m *member) {
	if m.op.Landed.IsZero() {
		m.editOp().Landed = p.Now
	}
}

// recovered reports whether a machine has its health back, and has kept it for long enough.
func (p *planner) recovered(m *member) bool {
	settled := m.op.Landed.Add(p.Timing.Settle)
	switch {
	case !p.reached(settled) || !m.configured() || m.Seen.At.Before(settled):
		return false
	case m.op.Health == fleet.HealthDown:
		return true
	case !p.asHealthyAsBefore(m):
		m.breakSoak()
		return false
	default:
		return p.soaked(m)
	}
}

// asHealthyAsBefore otherwise says what is wrong. It asks the kubelet itself, since Talos counts
// one that it has not checked yet as healthy, and its Node stays Ready for a while after it dies.
func (p *planner) asHealthyAsBefore(m *member) bool {
	kubelet, lagging := m.Seen.Kubelet, p.lagging(m)
	etcdDown := m.next.ControlPlane && !m.etcdHealthy()
	switch {
	case !kubelet.Healthy && !etcdDown:
		message := "its kubelet is not healthy: " + cmp.Or(p.Intent.SecretHider().Replace(kubelet.Message), "it has not started")
		p.wait(m, fleet.WaitNotReady, message, p.mendOrRevert(m))
	case m.Health() < m.op.Health:
		p.waitForHealth(m)
	case lagging != "":
		p.wait(m, fleet.WaitNotReady, lagging, p.inspect(m, "get staticpodstatus"))
	default:
		return true
	}
	return false
}

func (p *planner) mendOrRevert(m *member) string {
	return fmt.Sprintf("%s; if %s broke it, revert the change", p.inspect(m, "service"), describePatches(m.op.Suspects))
}

// finish ends an operation that has done its work.
func (p *planner) finish(m *member, note string) { p.end(m, fleet.Finished, note) }

// end ends an operation, after undoing its cordon. With the Kubernetes API down that stays owed:
// the open operation would hold up the bootstrap, the change or the deletion that ends the outage.
func (p *planner) end(m *member, how fleet.Milestone, note string) {
	owed := m.next.Cordoned && !m.accepted(fleet.CallUncordon)
	if failed := m.op.Call == fleet.CallUncordon && m.op.Error != ""; owed && (!failed || p.kubernetesUp()) {
		p.call(m, fleet.CallUncordon)
		return
	}
	next := m.edit()
	next.Cordoned, next.Changed = owed, p.Now
	m.record(m.op.Action.Event(how), note)
	m.op = nil
}

// uncordon lifts a cordon that outlasted its operation.
func (p *planner) uncordon(m *member) {
	if m.next.Cordoned && m.op == nil && m.wanted && m.configured() && p.kubernetesUp() {
		p.open(m, fleet.Operation{Action: fleet.ActionConfigure}, "")
		p.finish(m, "")
	}
}

// finishLate is for an operation whose end had to wait for its uncordon.
func (p *planner) finishLate(m *member, success string) {
	switch {
	case m.failed() || m.op.Note == "":
		p.finish(m, "")
	case m.op.Landed.IsZero():
		p.end(m, fleet.CalledOff, "called off")
	default:
		p.finish(m, success)
	}
}

// fail records a failure. The operation ends with the next plan.
func (p *planner) fail(m *member, code fleet.WaitCode, message string) {
	m.edit().Failure = &fleet.Failure{Action: m.op.Action, Target: m.op.Target, Code: code, Message: message, At: p.Now}
	if m.op.Action == fleet.ActionUpgrade {
		m.next.Failure.Target = m.imageTarget() // the operation's may be a step on the way
	}
	m.record(m.op.Action.Event(fleet.Failed), "stopped: "+message)
	p.rollout.stoppedBy, p.rollout.stoppedIn = m, m.op.Action
}

// failed reports whether the open operation has had a failure.
func (m *member) failed() bool {
	return m.next.Failure != nil && !m.next.Failure.At.Before(m.op.Started)
}

// explainOperation says what an open operation is doing, where nothing more specific was said.
func (p *planner) explainOperation(m *member) {
	op := m.op
	switch {
	case !m.Seen.Reachable && !p.abandoned(m) && p.overdue(m):
		p.waitForContact(m)
	case op.Error != "" && op.Call == fleet.CallDrain:
		p.waitForDrain(m)
	case op.Error != "" && op.Attempts > 1: // one failure is routine: a reply lost to a reboot, or a clock not yet set
		p.wait(m, fleet.WaitCallFailed, fmt.Sprintf("the call to %s has failed %d times: %s", op.Call, op.Attempts, op.Error),
			fmt.Sprintf("Roost keeps trying; `roost machine-logs %s` may say more", m.ID))
	case !m.Seen.Reachable && op.Call != "" && op.Landed.IsZero():
		p.wait(m, fleet.WaitWorking, fmt.Sprintf("it is %s, and has not come back yet", doing[op.Call]), "")
	case !op.Landed.IsZero() && op.Call != fleet.CallUncordon && op.Action != fleet.ActionRemove:
		p.wait(m, fleet.WaitWorking, "it has the change, and is being watched for faults", "")
	default:
		p.wait(m, fleet.WaitWorking, "it is "+cmp.Or(doing[op.Call], "about to "+string(op.Action)), "")
	}
}

// leftUntouched reports whether a machine went offline before its operation did anything to it.
// It then holds up no other.
func (p *planner) leftUntouched(m *member) bool {
	untouched := !m.op.Committed || m.op.Outcome == fleet.OutcomeFailed && m.op.Attempts == 1 && m.op.Call != fleet.CallConfirm && m.op.Call != fleet.CallReboot
	return !m.Seen.Connected && untouched && m.op.Landed.IsZero() && p.reached(m.Seen.Since.Add(p.Timing.Patience))
}

// overdue reports whether a machine has been away for longer than its latest call explains.
// Servers can take ten minutes to get through their firmware.
func (p *planner) overdue(m *member) bool {
	op := m.op
	if !op.Landed.IsZero() && op.Action != fleet.ActionRemove || op.Outcome == fleet.OutcomeFailed ||
		!restartsMachine(op.Call) && op.Call != fleet.CallInstall && op.Call != fleet.CallTry {
		return !m.Busy
	}
	return p.reached(op.At.Add(60 * p.Timing.Patience))
}

// lastFailure returns what Talos reported going wrong since a time, ready to end a sentence.
func (p *planner) lastFailure(m *member, since time.Time) string {
	if m.Seen.Failure == "" || m.Seen.FailureAt.Before(since) {
		return ""
	}
	return ": " + p.Intent.SecretHider().Replace(m.Seen.Failure)
}

func (p *planner) inspect(m *member, command string) string {
	return fmt.Sprintf("see `roost machine-logs %s` and `talosctl -n %s %s`", m.ID, m.ID, command)
}
