package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
)

func TestVersionsOwnersPhasesAndFinalizers(t *testing.T) {
	f := start(t)
	update := func(r *cosi.Resource, owner string, phase *string) (*cosi.Resource, error) {
		reply, err := f.state.Update(f.ctx, &cosi.UpdateRequest{NewResource: r, Options: &cosi.UpdateOptions{Owner: owner, ExpectedPhase: phase}})
		return reply.GetResource(), err
	}
	teardown := func() bool {
		reply, err := f.state.Teardown(f.ctx, &cosi.TeardownRequest{Namespace: "default", Type: classType, Id: "c", Options: &cosi.TeardownOptions{Owner: "me"}})
		require.NoError(t, err)
		return reply.DestroyReady
	}
	sent, leaving := class("c"), new("tearingDown")
	sent.Spec.YamlSpec = "matchlabels: [ignored]"
	requireCode(t, codes.NotFound, second(f.get(sent)))
	requireCode(t, codes.NotFound, second(update(sent, "other", leaving)))
	requireCode(t, codes.NotFound, f.destroy(sent, ""))

	reply, err := f.state.Create(f.ctx, &cosi.CreateRequest{Resource: sent, Options: &cosi.CreateOptions{Owner: "me"}}, grpc.UseCompressor("gzip"))
	require.NoError(t, err)
	r := reply.Resource
	require.Equal(t, []string{"1", "me", "running"}, []string{r.Metadata.Version, r.Metadata.Owner, r.Metadata.Phase})
	require.Equal(t, sent.Spec.ProtoSpec, r.Spec.ProtoSpec)
	require.YAMLEq(t, "{matchlabels: [a], autoprovision: null}", r.Spec.YamlSpec)
	requireCode(t, codes.AlreadyExists, second(f.state.Create(f.ctx, &cosi.CreateRequest{Resource: sent})))

	requireCode(t, codes.PermissionDenied, second(update(sent, "other", leaving)))
	requireCode(t, codes.FailedPrecondition, second(update(sent, "me", leaving)))
	requireCode(t, codes.InvalidArgument, second(update(r, "me", leaving)))
	created := r.Metadata.Created.AsTime()
	r.Metadata.Finalizers, r.Metadata.Created = []string{"hold"}, nil
	r, err = update(r, "me", new("running"))
	require.NoError(t, err)
	require.Equal(t, "2", r.Metadata.Version)
	require.Equal(t, created, r.Metadata.Created.AsTime())

	requireCode(t, codes.PermissionDenied, f.destroy(r, ""))
	requireCode(t, codes.FailedPrecondition, f.destroy(r, "me"))
	require.False(t, teardown())
	require.False(t, teardown())
	r, err = f.get(r)
	require.NoError(t, err)
	require.Equal(t, []string{"3", "tearingDown"}, []string{r.Metadata.Version, r.Metadata.Phase})
	r.Metadata.Finalizers, r.Metadata.Namespace = nil, "other"
	requireCode(t, codes.InvalidArgument, second(update(r, "me", nil)))
	r.Metadata.Namespace = "default"
	require.NoError(t, second(update(r, "me", nil)))
	require.True(t, teardown())
	require.NoError(t, f.destroy(r, "me"))
	requireCode(t, codes.NotFound, second(f.get(r)))

	t.Log("TeardownAndDestroy returns once the last finalizer is off")
	sent.Metadata.Finalizers = []string{"hold"}
	f.create(sent)
	done := make(chan error)
	go func() {
		done <- second(f.state.TeardownAndDestroy(f.ctx, &cosi.TeardownAndDestroyRequest{Namespace: "default", Type: classType, Id: "c"}))
	}()
	f.Await("the teardown", func() bool { r, _ = f.get(sent); return r.Metadata.Phase == "tearingDown" })
	r.Metadata.Finalizers = nil
	require.NoError(t, second(update(r, "", nil)))
	require.NoError(t, <-done)
	requireCode(t, codes.NotFound, second(f.get(r)))

	t.Log("malformed and forbidden writes")
	for code, changes := range map[codes.Code][]func(*cosi.Resource){
		codes.InvalidArgument: {
			func(r *cosi.Resource) { r.Metadata = nil }, func(r *cosi.Resource) { r.Metadata.Phase = "" },
			func(r *cosi.Resource) { r.Metadata.Version = "x" }, func(r *cosi.Resource) { r.Spec.ProtoSpec = []byte{0xff} },
		},
		codes.PermissionDenied: {
			func(r *cosi.Resource) { r.Metadata.Type = resource.Machines.Type }, func(r *cosi.Resource) { r.Metadata.Type = "Things.example.com" },
		},
	} {
		for _, change := range changes {
			r := class("c")
			change(r)
			requireCode(t, code, second(f.state.Create(f.ctx, &cosi.CreateRequest{Resource: r})))
		}
	}
	_, err = f.state.Create(f.ctx, &cosi.CreateRequest{Resource: class(strings.Repeat("é", 1<<20))})
	requireCode(t, codes.InvalidArgument, err)
	require.True(t, strings.HasPrefix(status.Convert(err).Message(), "failed to validate: "))
	require.Less(t, proto.Size(status.Convert(err).Proto()), 32<<10, "a refusal travels in a header")
}

func TestQueries(t *testing.T) {
	f := start(t)
	f.apply(class("c"), class("b", "mem", "64GiB", "zone", "y"), class("a", "mem", "2G", "zone", "x"), class("d", "mem", "lots"))
	term := func(key string, op cosi.LabelTerm_Operation, invert bool, values ...string) *cosi.LabelTerm {
		return &cosi.LabelTerm{Key: key, Op: op, Invert: invert, Value: values}
	}
	all := func(terms ...*cosi.LabelTerm) *cosi.ListOptions {
		return &cosi.ListOptions{LabelQuery: []*cosi.LabelQuery{{Terms: terms}}}
	}
	zoneX := term("zone", cosi.LabelTerm_EQUAL, false, "x")
	for options, want := range map[*cosi.ListOptions]string{
		{}:         "abcd",
		all(zoneX): "a",
		all(term("zone", cosi.LabelTerm_EXISTS, false)):                                              "ab",
		all(term("zone", cosi.LabelTerm_Operation(2), false)):                                        "cd",
		all(term("zone", cosi.LabelTerm_EQUAL, true, "x")):                                           "bcd",
		all(term("zone", cosi.LabelTerm_EQUAL, false)):                                               "",
		all(term("zone", cosi.LabelTerm_IN, true, "x", "y")):                                         "cd",
		all(term("zone", cosi.LabelTerm_LT, false, "y")):                                             "a",
		all(term("zone", cosi.LabelTerm_LTE, true, "x")):                                             "b",
		all(term("mem", cosi.LabelTerm_LT_NUMERIC, false, "2gi")):                                    "a",
		all(term("mem", cosi.LabelTerm_LTE_NUMERIC, true, "2000M")):                                  "b",
		all(zoneX, term("mem", cosi.LabelTerm_EQUAL, false, "64GiB")):                                "",
		{LabelQuery: append(all(zoneX).LabelQuery, all(term("mem", 0, true)).LabelQuery...)}:         "ac",
		{LabelQuery: all(term("mem", 0, false)).LabelQuery, IdQuery: &cosi.IDQuery{Regexp: "[b-d]"}}: "bd",
	} {
		found, err := f.list(classType, options)
		require.NoError(t, err)
		ids := ""
		for _, r := range found {
			ids += r.Metadata.Id
		}
		require.Equal(t, want, ids, "%v", options)
	}
	requireCode(t, codes.Unimplemented, second(f.list(classType, all(term("zone", 99, false)))))
	requireCode(t, codes.InvalidArgument, second(f.list(classType, &cosi.ListOptions{IdQuery: &cosi.IDQuery{Regexp: "("}})))
}

func TestWhatOmnictlReadsFirst(t *testing.T) {
	f := start(t)
	r, err := f.get(wire(resource.SysVersions.New("current", &omni.SysVersionSpec{})))
	require.NoError(t, err)
	require.Equal(t, "ephemeral", r.Metadata.Namespace)
	require.Contains(t, r.Spec.YamlSpec, "backendapiversion: 2")
	require.Contains(t, r.Spec.YamlSpec, "backendversion: v1.10.")

	definitions, err := f.list(resource.ResourceDefinitions.Type, nil)
	require.NoError(t, err)
	named := map[string][]string{}
	for _, d := range definitions {
		var spec cosi.ResourceDefinitionSpec
		require.NoError(t, proto.Unmarshal(d.Spec.ProtoSpec, &spec))
		require.Equal(t, strings.ToLower(spec.ResourceType), d.Metadata.Id)
		require.Contains(t, d.Spec.YamlSpec, "allAliases:")
		for _, alias := range spec.AllAliases {
			named[alias] = append(named[alias], spec.DisplayType)
		}
		all, err := f.list(spec.ResourceType, nil)
		require.NoError(t, err, "every type can be listed, Notifications too")
		require.False(t, slices.ContainsFunc(all, func(r *cosi.Resource) bool { return r.Spec.YamlSpec == "" }))
	}
	for _, alias := range []string{"machinesetnode", "msn", "msns", "machinesetnodes", "machinesetnodes.omni", "machinesetnodes.omni.sidero"} {
		require.Equal(t, []string{"MachineSetNode"}, named[alias], alias)
	}
	require.Equal(t, []string{"ResourceDefinition"}, named["rd"])
	require.Equal(t, []string{"Notification"}, named["notifications"])
	require.Greater(t, len(named["ms"]), 1)
}

func TestOmnisOwnSyncAndDelete(t *testing.T) {
	f := start(t)
	parts := template(someMachine, patch("400-set", "machine: {}", resource.LabelMachineSet, "prod-control-planes"), patch("200-all", "machine: {}"))
	cluster, set, node, setPatch, clusterPatch := parts[0], parts[1], parts[2], parts[3], parts[4]
	for _, r := range []*cosi.Resource{cluster, setPatch, clusterPatch, set, node} {
		require.NotEmpty(t, f.create(r).Spec.YamlSpec)
	}
	require.NoError(t, second(f.get(wire(resource.ClusterStatuses.New("prod", &omni.ClusterStatusSpec{})))), "a status exists once its write returns")
	awaitReleased := func(r *cosi.Resource) {
		w := f.watch(&cosi.WatchRequest{Type: r.Metadata.Type, Id: &r.Metadata.Id, ApiVersion: 1})
		for len(w.next().Resource.Metadata.Finalizers) > 0 {
			continue
		}
	}

	requireCode(t, codes.FailedPrecondition, f.destroy(set, ""))
	require.NoError(t, second(f.state.Teardown(f.ctx, &cosi.TeardownRequest{Namespace: "default", Type: set.Metadata.Type, Id: set.Metadata.Id})))
	awaitReleased(set)
	require.NoError(t, f.destroy(set, ""))
	requireCode(t, codes.NotFound, second(f.get(node)))
	requireCode(t, codes.NotFound, second(f.get(setPatch)))

	t.Log("an older client tears down with an update")
	f.create(set)
	stored, err := f.get(cluster)
	require.NoError(t, err)
	stored.Metadata.Phase = "tearingDown"
	require.NoError(t, second(f.state.Update(f.ctx, &cosi.UpdateRequest{NewResource: stored})))
	awaitReleased(cluster)
	require.NoError(t, f.destroy(cluster, ""))
	for _, r := range append(parts, wire(resource.ClusterStatuses.New("prod", &omni.ClusterStatusSpec{}))) {
		requireCode(t, codes.NotFound, second(f.get(r)))
	}
}
