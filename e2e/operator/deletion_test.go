package operator

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

const adopter = `{apiVersion: omni.gitops.dev/v1alpha1, kind: OmniCluster,
  metadata: {name: edge, namespace: %s, annotations: {omni.gitops.dev/adopt: "true"}},
  spec: {talosVersion: v1.12.6, kubernetesVersion: 1.34.1, controlPlane: {replicas: 1, machineSelector: {}}}}`

func TestOnlyItsOwnDeletionResetsACluster(t *testing.T) {
	testtool.Program(t, "kube-controller-manager")
	testtool.Binary(t, "roost-operator")
	s := newSite(t)
	machine := s.boot(1, 16, "")[0]
	install := func() { s.run("kubectl", "apply", "--server-side", "-k", base) }
	for _, namespace := range []string{"flux-system", "tenant"} {
		s.run("kubectl", "create", "namespace", namespace)
	}
	install()
	s.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
	s.startCollectors()
	operator := s.startPod(home, "roost-operator")

	declare := func(key kube.ObjectKey) {
		s.run("kubectl", "apply", "-f", s.file(fmt.Sprintf(adopter, key.Namespace)))
		s.awaitReason(key, "Ready")
	}
	requireLeftRunning := func(key kube.ObjectKey, because string) {
		t.Helper()
		s.roost.Await(key.String()+" to go", func() bool { return s.cluster(key).UID == "" })
		require.Zero(t, machine.State().Resets, because)
		require.Equal(t, resource.Running, s.resource(resource.Clusters.Ref("edge")).Phase)
		require.NotEmpty(t, s.secret("flux-system", "edge-kubeconfig").UID)
		s.roost.Await("the log to say why", func() bool { return strings.Contains(operator.log.String(), "keeps running, because "+because) })
	}

	tenant := kube.ObjectKey{Namespace: "tenant", Name: "edge"}
	declare(tenant)
	s.run("kubectl", "delete", "namespace", "tenant", "--wait=false")
	requireLeftRunning(tenant, "its namespace")

	// The garbage collector takes its finalizer off before the operator has seen it.
	declare(edge)
	operator.stop()
	s.run("kubectl", "delete", "omnicluster", "edge", "-n", home, "--cascade=orphan", "--wait=false")
	s.roost.Await("the garbage collector", func() bool { return len(s.cluster(edge).Finalizers) == 1 })
	operator = s.startPod(home, "roost-operator")
	requireLeftRunning(edge, "its OmniCluster was deleted with --cascade=orphan")
	s.awaitEvent(`Warning +Orphaned.*omni.gitops.dev/adopt.*roost cluster delete edge --force`)

	// Without the right to read the definition, the operator waits.
	declare(edge)
	s.run("kubectl", "delete", "clusterrole", "roost-operator-"+home+"-definition")
	s.roost.Await("the right to go", func() bool {
		_, err := s.try("kubectl", "auth", "can-i", "get", "crd/omniclusters.omni.gitops.dev", "--as=system:serviceaccount:"+home+":roost-operator")
		return err != nil
	})
	s.run("kubectl", "delete", "crd", "omniclusters.omni.gitops.dev", "--wait=false")
	require.Contains(t, s.awaitReason(edge, "DeletionUnclear"), `grant it get on customresourcedefinitions "omniclusters.omni.gitops.dev"`)
	s.run("kubectl", "apply", "--server-side", "-f", base+"/rbac.yaml")
	requireLeftRunning(edge, "the definition")
	s.run("kubectl", "wait", "--for=delete", "crd/omniclusters.omni.gitops.dev", "--timeout=2m")

	install()
	s.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
	addManifestGroup(s)
	declare(edge)
	s.awaitEvent(`Warning +Deleting.*left the manifests: ConfigMap/old`)

	// Argo CD prunes in the foreground, which takes the Machines first.
	s.run("kubectl", "delete", "omnicluster", "edge", "-n", home, "--cascade=foreground")
	require.Equal(t, 1, machine.State().Resets)
	s.requireNoRemains("edge")
}

// addManifestGroup makes the orphan look like omnictl's work, with a group that has been applied.
func addManifestGroup(s *site) {
	group := resource.KubernetesManifestGroups.New("400-edge-old", &omni.KubernetesManifestGroupSpec{
		Data: "{apiVersion: v1, kind: ConfigMap, metadata: {name: old, namespace: default}}", Mode: omni.KubernetesManifestGroupSpec_FULL,
	})
	group.Labels[resource.LabelCluster] = "edge"
	require.NoError(s.t, s.roost.Store().Update(s.t.Context(), func(tx *store.Tx) error {
		clusters := store.Resources(resource.Clusters.Type)
		cluster := clusters.Get(tx, "edge").Clone()
		delete(cluster.Annotations, resource.AnnotationManager)
		clusters.Put(tx, cluster.ID, cluster)
		store.Resources(group.Type).Put(tx, group.ID, group)
		return nil
	}))
	s.roost.Await("the manifest", func() bool {
		return store.Clusters.Get(s.roost.Store().Snapshot(), "edge").Manifests[group.ID].Revision != ""
	})
}

// startCollectors runs the controllers that carry out cascades and empty deleted namespaces.
func (s *site) startCollectors() {
	cmd := exec.CommandContext(s.t.Context(), testtool.Program(s.t, "kube-controller-manager"), "--kubeconfig="+s.admin,
		"--controllers=garbage-collector-controller,namespace-controller", "--leader-elect=false", "--secure-port=0")
	cmd.Env = []string{}
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
}

func (s *site) awaitEvent(pattern string) {
	s.t.Helper()
	s.roost.Await("an event like "+pattern, func() bool {
		return regexp.MustCompile(pattern).MatchString(s.run("kubectl", "events", "-n", home))
	})
}
