package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/operator/v1alpha1"
	"github.com/roostmetal/roost/internal/model/fleet"
)

const (
	roleControlPlane = "control-plane"
	roleWorker       = "worker"
)

// syncMachines keeps one Machine for each of the cluster's members, and serves their reboots.
// Deleting a Machine changes nothing in Roost.
func (p *pass) syncMachines(ctx context.Context, seen *observed) error {
	var list v1alpha1.MachineList
	if err := p.kube.List(ctx, &list, kube.InNamespace(p.cluster.Namespace), kube.MatchingFields{byCluster: p.cluster.Name}); err != nil {
		return err
	}
	existing := map[string]*v1alpha1.Machine{}
	for i := range list.Items {
		existing[list.Items[i].Name] = &list.Items[i]
	}
	var candidates []candidate
	var failures []error
	for _, node := range seen.nodes {
		machine := existing[node.ID]
		delete(existing, node.ID)
		// The garbage collector may be waiting for the Machines to go.
		if machine == nil && !p.cluster.DeletionTimestamp.IsZero() {
			continue
		}
		machine, err := p.writeMachine(ctx, machine, node, seen)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		candidates = append(candidates, candidateOf(machine, node, seen))
	}
	for _, machine := range existing {
		failures = append(failures, kube.IgnoreNotFound(p.kube.Delete(ctx, machine, kube.Preconditions{UID: &machine.UID})))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	pending, err := p.serveReboots(ctx, candidates)
	failures = append(failures, err)
	p.cluster.Status.LastRebootTimes = map[string]metav1.Time{}
	for _, c := range candidates {
		if !c.last.IsZero() {
			p.cluster.Status.LastRebootTimes[c.id] = metav1.NewTime(c.last)
		}
		failures = append(failures, p.reportMachine(ctx, c, pending[c.id], seen))
	}
	return errors.Join(failures...)
}

func (p *pass) writeMachine(ctx context.Context, stored *v1alpha1.Machine, node *resource.Resource, seen *observed) (*v1alpha1.Machine, error) {
	machine := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: p.cluster.Namespace, Name: node.ID}}
	if stored == nil {
		// One without the label is not in the index, and would otherwise block this one for ever.
		if err := p.kube.Get(ctx, kube.ObjectKeyFromObject(machine), machine); kube.IgnoreNotFound(err) != nil {
			return nil, err
		}
		stored = machine
	}
	machine = stored.DeepCopy()
	set := setNamed(p.cluster, node.Labels[resource.LabelMachineSet])
	machine.Spec = v1alpha1.MachineSpec{
		ClusterName: p.cluster.Name, MachineSetID: node.Labels[resource.LabelMachineSet], Role: roleWorker,
		ConfigPatches: set.ConfigPatches, KernelArgs: set.KernelArgs, ManagementAddress: seen.member(node.ID).GetManagementAddress(),
		RebootRequestedAt: stored.Spec.RebootRequestedAt,
	}
	if node.Labels.Has(resource.LabelControlPlane) {
		machine.Spec.Role = roleControlPlane
	}
	if stored.Spec.ClusterName != p.cluster.Name {
		machine.Spec.RebootRequestedAt = nil
	}
	// A machine that joined after the request has booted since.
	switch at := p.cluster.Spec.RebootRequestedAt; {
	case at == nil || !node.Created.Before(at.Time):
	case at.After(p.now):
		p.lookAgain(at.Time)
	case machine.Spec.RebootRequestedAt == nil || machine.Spec.RebootRequestedAt.Before(at):
		machine.Spec.RebootRequestedAt = at
	}
	metav1.SetMetaDataLabel(&machine.ObjectMeta, labelCluster, p.cluster.Name)
	if err := p.own(ctx, machine); err != nil {
		return nil, err
	}
	return machine, p.store(ctx, stored, machine)
}

// own makes the OmniCluster a Machine's only owner: Roost says whose it is.
func (p *pass) own(ctx context.Context, machine *v1alpha1.Machine) error {
	if metav1.IsControlledBy(machine, p.cluster) {
		return nil
	}
	// A deletion may have begun during this pass, and orphansDependents needs the trace that it left.
	if machine.UID != "" {
		latest := new(v1alpha1.OmniCluster)
		if err := p.live.Get(ctx, kube.ObjectKeyFromObject(p.cluster), latest); err != nil || !latest.DeletionTimestamp.IsZero() {
			return err
		}
	}
	machine.OwnerReferences = nil
	return controllerutil.SetControllerReference(p.cluster, machine, p.kube.Scheme())
}

func (p *pass) reportMachine(ctx context.Context, c candidate, pending metav1.Condition, seen *observed) error {
	machine, member := c.machine.DeepCopy(), seen.member(c.id)
	machine.Status = v1alpha1.MachineStatus{
		ObservedGeneration: machine.Generation, Phase: camel(member.GetStage().String()), Ready: member.GetReady(),
		Conditions: machine.Status.Conditions,
	}
	status := &machine.Status
	if member != nil {
		status.Hostname = seen.members[c.id].Labels[resource.LabelHostname]
	}
	waits := slices.DeleteFunc(slices.Clone(seen.report.GetWaits()), func(wait *client.Wait) bool { return wait.Machine != c.id })
	for _, wait := range waits {
		if wait.Severity == string(fleet.SeverityFailed) {
			status.Phase, status.FailureReason, status.FailureMessage = "Failed", "ChangeFailed", clip(wait.Message)
		}
	}
	if !c.last.IsZero() {
		status.LastRebootTime = new(metav1.NewTime(c.last))
	}
	for _, condition := range []metav1.Condition{condition(v1alpha1.Ready, status.Ready, cmp.Or(status.FailureReason, status.Phase), describeWaits(waits)), pending} {
		condition.ObservedGeneration = machine.Generation
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if equality.Semantic.DeepEqual(c.machine.Status, machine.Status) {
		return nil
	}
	return kube.IgnoreNotFound(p.kube.Status().Update(ctx, machine))
}
