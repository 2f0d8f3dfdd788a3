package plan

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// SnapshotTimeout allows for gigabytes on a slow line. A transfer that stalls ends much sooner.
const SnapshotTimeout = 2 * time.Hour

func init() {
	defineAction(action{
		name: fleet.ActionBootstrap, budget: noBudget,
		occasion: forEtcd, due: func(p *planner, m *member) bool { return m == p.nextToBootstrap() },
		start: (*planner).startBootstrap, review: (*planner).reviewBootstrap,
		phases: []phase{{"bootstrap", (*planner).sendBootstrap}},
	})
	defineCalls(call{name: fleet.CallBootstrap, doing: "starting etcd", timeout: promptly, foresee: (*world).bootstrap})
}

// nextToBootstrap returns the control plane that etcd can be started on now, or nil. Once one is
// recorded it is never another: a second would form a second cluster.
func (p *planner) nextToBootstrap() *member {
	if p.cluster.Bootstrapped || p.Intent.Deleting || p.oldEtcdRemains() || slices.ContainsFunc(p.controlPlanes, p.precedesBootstrap) {
		return nil
	}
	for _, m := range p.controlPlanes {
		chosen := p.cluster.BootstrapNode == m.ID || p.cluster.BootstrapNode == ""
		if chosen && m.idle() && m.changeable() && m.current() && m.upToDate() {
			return m
		}
	}
	return nil
}

// precedesBootstrap reports whether something must happen to a control plane before etcd starts.
func (p *planner) precedesBootstrap(m *member) bool {
	undecided := p.cluster.BootstrapNode == ""
	switch {
	case undecided && p.cluster.BootstrapTried && m.next.Touched && !m.Seen.Reachable:
		return true // a node that was removed may have started etcd unseen, and this one may have joined it
	case !m.wanted:
		return undecided && m.next.Touched // it could join just before its reset
	}
	// Until then control planes can be rebooted freely, so each is first made as it should be.
	changing := m.op != nil || !m.current() || !m.upToDate()
	return changing && m.next.Joined && m.configured() && !m.failureStands()
}

func (p *planner) startBootstrap(m *member) {
	if !p.admitOperation(m) {
		return
	}
	if p.cluster.BootstrapTried {
		p.verifyEtcd(m)
	}
	cluster, note := p.editCluster(), "starting etcd"
	cluster.BootstrapNode, cluster.BootstrapTried = m.ID, true
	if from := p.RestoreFrom(); from != nil {
		note += " from snapshot " + from.Name
	}
	p.open(m, fleet.Operation{Action: fleet.ActionBootstrap}, note)
	p.proceed(m)
}

func (p *planner) reviewBootstrap(m *member) verdict {
	switch {
	case p.cluster.Bootstrapped || p.Intent.Deleting:
		return arrived
	case !m.configured() || !m.observed():
	case m.wanted && !m.outdated():
		return proceed
	case m.op.Last.Outcome == fleet.OutcomeFailed || p.ignored(m):
		p.finish(m, "") // its removal or its new config had to wait while etcd might be starting
	}
	return hold
}

func (p *planner) sendBootstrap(m *member) bool {
	if p.sendCall(m, fleet.CallBootstrap) && p.RestoreFrom() != nil {
		m.pending.Timeout = SnapshotTimeout
	}
	return false
}
