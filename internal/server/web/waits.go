package web

import (
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// patience is how long a wait that every change goes through may last before it needs attention.
const patience = 5 * time.Minute

var (
	// queueing waits end with another machine's, which is the one to look at.
	queueing = []fleet.WaitCode{fleet.WaitTurn, fleet.WaitCanary, fleet.WaitWorking, fleet.WaitSoak, fleet.WaitQuiet, fleet.WaitRolloutStops}
	// passing waits are part of every change, and a fault at any other time.
	passing = []fleet.WaitCode{
		fleet.WaitBootstrap, fleet.WaitEtcd, fleet.WaitKubernetes, fleet.WaitNotReady, fleet.WaitUnreachable, fleet.WaitQuorum, fleet.WaitGrowFirst,
		fleet.WaitHealthCheck, fleet.WaitPrecheck, fleet.WaitManifests, fleet.WaitDrain, fleet.WaitCallFailed, fleet.WaitFactory,
		fleet.WaitHostStarting, fleet.WaitProvisioning,
	}
	failures = []fleet.WaitCode{fleet.WaitInstallFailed, fleet.WaitRefused, fleet.WaitReverted, fleet.WaitUpgradeFailed}
)

// concern is a wait, and the cluster that has it.
type concern struct {
	*client.Wait
	cluster string
	// routine means that nobody needs to do anything.
	routine bool
	// foreseen marks one about which nothing can be done here, as in a plan.
	foreseen bool
}

// concernOf judges a wait, given whether a change is under way.
func concernOf(wait *client.Wait, cluster string, changing bool, now time.Time) concern {
	c := concern{Wait: wait, cluster: cluster}
	young := wait.Since == nil || now.Sub(wait.Since.AsTime()) < patience
	c.routine = wait.Remedy == "" || c.is(queueing...) || c.is(passing...) && changing && young
	return c
}

func (c *cluster) sortWaits(now time.Time) {
	changing := c.rollout() != "" || slices.ContainsFunc(c.members, groupBusy.has)
	for _, wait := range c.report.GetWaits() {
		if w := concernOf(wait, c.ID, changing, now); w.routine {
			c.routine = append(c.routine, w)
		} else {
			c.concerns = append(c.concerns, w)
		}
	}
}

// waits returns the concerns, and then the waits that a rollout's progress does not show.
func (c *cluster) waits() []concern {
	members, rolling := directoryOf(c.members), c.rollout() != ""
	return slices.Concat(c.concerns, slices.DeleteFunc(slices.Clone(c.routine), func(w concern) bool { return rolling && members[w.Machine] != nil }))
}

func (c concern) is(codes ...fleet.WaitCode) bool {
	return slices.Contains(codes, fleet.WaitCode(c.Code))
}
func (c concern) failed() bool { return c.is(failures...) }

// offersForce is false while the server cannot tell a member's silence from a lost uplink, and so gives no remedy.
func (c concern) offersForce() bool {
	return c.is(fleet.WaitOffline) && c.Remedy != "" && c.cluster != "" && c.Machine != ""
}

// silentAlone reports whether the server has found that a member is offline, and its site is not.
func (v *visit) silentAlone(m machineDetail) bool {
	report := resource.ClusterReports.Spec(v.find(resource.ClusterReports.Ref(m.cluster.ID)))
	return slices.ContainsFunc(report.GetWaits(), func(w *client.Wait) bool {
		return w.Machine == m.id && concern{Wait: w, cluster: m.cluster.ID}.offersForce()
	})
}

func (c concern) tone() ui.Tone {
	switch {
	case c.routine:
		return ui.Busy
	case c.failed() || c.is(fleet.WaitOffline, fleet.WaitSiteDark):
		return ui.Bad
	default:
		return ui.Warning
	}
}

// remedy marks one that is only a command as such.
func (c concern) remedy() string {
	return choose(strings.HasPrefix(c.Remedy, "roost ") && !strings.Contains(c.Remedy, "`"), "`"+c.Remedy+"`", c.Remedy)
}
