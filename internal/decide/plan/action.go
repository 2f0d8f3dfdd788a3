package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// action is a row of the action table: all that the planner and the forecast know about one kind of
// operation. Each row is in the file of its action, such as upgrade.go.
type action struct {
	name fleet.Action

	// occasion is when idle members are looked at for it. due reports whether a member needs it, and
	// start then opens the operation, or says what it waits for.
	occasion occasion
	due      func(*planner, *member) bool
	start    func(*planner, *member)
	budget   budget

	// review compares an open operation with the machine as it was last read, at every plan. It is
	// where an operation finds that its change has arrived, has failed, or is no longer wanted.
	review func(*planner, *member) verdict
	// phases bring the change about, and afterwards are those that follow once it has arrived. When
	// the last of these is through, the operation ends, and done goes into the history.
	phases, afterwards []phase
	done               string

	// preview adds to the operation's step in a forecast what is special to the action. It may be nil.
	preview func(*ForecastStep, *member)
}

// occasion is a moment in a plan at which operations start. They are listed in their order.
type occasion int

const (
	// forEtcd comes first, as all else needs etcd. Only control planes are looked at.
	forEtcd occasion = iota + 1
	// forDrift makes members as they are declared. At most one such action is due on a member.
	forDrift
	// onRequest follows, since one of those changes may bring with it what was asked for.
	onRequest
	// inProcedure is for an action that a recovery or an ejection opens. It has no due and no start.
	inProcedure
)

// budget says which of a set's limits on disruption an operation counts against.
type budget int

const (
	noBudget budget = iota + 1
	updateBudget
	upgradeBudget
	deleteBudget
)

// verdict is what a review makes of an open operation.
type verdict int

const (
	// hold leaves it as the review has left it: waiting for the machine, failed or ended.
	hold verdict = iota
	// proceed takes it through its action's phases.
	proceed
	// arrived takes it through those that come afterwards.
	arrived
)

// phase is a stage of an action. run does the next thing that the stage needs, such as a call or a
// wait, and reports whether the operation may go on to the next. A phase whose call makes the change
// never says so: only a review takes a change for made.
type phase struct {
	name fleet.Phase
	run  func(*planner, *member) bool
}

// call is a row of the table of calls. Package execute has the code that makes each.
type call struct {
	name fleet.Call
	// doing says what the call is for, in words that follow "it is".
	doing string
	// timeout is how long it may take, besides the time to send its config.
	timeout time.Duration
	// restarts means that the call reboots the machine, and silences that it may take the machine
	// off the network in another way.
	restarts, silences bool
	// foresee does to a machine of a forecast what the call would do to the real one.
	foresee func(*world, *Machine, Step)
}

// promptly is the timeout of a call that asks for nothing slow.
const promptly = 30 * time.Second

// unseen is the effect of a call that changes nothing that Roost reads.
func unseen(*world, *Machine, Step) {}

var (
	actions []action
	calls   []call
)

func defineAction(row action)  { actions = append(actions, row) }
func defineCalls(rows ...call) { calls = append(calls, rows...) }

// Calls lists every call that a plan can ask for.
func Calls() (names []fleet.Call) {
	for _, row := range calls {
		names = append(names, row.name)
	}
	return names
}

// actionOf and callOf panic for a name without a row, which stops the plans of that one cluster
// and says why. Doing nothing would leave its operation open for ever, in silence.
func actionOf(name fleet.Action) *action {
	for i := range actions {
		if actions[i].name == name {
			return &actions[i]
		}
	}
	panic(fmt.Sprintf("the action %q has no row in the action table", name))
}

// callOf returns the zero row for an operation that has made no call yet.
func callOf(name fleet.Call) call {
	if name == "" {
		return call{}
	}
	at := slices.IndexFunc(calls, func(row call) bool { return row.name == name })
	if at < 0 {
		panic(fmt.Sprintf("the call %q has no row in the table of calls", name))
	}
	return calls[at]
}

// startDue starts the actions of an occasion on an idle member, if it needs one and may have it.
func (p *planner) startDue(m *member, now occasion) {
	for i := range actions {
		if row := &actions[i]; row.occasion == now && m.op == nil && !m.released && row.due(p, m) {
			row.start(p, m)
		}
	}
}

// advance takes an open operation as far as it can go now, which is at most one call further.
func (p *planner) advance(m *member) {
	if op := m.op; !m.wanted && p.yieldsToRemoval(m) {
		if p.startRemove(m); m.op != op || m.released {
			return
		}
	}
	if m.wanted && m.blank() && !m.doing(fleet.ActionRemove) {
		p.holdBlank(m)
		return
	}
	p.watch(m)
	if ending := m.op.Ending; m.op.Phase == fleet.PhaseEnd {
		p.end(m, ending.How, ending.Note)
		return
	}
	switch row := actionOf(m.op.Action); row.review(p, m) {
	case hold:
	case proceed:
		p.proceed(m)
	case arrived:
		if p.walk(m, row.afterwards) {
			p.finish(m, row.done)
		}
	}
}

// proceed takes an operation through the phases that bring its change about.
func (p *planner) proceed(m *member) { p.walk(m, actionOf(m.op.Action).phases) }

// walk runs phases in order until one holds the operation, and reports whether none did. It starts
// from the first each time, so that a call is only ever repeated behind the same checks.
func (p *planner) walk(m *member, phases []phase) bool {
	for _, phase := range phases {
		if m.op.HasPassed(phase.name) {
			continue
		}
		if m.editOp().Phase = phase.name; !phase.run(p, m) {
			return false
		}
	}
	return true
}

// pass ends a phase for good.
func (m *member) pass(phase fleet.Phase) {
	if !m.op.HasPassed(phase) {
		m.editOp().Passed = append(slices.Clip(m.op.Passed), phase)
	}
}

// skipTo ends for good every phase before this one.
func (m *member) skipTo(next fleet.Phase) {
	for _, phase := range actionOf(m.op.Action).phases {
		if phase.name == next {
			return
		}
		m.pass(phase.name)
	}
}
