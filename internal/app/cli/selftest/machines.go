package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
)

// freeSelector matches the machines that a class may hand to a cluster.
const freeSelector = resource.LabelAvailable + "," + resource.LabelReadyToUse + "," + resource.LabelStage + "=maintenance,!" + resource.LabelNoManualAllocation

type disk = omni.MachineStatusSpec_HardwareStatus_BlockDevice

// machine is one that takes part.
type machine struct {
	id, hostname string
	// talos and disks are as they were in the pool.
	talos string
	disks []*disk

	controlPlane bool
	// disk is the one that was shown, and wipes the words that showed it.
	disk  *disk
	wipes string

	// node is its name in Kubernetes, once it has one.
	node string
	// ownKernelArgs is the resource that it had before the upgrade stage changed it, if it had one.
	ownKernelArgs     *resource.Resource
	kernelArgsChanged bool
}

func (m *machine) role() string {
	if m.controlPlane {
		return "control plane"
	}
	return "worker"
}

// freeMachines returns the machines of a class that no cluster has or names. There is at least one.
func freeMachines(ctx context.Context, c *client.Client, class string) ([]*machine, error) {
	selectors, err := classSelectors(ctx, c, class)
	if err != nil {
		return nil, err
	}
	statuses, err := c.Resources().List(ctx, client.Query{Type: resource.MachineStatuses.Type, Selector: freeSelector})
	if err != nil {
		return nil, err
	}
	nodes, err := c.Resources().List(ctx, client.Query{Type: resource.MachineSetNodes.Type})
	if err != nil {
		return nil, err
	}
	var free []*machine
	for _, status := range statuses {
		named := slices.ContainsFunc(nodes, func(node *resource.Resource) bool { return node.ID == status.ID })
		if spec := resource.MachineStatuses.Spec(status); !named && spec.GetHardware() != nil && status.Labels.MatchesAny(selectors) {
			free = append(free, &machine{
				id: status.ID, hostname: spec.GetNetwork().GetHostname(), talos: bare(spec.TalosVersion), disks: spec.Hardware.Blockdevices,
			})
		}
	}
	if len(free) == 0 {
		return nil, fmt.Errorf("class %q has no free machine; boot one that is in no cluster, and check its labels with `roost get machinestatus -o yaml`", class)
	}
	return free, nil
}

func classSelectors(ctx context.Context, c *client.Client, name string) ([]*cosi.LabelQuery, error) {
	class, err := c.Resources().Get(ctx, resource.MachineClasses.Ref(name))
	if client.IsNotFound(err) {
		return nil, fmt.Errorf("machine class %q does not exist; `roost get machineclasses` lists them", name)
	} else if err != nil {
		return nil, err
	}
	var selectors []*cosi.LabelQuery
	for _, text := range resource.MachineClasses.Spec(class).GetMatchLabels() {
		selector, err := resource.ParseSelector(text)
		if err != nil {
			return nil, fmt.Errorf("machine class %q: %w", name, err)
		}
		selectors = append(selectors, selector)
	}
	if len(selectors) == 0 {
		return nil, fmt.Errorf("class %q has its machines made by a provider, so none is free; name a class with matchlabels", name)
	}
	return selectors, nil
}

// chooseMachines takes the first free machines that the server's own plan would install, with the
// disks that it would use.
func (t *Test) chooseMachines(ctx context.Context, free []*machine) error {
	// Those that run the cluster's Talos come first.
	sameTalos := slices.DeleteFunc(slices.Clone(free), func(m *machine) bool { return m.talos != t.cluster.talos })
	otherTalos := slices.DeleteFunc(slices.Clone(free), func(m *machine) bool { return m.talos == t.cluster.talos })
	free = slices.Concat(sameTalos, otherTalos)

	t.cluster.diskSelector = t.options.DiskSelector
	for len(free) >= max(1, t.options.Count) {
		t.machines = slices.Clone(free[:min(len(free), cmp.Or(t.options.Count, fullCount))])
		assignRoles(t.machines)
		t.cluster.members = t.machines
		plan, err := t.plan(ctx)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(t.machines, func(m *machine) bool { return installOf(plan, m) == nil })
		if at < 0 {
			return t.makeOffer(ctx, plan)
		}
		t.passedOver = append(t.passedOver, whyNotInstalled(plan, t.machines[at]))
		free = slices.Delete(free, at, at+1)
	}

	problem := fmt.Sprintf("no free machine of class %q can be installed", t.options.Class)
	if len(free) > 0 {
		problem = fmt.Sprintf("--count asks for %d machines, and class %q has at most %d to give", t.options.Count, t.options.Class, len(free))
	}
	return errors.New(strings.Join(append([]string{problem}, t.leftOut()...), "\n  "))
}

// leftOut says why machines were passed over, without burying the rest under a large fleet's.
func (t *Test) leftOut() []string {
	const most = 10
	if len(t.passedOver) <= most {
		return t.passedOver
	}
	return append(t.passedOver[:most:most], describe.Count(len(t.passedOver)-most, "more machine"))
}

// assignRoles never leaves two control planes, which Roost would not interrupt.
func assignRoles(machines []*machine) {
	count := 1
	if len(machines) >= fullCount {
		count = 3
	}
	for i, m := range machines {
		m.controlPlane = i < count
	}
}

func installOf(plan *client.Plan, m *machine) *client.PlanStep {
	for _, step := range plan.Steps {
		if step.Machine == m.id && step.Action == string(fleet.ActionInstall) {
			return step
		}
	}
	return nil
}

func whyNotInstalled(plan *client.Plan, m *machine) string {
	at := slices.IndexFunc(plan.Waits, func(wait *client.Wait) bool { return wait.Machine == m.id })
	if at < 0 {
		return fmt.Sprintf("machine %s: Roost would not install it; `roost explain machine %[1]s` says more", m.id)
	}
	wait := plan.Waits[at]
	if wait.Code == string(fleet.WaitDisk) {
		wait.Remedy = "choose one with --disk, as in --disk serial=SERIAL or --disk 'size<1TB'" // the server's names a template
	}
	return describe.OneLine("machine " + client.DescribeWait(wait))
}

// makeOffer fixes each machine's disk, so that from here on no rule can come to mean another.
func (t *Test) makeOffer(ctx context.Context, plan *client.Plan) error {
	for _, m := range t.machines {
		step := installOf(plan, m)
		at := slices.IndexFunc(m.disks, func(d *disk) bool { return d.LinuxName == step.InstallDisk })
		if at < 0 {
			return fmt.Errorf("the server's plan names no disk of machine %s; upgrade the server if it is older than this program, and run the test again", m.id)
		}
		m.disk, m.wipes = m.disks[at], describeWipe(step)
	}
	t.cluster.diskSelector, t.warnings = "", plan.Warnings
	return t.checkOffer(ctx)
}

func describeWipe(install *client.PlanStep) string {
	return cmp.Or(install.Wipes, "the STATE and EPHEMERAL partitions of "+install.InstallDisk+", where Talos is installed")
}

// checkOffer plans again, and fails unless the plan is the one that was offered.
func (t *Test) checkOffer(ctx context.Context) error {
	plan, err := t.plan(ctx)
	if err != nil {
		return err
	}
	for _, m := range t.machines {
		switch step := installOf(plan, m); {
		case step == nil:
			return errors.New(whyNotInstalled(plan, m))
		case step.InstallDisk != m.disk.LinuxName || describeWipe(step) != m.wipes:
			return fmt.Errorf("machine %s would now lose %s, not %s; run the test again", m.id, describeWipe(step), m.wipes)
		}
	}
	return nil
}
