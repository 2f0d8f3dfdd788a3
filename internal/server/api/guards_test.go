package api_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func TestNoCallEndsATokenThatMachinesNeed(t *testing.T) {
	f := start(t)
	id, err := f.Admin.Management().CreateJoinToken(f.ctx, "rack-7", 0)
	require.NoError(t, err)
	require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
		store.Machines.Put(tx, someMachine, &fleet.Machine{ID: someMachine, JoinToken: id})
		return nil
	}))
	resources, token := f.Admin.Resources(), resource.JoinTokens.Ref(id)
	modify := func(change func(*resource.Resource, *omni.JoinTokenSpec)) func(context.Context) error {
		return func(ctx context.Context) error {
			r, err := resources.Get(ctx, token)
			require.NoError(t, err)
			change(r, resource.JoinTokens.Spec(r))
			return second(resources.Update(ctx, r))
		}
	}
	revoke := modify(func(_ *resource.Resource, spec *omni.JoinTokenSpec) { spec.Revoked = true })
	destroy := func(ctx context.Context) error { return resources.Destroy(ctx, token) }
	for name, end := range map[string]func(context.Context) error{
		"revoke": revoke, "destroy": destroy,
		"expire": modify(func(_ *resource.Resource, spec *omni.JoinTokenSpec) {
			spec.ExpirationTime = timestamppb.New(time.Now().Add(-time.Hour))
		}),
		"teardown by update":   modify(func(r *resource.Resource, _ *omni.JoinTokenSpec) { r.Phase = resource.TearingDown }),
		"teardown":             func(ctx context.Context) error { return second(resources.Teardown(ctx, token)) },
		"teardown and destroy": func(ctx context.Context) error { return resources.TeardownAndDestroy(ctx, token) },
		"apply": func(ctx context.Context) error {
			return second(resources.Apply(ctx, client.ApplyRequest{Remove: []resource.Ref{token}}))
		},
	} {
		err := end(client.Force(f.ctx)) // which overrides managers, and no more
		require.ErrorContains(t, err, someMachine, name)
		require.NotContains(t, err.Error(), id, name)
	}
	require.NoError(t, revoke(client.CutOffMachines(f.ctx)))
	require.NoError(t, destroy(client.CutOffMachines(f.ctx)))
}

func TestAProvidersAccountStaysWhileItHasMachines(t *testing.T) {
	f := start(t)
	require.NoError(t, second(f.Admin.Providers().Create(f.ctx, "vms", time.Hour)))
	require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
		store.MachineRequests.Put(tx, "one", &fleet.MachineRequest{ID: "one", Provider: "vms", Cluster: "prod", Taken: true, Ending: true})
		return nil
	}))
	require.ErrorContains(t, f.Admin.Management().DestroyServiceAccount(f.ctx, "infra-provider:vms"), "roost infraprovider delete vms")
	require.NoError(t, second(f.Admin.Providers().Delete(f.ctx, "vms", false)))
}
