package selftest

import (
	"context"
	"slices"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

// A machine's KernelArgs resource outlives its cluster, and may hold arguments that the machine
// needs. So the test adds to it, outside the template, and puts it back as the machine leaves.

// kernelArgument has a dot in its name, so the kernel takes it for an absent module's and ignores it.
func (t *Test) kernelArgument() string { return "roost.selftest=" + t.cluster.name }

// unrecorded makes writes leave a resource's manager as it is.
func unrecorded(ctx context.Context) context.Context { return client.As(ctx, "") }

func (t *Test) addKernelArgument(ctx context.Context) error {
	var request client.ApplyRequest
	for _, m := range t.cluster.members {
		next := resource.KernelArgs.New(m.id, &omni.KernelArgsSpec{})
		if own, err := t.client.Resources().Get(ctx, next.Ref()); err == nil {
			m.ownKernelArgs, next = own, own.Clone()
		} else if !client.IsNotFound(err) {
			return err
		}
		spec := resource.KernelArgs.Spec(next)
		spec.Args = append(spec.Args, t.kernelArgument())
		request.Resources = append(request.Resources, next)
	}
	// Ctrl-C must not leave it unknown whether there is something to put back.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if _, err := t.client.Resources().Apply(unrecorded(ctx), request); err != nil {
		return err
	}
	for _, m := range t.cluster.members {
		m.kernelArgsChanged = true
	}
	return nil
}

// remove starts the removal of the cluster or of a member, and puts back the kernel arguments of
// the machines that leave. It is one transaction: any sooner they would be upgraded again, and any
// later they could be another cluster's.
func (t *Test) remove(ctx context.Context, ref resource.Ref, leaving []*machine) error {
	held, err := t.held(ctx)
	if err != nil {
		return err
	}
	restored := slices.DeleteFunc(slices.Clone(leaving), func(m *machine) bool { return !m.kernelArgsChanged || !held[m.id] })
	request := client.ApplyRequest{Remove: []resource.Ref{ref}}
	for _, m := range restored {
		if m.ownKernelArgs == nil {
			request.Remove = append(request.Remove, resource.KernelArgs.Ref(m.id))
		} else {
			own := m.ownKernelArgs.Clone()
			own.Version = 0 // the stored one has moved on
			request.Resources = append(request.Resources, own)
		}
	}
	if _, err := t.client.Resources().Apply(unrecorded(ctx), request); err != nil {
		return err
	}
	for _, m := range restored {
		m.kernelArgsChanged = false
	}
	return nil
}
