package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func TestAWriteWhoseReplyIsLostHasAnUnknownOutcome(t *testing.T) {
	f := start(t)
	lossy, err := client.New(f.URL, client.WithServiceAccountKey(f.Key("Operator")), client.WithCAFile(f.Env["ROOST_CA_FILE"]),
		client.WithDialOptions(grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(10))))
	require.NoError(t, err)
	defer lossy.Close()
	api := lossy.Resources()
	class := func(id string) *resource.Resource {
		return resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: []string{"a"}})
	}
	request := client.ApplyRequest{Resources: []*resource.Resource{class("applied")}}
	rehearsal := client.ApplyRequest{Resources: []*resource.Resource{class("rehearsed")}, DryRun: true}
	ended, cancel := context.WithCancel(f.ctx)
	cancel()

	require.ErrorIs(t, second(api.Apply(f.ctx, request)), client.ErrOutcomeUnknown)
	require.ErrorIs(t, second(api.Create(f.ctx, class("created"))), client.ErrOutcomeUnknown)
	stored, err := f.list(classType, nil)
	require.NoError(t, err)
	require.Len(t, stored, 2)
	for what, err := range map[string]error{
		"a refusal":      second(api.Create(f.ctx, class("created"))),
		"a read":         second(api.Get(f.ctx, class("created").Ref())),
		"a dry run":      second(api.Apply(f.ctx, rehearsal)),
		"nothing sent":   second(api.Apply(ended, request)),
		"a closed store": func() error { f.Store().Close(); return second(api.Create(f.ctx, class("late"))) }(),
	} {
		require.Error(t, err, what)
		require.NotErrorIs(t, err, client.ErrOutcomeUnknown, what)
	}
}

func TestARemovalLargerThanAMessageIsReported(t *testing.T) {
	f := start(t)
	f.apply(template(someMachine)...)
	const count = 5
	for i := range count { // past the checks, which would take most of the time
		large := resource.ConfigPatches.New(fmt.Sprint("large-", i), &omni.ConfigPatchSpec{Data: "#" + strings.Repeat("-", 14<<20)})
		large.Labels[resource.LabelCluster] = "prod"
		require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
			store.Resources(large.Type).Put(tx, large.ID, large)
			return nil
		}))
	}
	result, err := f.Admin.Resources().Apply(f.ctx, client.ApplyRequest{Remove: []resource.Ref{resource.Clusters.Ref("prod")}})
	require.NoError(t, err)
	require.Len(t, result.Changes, 3+count)
	last := result.Changes[len(result.Changes)-1]
	require.True(t, last.Abridged)
	require.Equal(t, resource.ConfigPatches.Ref("large-4"), last.Ref())
}
