package web

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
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

func concernOf(wait *client.Wait, cluster string) concern {
	return concern{Wait: wait, cluster: cluster, routine: fleet.Severity(wait.Severity) == fleet.SeverityRoutine}
}

func foreseen(cluster string, waits ...*client.Wait) []concern {
	all := make([]concern, len(waits))
	for i, wait := range waits {
		all[i] = concernOf(wait, cluster)
		all[i].foreseen = true
	}
	return all
}

func (c *cluster) sortWaits(time.Time) {
	for _, wait := range c.report.GetWaits() {
		if w := concernOf(wait, c.ID); w.routine {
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

func (c concern) failed() bool { return fleet.Severity(c.Severity) == fleet.SeverityFailed }

func (c concern) action() fleet.RemedyAction {
	return fleet.RemedyKind(c.Action.GetKind()).On(c.Action.GetTarget())
}

func (c concern) offers(kind fleet.RemedyKind) bool { return c.action().Kind == kind }

// silentAlone reports whether the server has found that a member is offline, and its site is not.
// Only then does it offer to force an offline one out.
func (v *visit) silentAlone(m machineDetail) bool {
	report := resource.ClusterReports.Spec(v.find(resource.ClusterReports.Ref(m.cluster.ID)))
	return !m.spec.Connected && slices.ContainsFunc(report.GetWaits(), func(w *client.Wait) bool {
		return concernOf(w, m.cluster.ID).action() == fleet.RemedyForceRemove.On(m.id)
	})
}

func (c concern) tone(machines directory) ui.Tone {
	offline := machines[c.Machine] != nil && groupOffline.has(machines[c.Machine])
	switch {
	case c.routine:
		return ui.Busy
	case c.failed() || offline:
		return ui.Bad
	default:
		return ui.Warning
	}
}

// namesCluster is false for the wait of a machine or a set on a page that is about its cluster.
func (v *visit) namesCluster(c concern) bool {
	insideCluster := strings.HasPrefix(v.r.URL.Path, "/clusters/") || strings.HasPrefix(v.r.URL.Path, "/machines/")
	implied := insideCluster && c.Machine+c.MachineSet != ""
	return c.cluster != "" && !implied
}

// remedy marks one that is only its action's command as such.
func (c concern) remedy() string {
	bare := c.Action != nil && strings.HasPrefix(c.Remedy, c.action().Command())
	return choose(bare, "`"+c.Remedy+"`", c.Remedy)
}

// remedyButton carries out an action. Its address has {id} for the action's target.
type remedyButton struct {
	text, address string
	// posts is for one that acts at once, where the others lead to a page that asks first.
	posts, adminsOnly bool
}

// remedyButtons has the kinds of action that a wait offers here. The others show only as commands.
var remedyButtons = map[fleet.RemedyKind]remedyButton{
	fleet.RemedyRetry:           {text: "Try again", address: "/clusters/{id}/retry", posts: true},
	fleet.RemedyUnlockCluster:   {text: "Unlock", address: "/clusters/{id}/unlock", posts: true},
	fleet.RemedyUnlockMachine:   {text: "Unlock", address: "/machines/{id}/unlock", posts: true},
	fleet.RemedyDecideDeletions: {text: "Decide…", address: "/clusters/{id}/deletions"},
	fleet.RemedySkipSnapshot:    {text: "Go without…", address: "/clusters/{id}/skip-snapshot"},
	fleet.RemedyResumeCluster:   {text: "Resume…", address: "/clusters/{id}/resume"},
	fleet.RemedyAbortRecovery:   {text: "Abort…", address: "/clusters/{id}/recover?abort=1"},
	fleet.RemedyReinstall:       {text: "Reinstall…", address: "/machines/{id}/reinstall"},
	fleet.RemedyGiveUpEtcd:      {text: "Give up the old etcd…", address: "/machines/{id}/reinstall"},
	fleet.RemedyForceRemove:     {text: "Force out…", address: "/machines/{id}/remove?force=1"},
	fleet.RemedyOverwrite:       {text: "Overwrite…", address: "/hosts/{id}/overwrite", adminsOnly: true},
	fleet.RemedyApprove:         {text: "Approve…", address: "/machines/bulk?back=1&do=approve&id={id}", adminsOnly: true},
	fleet.RemedyResetToken:      {text: "Reset its token…", address: "/machines/{id}/identity", adminsOnly: true},
	fleet.RemedyJoin:            {text: "Join a machine", address: "/joining/arguments", adminsOnly: true},
}

// buttonFor returns the button of a wait's action, if the person has a reason and the right to press it.
func (v *visit) buttonFor(c concern) (button remedyButton, shown bool) {
	button, known := remedyButtons[c.action().Kind]
	button.address = strings.Replace(button.address, "{id}", url.PathEscape(c.action().Target), 1)
	lacksRole := button.adminsOnly && !v.admin()
	return button, known && !c.routine && !c.foreseen && v.operates(c.cluster) && !lacksRole
}
