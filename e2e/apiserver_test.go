package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// The API server is costly to start, so its checks share one cluster. It has no controller
// manager, and the test does that work by hand.
func TestRealAPIServer(t *testing.T) {
	t.Parallel()
	program := testtool.Program(t, "kube-apiserver")
	l := newLab(t)
	ms := l.bootWith(sim.Options{Count: 3, KubeAPIServer: program})
	c := cluster{controlPlanes: ms[:1], workers: ms[1:]}
	l.converge(c)

	require.True(t, l.network.EtcdClusters()[0].RealAPIServer)
	built, err := l.kube(name).Discovery().ServerVersion()
	require.NoError(t, err)
	printed, err := l.run(nil, "kube-apiserver", "--version")
	require.NoError(t, err)
	require.Contains(t, printed, built.GitVersion)
	require.Regexp(t, c.controlPlanes[0].State().Hostname+` +Ready +control-plane`, l.kubectl("get", "nodes"))

	checkServerChart(l)
	checkManifests(l, c)
	c = checkBlockedDrain(l, c)
	c = checkKubernetesUpgrade(l, c)
	checkHealthGate(l, c)
}

// The objects that Talos created have another field manager, which the update must get past.
func checkKubernetesUpgrade(l *lab, c cluster) cluster {
	c.kubernetes = "v1.34.2"
	l.converge(c)
	require.Contains(l.t, l.kubectl("get", "daemonset", "kube-proxy", "-n", "kube-system", "-o", "wide"), "kube-proxy:"+c.kubernetes)
	return c
}

func checkManifests(l *lab, c cluster) {
	t, api := l.t, l.kube(name)
	maps := api.CoreV1().ConfigMaps("apps")
	configMap := func(name, data string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: apps}, data: {%s}}", name, data)
	}
	declare := func(full, once string) {
		// The namespace and the definition come after what needs them.
		c.onKubernetes = fmt.Sprintf(`manifests:
  - name: full
    mode: full
    inline:
      - {apiVersion: example.com/v1, kind: Widget, metadata: {name: one, namespace: apps}}
      - %s
      - {apiVersion: v1, kind: Namespace, metadata: {name: apps}}
      - apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: widgets.example.com}
        spec:
          group: example.com
          scope: Namespaced
          names: {plural: widgets, kind: Widget}
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  - {name: once, mode: one-time, inline: [%s]}`, full, once)
		l.sync(c)
	}
	data := func(name string) map[string]string {
		found, err := maps.Get(t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		require.NoError(t, err)
		return found.Data
	}

	declare(configMap("kept", "a: one, b: one")+"\n      - "+configMap("dropped", "a: one"), configMap("seeded", "a: one"))
	l.settle(name)
	require.Equal(t, map[string]string{"a": "one", "b": "one"}, data("kept"))
	require.NotNil(t, data("dropped"))
	require.Equal(t, map[string]string{"a": "one"}, data("seeded"))
	require.NoError(t, api.CoreV1().RESTClient().Get().AbsPath("/apis/example.com/v1/namespaces/apps/widgets/one").Do(t.Context()).Error())

	for _, edited := range []string{"kept", "seeded"} {
		_, err := maps.Patch(t.Context(), edited, types.MergePatchType, []byte(`{"data":{"a":"mine","c":"mine"}}`), metav1.PatchOptions{FieldManager: "someone"})
		require.NoError(t, err)
	}
	declare(configMap("kept", "a: two"), configMap("seeded", "a: two"))
	l.settle(name)
	require.Equal(t, map[string]string{"a": "two", "c": "mine"}, data("kept"), "only the template's fields are set and pruned")
	require.Nil(t, data("dropped"))
	require.Equal(t, map[string]string{"a": "mine", "c": "mine"}, data("seeded"))

	// What the API server refuses is named, and costs nothing that was there.
	declare(configMap("Not_A_Name", "a: one"), configMap("seeded", "a: two"))
	l.until("the bad object is named", func() bool { return strings.Contains(l.awaitWait(name, fleet.WaitManifests).Message, "Not_A_Name") })
	require.NotNil(t, data("kept"))

	c.onKubernetes = ""
	planned := l.roost(l.templateCommand("plan", c)...)
	require.Contains(t, planned, `ConfigMap/apps/kept, of manifest group "full"`)
	require.NotContains(t, planned, "seeded")
	l.sync(c)
	wait := l.awaitWait(name, fleet.WaitDeletion)
	require.Contains(t, planned, wait.Remedy)
	require.Nil(t, data("kept"))
	require.NotNil(t, data("seeded"))

	// With no controller, a namespace that is deleted stays, with a time of deletion.
	deleted := func(path string) bool {
		var object metav1.PartialObjectMetadata
		body, err := api.CoreV1().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
		return apierrors.IsNotFound(err) || json.Unmarshal(body, &object) == nil && object.DeletionTimestamp != nil
	}
	const namespace, definition = "/api/v1/namespaces/apps", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com"
	require.False(t, deleted(namespace) || deleted(definition))
	require.Contains(t, l.refused("cluster", "deletions", name, "--confirm", "Namespace/apps,Namespace/default"), "nothing was decided")
	l.roost("cluster", "deletions", name, "--confirm", "Namespace/apps", "--keep", "CustomResourceDefinition/widgets.example.com")
	l.settle(name)
	require.True(t, deleted(namespace))
	require.False(t, deleted(definition))
}

func checkBlockedDrain(l *lab, c cluster) cluster {
	t, api, leaving := l.t, l.kube(name), c.workers[0]
	pods, budgets, labels := api.CoreV1().Pods("default"), api.PolicyV1().PodDisruptionBudgets("default"), map[string]string{"app": "db"}
	_, err := api.CoreV1().ServiceAccounts("default").Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	require.True(t, err == nil || apierrors.IsAlreadyExists(err), err)
	_, err = pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "db-0", Labels: labels},
		Spec:       corev1.PodSpec{NodeName: leaving.State().Hostname, Containers: []corev1.Container{{Name: "db", Image: "example.com/db:1"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	l.until("the pod runs", func() bool {
		pod, err := pods.Get(t.Context(), "db-0", metav1.GetOptions{})
		return err == nil && pod.Status.Phase == corev1.PodRunning
	})
	guard, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "db-guard"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(1)), Selector: &metav1.LabelSelector{MatchLabels: labels}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	setHealthy := func(healthy int32) {
		guard.Status = policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: guard.Generation, DesiredHealthy: 1, CurrentHealthy: healthy, ExpectedPods: healthy, DisruptionsAllowed: healthy - 1,
		}
		guard, err = budgets.UpdateStatus(t.Context(), guard, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	setHealthy(1)

	// A change that is taken back while its drain is blocked leaves no cordon behind.
	before := leaving.State().Counts
	withReboot := c
	withReboot.documents = []string{machineDocument(leaving.UUID(), patch("env", "machine: {env: {COLOUR: blue}}"))}
	l.sync(withReboot)
	l.awaitWait(name, fleet.WaitDrain, leaving)
	l.converge(c)

	c.workers = c.workers[1:]
	synced := l.start(l.templateCommand("sync", c)...)
	wait := l.awaitWait(name, fleet.WaitDrain, leaving)
	require.Contains(t, wait.Message, "default/db-0")
	require.Contains(t, wait.Message, "db-guard")
	require.Contains(t, l.roost("explain", "machine", leaving.UUID()), "default/db-0")
	pod, err := pods.Get(t.Context(), "db-0", metav1.GetOptions{})
	require.NoError(t, err)
	require.Nil(t, pod.DeletionTimestamp)
	require.Equal(t, before, leaving.State().Counts)

	setHealthy(2)
	l.succeeded(synced())
	l.requireReleased(leaving)
	l.verify(c)
	_, err = pods.Get(t.Context(), "db-0", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), "the pod was evicted: %v", err)
	return c
}

func checkHealthGate(l *lab, c cluster) {
	t, controlPlane, worker := l.t, c.controlPlanes[0], c.workers[0]
	// endJobs plays the Job controller until done. A result expires, so one may not be enough.
	endJobs := func(status, what string, done func() bool) {
		l.until(what, func() bool {
			jobs := l.kube(name).BatchV1().Jobs("default")
			list, err := jobs.List(t.Context(), metav1.ListOptions{})
			if err != nil {
				return false // the control plane is restarting
			}
			at := slices.IndexFunc(list.Items, func(job batchv1.Job) bool { return len(job.Status.Conditions) == 0 })
			if finished := done(); finished || at < 0 {
				return finished
			}
			_, err = jobs.Patch(t.Context(), list.Items[at].Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
			require.False(t, apierrors.IsInvalid(err), err)
			return false
		})
	}
	const (
		failed = `{"status":{"startTime":"2025-01-01T00:00:00Z","failed":1,"conditions":[
			{"type":"FailureTarget","status":"True"},{"type":"Failed","status":"True","message":"storage is degraded"}]}}`
		complete = `{"status":{"startTime":"2025-01-01T00:00:00Z","completionTime":"2025-01-01T00:00:01Z","succeeded":1,"conditions":[
			{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]}}`
	)
	c.talos, c.onKubernetes = "v1.12.7", `healthchecks:
  - name: storage
    interval: 5s
    job:
      apiVersion: batch/v1
      kind: Job
      spec: {template: {spec: {restartPolicy: Never, containers: [{name: check, image: example.com/check:1}]}}}`
	l.sync(c)

	endJobs(failed, "the failure is explained", func() bool {
		return strings.Contains(l.awaitWait(name, fleet.WaitHealthCheck).Message, "storage is degraded")
	})
	require.Zero(t, controlPlane.State().Upgrades)

	endJobs(complete, "the control plane is upgraded", func() bool { return controlPlane.State().Upgrades > 0 })
	l.awaitWait(name, fleet.WaitHealthCheck, worker)
	require.Equal(t, c.talos, controlPlane.State().Version)
	require.Zero(t, worker.State().Upgrades, "each machine needs a pass of its own")
	endJobs(complete, "the worker is upgraded", func() bool { return worker.State().Upgrades > 0 })
	l.verify(c)
}
