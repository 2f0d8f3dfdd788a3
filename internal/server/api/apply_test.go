package api_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/dict"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

func TestApplyIsAllOrNothing(t *testing.T) {
	f := start(t)
	reader, _ := f.as("Reader")
	actions := func(as *fixture, request *roost.ApplyRequest) (all []string) {
		t.Helper()
		reply, err := as.roost.Apply(f.ctx, request)
		require.NoError(t, err)
		for _, change := range reply.Changes {
			id := change.GetNew().GetMetadata().GetId()
			if change.New == nil {
				id = change.Old.Metadata.Id
			}
			all = append(all, change.Action.String()+" "+id)
		}
		return all
	}
	large := patch("large", "cluster:\n  inlineManifests:\n    - name: m\n      contents: |\n"+strings.Repeat("        # ${a} {{ b }} padding\n", 81_000))
	sync := &roost.ApplyRequest{PruneCluster: "prod", Resources: template(someMachine, large)}

	empty := f.Store().Snapshot()
	_, err := f.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: template(someMachine,
		patch("typo", "machine:\n  netwerk: {}"), patch("protected", "machine: {token: x}"), class(""))})
	requireCode(t, codes.InvalidArgument, err)
	var problems []string
	for _, detail := range status.Convert(err).Details() {
		problems = append(problems, fmt.Sprint(detail.(*roost.Problem).Resource.Id, ":", detail.(*roost.Problem).Line))
	}
	require.ElementsMatch(t, []string{"typo:2", "protected:1", ":0"}, problems)
	requireCode(t, codes.NotFound, second(f.roost.Apply(f.ctx, &roost.ApplyRequest{
		Resources: template(someMachine), Remove: []*roost.ResourceRef{{Type: classType, Id: "none"}},
	})))
	requireCode(t, codes.PermissionDenied, second(reader.roost.Apply(f.ctx, sync)))
	created := []string{"CREATE prod", "CREATE prod-control-planes", "CREATE " + someMachine}
	require.Equal(t, created, actions(reader, &roost.ApplyRequest{Resources: template(someMachine), DryRun: true}))
	require.NoError(t, second(reader.roost.Plan(f.ctx, &roost.ApplyRequest{Resources: template(someMachine), PruneCluster: "prod"})))
	require.Same(t, empty, f.Store().Snapshot(), "refusals, dry runs and plans write nothing")

	require.Equal(t, append(created, "CREATE large"), actions(f, sync))
	require.Empty(t, actions(f, sync))
	stored, err := f.get(large)
	require.NoError(t, err)
	require.Equal(t, "1", stored.Metadata.Version)
	require.Greater(t, len(stored.Spec.ProtoSpec), 2_500_000)
	require.True(t, string(large.Spec.ProtoSpec) == string(stored.Spec.ProtoSpec))

	stale := patch("large", "machine: {}")
	stale.Metadata.Version = "7"
	requireCode(t, codes.FailedPrecondition, second(f.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: []*cosi.Resource{stale}})))
	owned := patch("owned", "machine: {}")
	require.NoError(t, second(f.state.Create(f.ctx, &cosi.CreateRequest{Resource: owned, Options: &cosi.CreateOptions{Owner: "controller"}})))
	require.Equal(t, []string{"REMOVE large"}, actions(f, &roost.ApplyRequest{PruneCluster: "prod", Resources: template(someMachine)}))
	requireCode(t, codes.NotFound, second(f.get(large)))
	require.NoError(t, second(f.get(owned)))
}

func TestCompressedPatches(t *testing.T) {
	var samples [][]byte
	for i := range 50 {
		samples = append(samples, fmt.Appendf(nil, "machine:\n  nodeLabels:\n    rack-%d: row-%d\n  sysctls:\n    net.core.somaxconn: \"%d\"\n", i, i*i, i*977))
	}
	dictionary, err := dict.BuildZstdDict(samples, dict.Options{MaxDictSize: 2048, HashBytes: 6, ZstdDictID: 1})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "config.1.zdict")
	require.NoError(t, os.WriteFile(path, dictionary, 0o600))
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderDict(dictionary))
	require.NoError(t, err)
	compressed := func(id, text string) *cosi.Resource {
		return wire(resource.ConfigPatches.New(id, &omni.ConfigPatchSpec{CompressedData: encoder.EncodeAll([]byte(text), nil)}))
	}

	f := start(t, func(c *server.Config) { c.ZstdDictionary = path })
	sent := compressed("p", string(samples[7]))
	require.Equal(t, sent.Spec.ProtoSpec, f.create(sent).Spec.ProtoSpec)
	require.Empty(t, f.apply(sent).Changes)
	require.ErrorContains(t, second(f.state.Create(f.ctx, &cosi.CreateRequest{Resource: compressed("typo", "machin: {}")})), "line 1")

	t.Log("a secret is not handed out in its compressed form, and its mask is not taken back")
	operator, _ := f.as("Operator")
	secret := f.create(compressed("secret", "machine: {env: {https_proxy: 'http://u:planted@proxy'}}"))
	shown, err := operator.get(secret)
	require.NoError(t, err)
	read, err := resource.FromProto(shown)
	require.NoError(t, err)
	require.Empty(t, resource.ConfigPatches.Spec(read).CompressedData)
	require.ErrorContains(t, second(operator.roost.Apply(f.ctx, &roost.ApplyRequest{
		Resources: []*cosi.Resource{compressed("secret", resource.ConfigPatches.Spec(read).Data)},
	})), "masked password")

	t.Log("without the dictionary, what is stored can still be read")
	f.Config.ZstdDictionary = ""
	f.Restart()
	f.Await("the client to reconnect", func() bool { shown, err = f.get(sent); return err == nil })
	require.Equal(t, sent.Spec.ProtoSpec, shown.Spec.ProtoSpec)
	require.Contains(t, shown.Spec.YamlSpec, "rack-7")
	require.ErrorContains(t, second(f.state.Create(f.ctx, &cosi.CreateRequest{Resource: compressed("new", string(samples[8]))})), "--omni-zstd-dictionary FILE")
}
