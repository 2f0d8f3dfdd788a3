package client_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/template"
)

func newClass(id, selector string) *resource.Resource {
	return resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: []string{selector}})
}

func TestWritesOneAtATime(t *testing.T) {
	resources, ctx := servertest.Start(t).Admin.Resources(), t.Context()
	created, err := resources.Create(ctx, newClass("a", "rack"))
	require.NoError(t, err)
	ref := created.Ref()
	_, err = resources.Create(ctx, newClass("a", "rack"))
	require.True(t, client.IsAlreadyExists(err), err)

	const writers = 6
	var group sync.WaitGroup
	for i := range writers {
		group.Go(func() {
			_, err := resources.Modify(ctx, ref, func(r *resource.Resource) error {
				r.Labels["writer-"+strconv.Itoa(i)] = ""
				return nil
			})
			assert.NoError(t, err)
		})
	}
	group.Wait()
	stored, err := resources.Get(ctx, ref)
	require.NoError(t, err)
	require.Len(t, stored.Labels, writers, "no write is lost")
	_, err = resources.Update(ctx, created)
	require.True(t, client.IsConflict(err), err)

	ready, err := resources.Teardown(ctx, ref)
	require.NoError(t, err)
	require.True(t, ready)
	group.Go(func() { assert.NoError(t, resources.WaitGone(ctx, ref)) })
	require.NoError(t, resources.Destroy(ctx, ref))
	group.Wait()
	_, err = resources.Get(ctx, ref)
	require.True(t, client.IsNotFound(err), err)
}

func TestApplyIsAllOrNothing(t *testing.T) {
	resources, ctx := servertest.Start(t).Admin.Resources(), t.Context()
	good := newClass("good", "rack")
	_, err := resources.Apply(ctx, client.ApplyRequest{Resources: []*resource.Resource{good, newClass("b", "in ("), newClass("c", "in (")}})
	refused, ok := errors.AsType[*client.RefusedError](err)
	require.True(t, ok, err)
	require.True(t, client.IsInvalid(err))
	require.Len(t, refused.Problems, 2)

	result, err := resources.Apply(ctx, client.ApplyRequest{Resources: []*resource.Resource{good}})
	require.NoError(t, err)
	require.Len(t, result.Changes, 1)
	require.Equal(t, client.Create, result.Changes[0].Action)
	require.True(t, resource.SameContent(good, result.Changes[0].New))
}

func TestPlanWritesNothingAndRefusesWhatApplyWould(t *testing.T) {
	admin, ctx := servertest.Start(t).Admin, t.Context()
	loaded, err := template.Parse("t", []byte("kind: Cluster\nname: c\nkubernetes: {version: v1.34.1}\ntalos: {version: v1.12.6}\n"+
		"---\nkind: ControlPlane\nmachineClass: {name: racked, size: 1}\n"), template.Options{})
	require.NoError(t, err)
	request := client.ApplyRequest{Resources: loaded.Resources, PruneCluster: loaded.Cluster}
	_, err = admin.Resources().Plan(ctx, request)
	refused, ok := errors.AsType[*client.RefusedError](err)
	require.True(t, ok, err)
	require.Equal(t, resource.MachineSets.Ref("c-control-planes"), refused.Problems[0].Resource)

	_, err = admin.Resources().Create(ctx, newClass("racked", "rack"))
	require.NoError(t, err)
	plan, err := admin.Resources().Plan(ctx, request)
	require.NoError(t, err)
	require.Len(t, plan.Apply.Changes, 2)
	require.Equal(t, "no-machines", plan.Waits[0].Code)
	_, err = admin.Management().ExplainCluster(ctx, "c")
	require.True(t, client.IsNotFound(err), err)

	_, err = admin.Resources().Apply(ctx, request)
	require.NoError(t, err)
	plan, err = admin.Resources().Plan(ctx, request)
	require.NoError(t, err)
	require.True(t, plan.Empty())
}
