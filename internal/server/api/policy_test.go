package api_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
	"github.com/roostmetal/roost/proto/talos/machine"
)

// clusterOf is a cluster of one machine that has kernel arguments.
func clusterOf(name, id string) []*cosi.Resource {
	set := resource.ControlPlanesID(name)
	labels := []string{resource.LabelCluster, name, resource.LabelControlPlane, ""}
	return []*cosi.Resource{
		wire(resource.Clusters.New(name, &omni.ClusterSpec{TalosVersion: "1.12.6", KubernetesVersion: "1.34.1"})),
		wire(resource.MachineSets.New(set, &omni.MachineSetSpec{}), labels...),
		wire(resource.KernelArgs.New(id, &omni.KernelArgsSpec{})),
		wire(resource.MachineSetNodes.New(id, &omni.MachineSetNodeSpec{}), append(labels, resource.LabelMachineSet, set)...),
	}
}

func patchFor(cluster, id string, labels ...string) *cosi.Resource {
	return wire(resource.ConfigPatches.New(id, &omni.ConfigPatchSpec{Data: "machine: {}"}), append(labels, resource.LabelCluster, cluster)...)
}

func (f *fixture) ids(fullType string) (ids []string) {
	all, err := f.list(fullType, nil)
	require.NoError(f.t, err)
	for _, r := range all {
		ids = append(ids, r.Metadata.Id)
	}
	return ids
}

func TestAPolicyOpensOnlyItsClusters(t *testing.T) {
	f := start(t)
	machines := f.Boot(sim.Options{Count: 3})
	mine, theirs, spare := machines[0].UUID(), machines[1].UUID(), machines[2].UUID()
	f.AwaitMachines(resource.LabelReadyToUse, 3)
	f.apply(append(clusterOf("prod", theirs), patchFor("prod", "theirs"), policyOf(grant("test-none", "Admin", "dev")))...)
	c := f.Client(f.Key("None"))
	user := &fixture{f.Server, t, f.ctx, cosi.NewStateClient(c.Conn()), roost.NewRoostServiceClient(c.Conn())}
	require.NoError(t, second(user.roost.Apply(f.ctx, &roost.ApplyRequest{PruneCluster: "dev", Resources: clusterOf("dev", mine)})))
	version := func(talos client.Talos) error { return second(talos.Machine().Version(f.ctx, &emptypb.Empty{})) }
	f.Await("both clusters", func() bool {
		return machines[0].State().Ready && machines[1].State().Ready &&
			version(f.Admin.Talos().Cluster("dev")) == nil && version(f.Admin.Talos().Cluster("prod")) == nil
	})

	require.Equal(t, []string{"create test-none ok dev KernelArgs " + mine}, f.audited(&client.AuditFilter{Cluster: "dev", ResourceType: "KernelArgs"}))

	theirName := machines[1].State().Hostname // their patches may reboot it later
	require.NotEmpty(t, theirName)

	t.Log("reads show one cluster")
	require.Equal(t, []string{"dev"}, user.ids(resource.Clusters.Type))
	for _, fullType := range []string{resource.MachineStatuses.Type, resource.ClusterMachineStatuses.Type, resource.KernelArgs.Type} {
		require.Equal(t, []string{mine}, user.ids(fullType), fullType)
	}
	patches := func() *watcher {
		return user.watch(&cosi.WatchRequest{Type: resource.ConfigPatches.Type, ApiVersion: 1, Options: &cosi.WatchOptions{BootstrapContents: true}})
	}
	w := patches()
	require.Equal(t, cosi.EventType_BOOTSTRAPPED, w.next().EventType)
	f.create(patchFor("prod", "hidden"))
	user.create(patchFor("dev", "own"))
	w.expect("CREATED own@1")

	t.Log("nothing reaches another cluster, or the fleet")
	apply := func(r ...*cosi.Resource) error {
		return second(user.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: r}))
	}
	inDev := []string{resource.LabelCluster, "dev"}
	unsignedNode := metadata.AppendToOutgoingContext(f.ctx, "runtime", "Talos", "node", theirs)
	for name, err := range map[string]error{
		"get":                       second(user.get(patchFor("prod", "theirs"))),
		"watch by ID":               second(user.open(&cosi.WatchRequest{Type: resource.ConfigPatches.Type, Id: new("theirs")})),
		"create":                    apply(patchFor("prod", "new")),
		"relabel":                   apply(patchFor("dev", "theirs")),
		"preview a relabel":         second(user.roost.Apply(f.ctx, &roost.ApplyRequest{DryRun: true, Resources: []*cosi.Resource{patchFor("dev", "theirs")}})),
		"destroy":                   user.destroy(patchFor("prod", "theirs"), ""),
		"prune":                     second(user.roost.Apply(f.ctx, &roost.ApplyRequest{PruneCluster: "prod"})),
		"plan":                      second(user.roost.Plan(f.ctx, &roost.ApplyRequest{PruneCluster: "prod"})),
		"patch their machine":       apply(patchFor("dev", "sly", resource.LabelMachine, theirs)),
		"patch a free machine":      apply(patchFor("dev", "sly", resource.LabelMachine, spare)),
		"their kernel arguments":    apply(wire(resource.KernelArgs.New(theirs, &omni.KernelArgsSpec{Args: []string{"a"}}), inDev...)),
		"a free machine's":          apply(wire(resource.KernelArgs.New(spare, &omni.KernelArgsSpec{Args: []string{"a"}}), inDev...)),
		"force their machine out":   apply(wire(resource.NodeForceDestroyRequests.New(theirs, &omni.NodeForceDestroyRequestSpec{}), inDev...)),
		"take their machine":        apply(clusterOf("dev", theirs)[3]),
		"a class":                   apply(class("c", inDev...)),
		"the policy":                apply(policyOf()),
		"explain":                   second(user.roost.Explain(f.ctx, &roost.ExplainRequest{Subject: &roost.ExplainRequest_MachineId{MachineId: theirs}})),
		"their config":              second(c.Management().MachineConfig(f.ctx, theirs, false)),
		"secrets of its own":        second(c.Management().MachineConfig(f.ctx, mine, true)),
		"talosconfig":               second(c.Management().Talosconfig(f.ctx, client.TalosconfigOptions{Cluster: "prod"})),
		"Talos by cluster":          version(c.Talos().Cluster("prod")),
		"Talos by unsigned header":  call(unsignedNode, c.Conn(), "/machine.MachineService/Version"),
		"Talos among its own nodes": version(c.Talos().Nodes(mine, theirs)),
		"Talos on a free machine":   version(c.Talos().Node(spare)),
		"packet capture of its own": call(metadata.AppendToOutgoingContext(f.ctx, "runtime", "Talos", "node", mine), c.Conn(), "/machine.MachineService/PacketCapture"),
	} {
		assert.Equal(t, codes.PermissionDenied, status.Code(err), "%s: %v", name, err)
	}
	requireCode(t, codes.NotFound, version(c.Talos().Cluster("dev").Node(theirs)))
	requireCode(t, codes.NotFound, version(c.Talos().Node(theirName)))

	t.Log("each cluster has its own role, and a proxied change is on record")
	f.apply(policyOf(grant("test-none", "Operator", "dev"), grant("test-none", "Reader", "prod")))
	require.Equal(t, cosi.EventType_ERRORED, w.next().EventType, "the watch must start again to show more")
	require.Equal(t, []string{"dev", "prod"}, user.ids(resource.Clusters.Type))
	reboot := func(id string) error {
		return second(c.Talos().Node(id).Machine().Reboot(f.ctx, &machine.RebootRequest{}))
	}
	requireCode(t, codes.PermissionDenied, reboot(theirs))
	requireCode(t, codes.PermissionDenied, apply(patchFor("prod", "new")))
	f.Await("the reboot to be accepted", func() bool { return reboot(mine) == nil })
	require.Contains(t, f.audited(&client.AuditFilter{Search: "Reboot"}), "talos_access test-none ok dev Machines "+mine)
	require.Contains(t, f.audited(&client.AuditFilter{Search: "Reboot"}), "refusal test-none PermissionDenied prod Machines "+theirs)

	t.Log("a policy that fails its test is not stored; without one, the streams end")
	failing := resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{Tests: []*omni.AccessPolicyTest{{
		Name: "admins", User: &omni.AccessPolicyTest_User{Name: "a@example.com"}, Cluster: &omni.AccessPolicyTest_Cluster{Name: "dev"},
		Expected: &omni.AccessPolicyTest_Expected{Role: "Admin"},
	}}})
	require.ErrorContains(t, second(f.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: []*cosi.Resource{wire(failing)}})), `"admins" fails`)
	w = patches()
	logs, err := management.NewManagementServiceClient(c.Conn()).MachineLogs(f.ctx, &management.MachineLogsRequest{MachineId: theirs, Follow: true, TailLines: -1})
	require.NoError(t, err)
	require.NoError(t, second(logs.Recv()))
	require.NoError(t, f.destroy(policyOf(), ""))
	requireCode(t, codes.PermissionDenied, second(drain(w.stream, nil)))
	requireCode(t, codes.PermissionDenied, second(drain(logs, nil)))
}
