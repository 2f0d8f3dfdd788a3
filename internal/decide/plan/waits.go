package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// wait gives the reason why a member does not move. The first one given stands. It returns the
// wait, for an action to be added to its remedy at once.
func (p *planner) wait(m *member, code fleet.WaitCode, message, remedy string) *fleet.Wait {
	return p.waitWith(m, fleet.Wait{Code: code, Message: message, Remedy: remedy})
}

// waitWith is wait for a reason that was put together elsewhere.
func (p *planner) waitWith(m *member, wait fleet.Wait) *fleet.Wait {
	if m.waits {
		return &wait
	}
	m.waits, wait.Machine, wait.Set = true, m.ID, m.next.Set
	if m.op != nil {
		wait.Since = m.op.Started
	} else if m.next.Failure != nil {
		wait.Since = m.next.Failure.At
	}
	return p.addWait(wait)
}

func (p *planner) waitCluster(code fleet.WaitCode, message, remedy string) *fleet.Wait {
	return p.addWait(fleet.Wait{Code: code, Message: message, Remedy: remedy})
}

func (p *planner) addWait(wait fleet.Wait) *fleet.Wait {
	p.out.Waits = append(p.out.Waits, wait)
	return &p.out.Waits[len(p.out.Waits)-1]
}

// JudgeWaits does what takes the previous plan, which is empty for the first. Each wait that has no
// start of its own gets the time when it first appeared, and those that are young enough are excused.
func (p *Plan) JudgeWaits(in Input, previous Plan) {
	fleet.DateWaits(p.Waits, previous.Waits, in.Now)
	// Machines take a while to be ready after the last step, so a change lasts until all has settled.
	settling := previous.changing && !p.Status.Settled
	p.changing = settling || hasWorkLeft(in, p.Status)
	p.Again = fleet.ExcuseWaits(p.Waits, p.changing, in.Now, p.Again)
}

// hasWorkLeft reports whether Roost has yet to make a cluster as it is declared.
func hasWorkLeft(in Input, status Status) bool {
	requested := 0
	for _, count := range status.Requested {
		requested += count
	}
	if !in.Cluster.Bootstrapped || in.UpgradesKubernetes() || len(status.Members) != requested {
		return true
	}
	return slices.ContainsFunc(status.Members, func(m MemberStatus) bool {
		current := m.ConfigCurrent && m.ImageCurrent
		behind := m.Connected && !m.Locked && !current
		return behind || m.Action != "" || m.Leaving || !m.Joined
	})
}
