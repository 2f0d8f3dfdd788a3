package terraform

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

func TestAWriteWhoseReplyIsLostIsLookedUp(t *testing.T) {
	s := servertest.Start(t)
	key, asTerraform := s.Key("Operator"), client.WithManager(resource.Terraform)
	provider := &server{roost: s.Client(key, asTerraform)}
	lossy := s.Client(key, asTerraform, client.WithDialOptions(grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(10))))
	class := func(id, selector string) *resource.Resource {
		return resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: []string{selector}})
	}
	_, err := s.Admin.Resources().Create(t.Context(), class("foreign", "a"))
	require.NoError(t, err)
	_, lost := lossy.Resources().Create(t.Context(), class("written", "a"))
	require.ErrorIs(t, lost, client.ErrOutcomeUnknown)

	found, err := provider.findWritten(t.Context(), class("written", "a"), lost)
	require.NoError(t, err)
	require.NotZero(t, found.Version)
	for _, other := range []*resource.Resource{class("absent", "a"), class("written", "b"), class("foreign", "a")} {
		_, err := provider.findWritten(t.Context(), other, lost)
		require.ErrorIs(t, err, client.ErrOutcomeUnknown, other.ID)
	}
}
