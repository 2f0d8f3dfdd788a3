package web

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// cluster is what is declared for a cluster, and how it stands. Its statuses are nil at first.
type cluster struct {
	*resource.Resource
	spec       *omni.ClusterSpec
	status     *omni.ClusterStatusSpec
	report     *roost.ClusterReportSpec
	talos      *omni.TalosUpgradeStatusSpec
	kubernetes *omni.KubernetesUpgradeStatusSpec
	etcd       *omni.ControlPlaneStatusSpec
	// sets are MachineSetStatuses, with the control planes first.
	sets    []*resource.Resource
	members []*machine
	// concerns are the waits that someone should look at, and routine the others.
	concerns, routine []concern
}

// clusters adds their statuses to Cluster resources. A selector narrows what is read.
func (v *visit) clusters(declared []*resource.Resource, selector string, machines []*machine) []*cluster {
	all, byName := make([]*cluster, len(declared)), map[string]*cluster{}
	for i, r := range declared {
		all[i] = &cluster{Resource: r, spec: resource.Clusters.Spec(r)}
		byName[r.ID] = all[i]
	}
	for _, fullType := range []string{
		resource.ClusterStatuses.Type, resource.ClusterReports.Type, resource.TalosUpgradeStatuses.Type,
		resource.KubernetesUpgradeStatuses.Type, resource.ControlPlaneStatuses.Type, resource.MachineSetStatuses.Type,
	} {
		for _, r := range v.list(fullType, selector) {
			if c := byName[r.Labels[resource.LabelCluster]]; c != nil {
				c.take(r)
			}
		}
	}
	for _, m := range machines {
		if c := byName[m.spec.Cluster]; c != nil {
			c.members = append(c.members, m)
		}
	}
	for _, c := range all {
		c.sortWaits(v.now)
	}
	return all
}

func (c *cluster) take(r *resource.Resource) {
	switch spec := r.Spec.(type) {
	case *omni.ClusterStatusSpec:
		c.status = spec
	case *roost.ClusterReportSpec:
		c.report = spec
	case *omni.TalosUpgradeStatusSpec:
		c.talos = spec
	case *omni.KubernetesUpgradeStatusSpec:
		c.kubernetes = spec
	case *omni.ControlPlaneStatusSpec:
		c.etcd = spec
	case *omni.MachineSetStatusSpec:
		c.sets = slices.Insert(c.sets, choose(r.Labels.Has(resource.LabelControlPlane), 0, len(c.sets)), r)
	}
}

// onCluster makes a page of one that is about the cluster in the path.
func onCluster(p func(*visit, *cluster) (screen, error)) page {
	return func(v *visit) (screen, error) {
		name := v.r.PathValue("id")
		declared := v.find(resource.Clusters.Ref(name))
		if declared == nil {
			return screen{title: name, status: http.StatusNotFound, body: clusterGone(name)}, nil
		}
		return p(v, v.clusters([]*resource.Resource{declared}, inCluster(name), v.machines())[0])
	}
}

func (c *cluster) url(page ...string) string { return at("/clusters", c.ID, page...) }
func (c *cluster) link() ui.Link             { return ui.Link{Text: c.ID, URL: c.url()} }
func (c *cluster) locked() bool              { return c.Annotations.Has(resource.AnnotationClusterLocked) }
func (c *cluster) deleting() bool            { return c.Phase == resource.TearingDown }

// edits reports whether to offer the person changes to a cluster.
func (v *visit) edits(c *cluster) bool {
	return v.operates(c.ID) && owner(c.Resource) == "" && !c.deleting() && !c.locked()
}

// rollout names the change that is under way, or is empty.
func (c *cluster) rollout() string {
	inPhase := func(phase omni.MachineSetPhase) bool {
		return slices.ContainsFunc(c.sets, func(set *resource.Resource) bool { return resource.MachineSetStatuses.Spec(set).Phase == phase })
	}
	switch {
	case c.deleting():
		return "Deleting"
	case slices.ContainsFunc(c.report.GetWaits(), func(w *roost.Wait) bool { return w.Code == string(fleet.WaitRecovery) }):
		return "Recovering etcd"
	case c.status == nil, inPhase(omni.MachineSetPhase_ScalingUp) && !c.status.Available:
		return "Creating"
	case c.talos.GetCurrentUpgradeVersion() != "":
		return "Upgrading Talos to " + c.talos.CurrentUpgradeVersion
	case c.kubernetes.GetCurrentUpgradeVersion() != "":
		return "Upgrading Kubernetes to " + c.kubernetes.CurrentUpgradeVersion
	case inPhase(omni.MachineSetPhase_ScalingUp):
		return "Adding machines"
	case inPhase(omni.MachineSetPhase_ScalingDown), inPhase(omni.MachineSetPhase_Destroying):
		return "Removing machines"
	case inPhase(omni.MachineSetPhase_Upgrading):
		return "Updating images"
	case inPhase(omni.MachineSetPhase_Reconfiguring), inPhase(omni.MachineSetPhase_Failed):
		return "Reconfiguring"
	default:
		return ""
	}
}

func (c *cluster) state() state {
	verb, _, _ := strings.Cut(c.rollout(), " ")
	switch {
	case slices.ContainsFunc(c.concerns, concern.failed):
		return state{ui.Bad, "Rollout stopped"}
	case verb == "" && !c.status.GetKubernetesAPIReady():
		return state{ui.Bad, "Unavailable"}
	case verb != "" && len(c.concerns) > 0:
		return state{ui.Warning, choose(c.deleting(), "Deletion waits", "Waiting")}
	case verb == "Adding" || verb == "Removing":
		return state{ui.Busy, "Scaling"}
	case verb != "":
		return state{ui.Busy, verb}
	case slices.ContainsFunc(c.members, groupBusy.has) && len(c.concerns) == 0:
		return state{ui.Busy, "Changing"}
	case !c.status.Ready || len(c.concerns) > 0:
		return state{ui.Warning, "Degraded"}
	default:
		return state{ui.Good, "Healthy"}
	}
}

// etcdState says how etcd is, and how many control planes are ready.
func (c *cluster) etcdState() (string, state) {
	planes := where(c.members, func(m *machine) bool { return m.spec.Role == omni.MachineStatusSpec_CONTROL_PLANE })
	up := len(where(planes, func(m *machine) bool { return m.spec.Connected }))
	online := fmt.Sprintf("%d of %d online", up, len(planes))
	switch {
	case slices.ContainsFunc(c.etcd.GetConditions(), func(condition *omni.ControlPlaneStatusSpec_Condition) bool {
		return condition.Type == omni.ConditionType_Etcd && condition.Status == omni.ControlPlaneStatusSpec_Condition_Ready
	}):
		return count(len(planes), "member"), state{ui.Good, "Healthy"}
	case c.rollout() == "Creating" || c.deleting():
		return online, state{ui.Idle, choose(c.deleting(), "Stopping", "Not started")}
	case slices.ContainsFunc(planes, groupBusy.has):
		return online, state{ui.Busy, "A member is changing"}
	case up <= len(planes)/2:
		return online, state{ui.Bad, "Too few online"}
	default:
		return online, state{ui.Warning, "A member is not healthy"}
	}
}

func (c *cluster) apiState() state {
	switch {
	case c.status.GetKubernetesAPIReady():
		return state{ui.Good, "API answers"}
	case c.rollout() == "Creating" || c.deleting():
		return state{ui.Idle, choose(c.deleting(), "Stopping", "Not started")}
	default:
		return state{ui.Bad, "API does not answer"}
	}
}

// progress is how far a rollout has come on one machine.
type progress struct {
	*machine
	step state
	// why is the machine's wait, unless that is listed as a concern.
	why string
}

var stepDone = state{ui.Good, "Done"}

// progress returns the members in the order of their turns. If not all fit, the finished come last.
func (c *cluster) progress() (steps []progress, done, total int) {
	why := map[string]string{}
	for _, wait := range c.routine {
		why[wait.Machine] = wait.Message
	}
	failed := map[string]bool{}
	for _, wait := range c.concerns {
		failed[wait.Machine] = failed[wait.Machine] || wait.failed()
	}
	for _, m := range c.members {
		p := progress{m, m.state, why[m.id]}
		switch {
		case failed[m.id]:
			p.step = state{ui.Bad, "Failed"}
		case m.group != groupReady:
		case p.why != "" || !m.member.ConfigUpToDate || m.talos() != strings.TrimPrefix(c.spec.TalosVersion, "v"):
			p.step = state{ui.Idle, "Waiting"}
		default:
			p.step, done = stepDone, done+1
		}
		steps = append(steps, p)
	}
	order := []ui.Tone{ui.Good, ui.Bad, ui.Warning, ui.Busy, ui.Idle}
	if len(steps) > maxSteps {
		order = append(order[1:], ui.Good)
	}
	slices.SortStableFunc(steps, func(a, b progress) int {
		return cmp.Or(slices.Index(order, a.step.tone)-slices.Index(order, b.step.tone), int(a.spec.Role-b.spec.Role))
	})
	return steps, done, max(len(steps), int(c.status.GetMachines().GetRequested()), 1)
}

func (c *cluster) membersOf(set string) []*machine {
	return where(c.members, func(m *machine) bool { return m.labels[resource.LabelMachineSet] == set })
}

func (c *cluster) setName(id string) string {
	return sentenceCase(strings.TrimPrefix(id, c.ID+"-"))
}
