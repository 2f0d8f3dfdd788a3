package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

const (
	nodesPath           = "/api/v1/nodes"
	controlPlaneRole    = "node-role.kubernetes.io/control-plane"
	cordonedAnnotation  = "talos.dev/cordoned"
	schematicAnnotation = "extensions.talos.dev/schematic"
	runningPodPatch     = `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`
)

// nodeStatus is the machine's Node as last seen.
type nodeStatus struct{ exists, ready, unschedulable bool }

// kubelet keeps one Node up to date. It registers only when it starts, so a deleted Node stays away.
type kubelet struct {
	// registered is the start of the kubelet that has last done so, counted from 1.
	registered int
	labels     map[string]string
	// posted is when it last wrote the Node's status.
	posted time.Time
	// displaced is set while the Node shows another machine, which has the same host name.
	displaced bool
	mirrored  [len(staticPodKinds)]staticPod
}

func (k *kubelet) sync(ctx context.Context, client *kubeapi.Client, f facts) (nodeStatus, error) {
	if !f.kubelet.working() {
		return watchNode(ctx, client, f.hostname)
	}
	path, starting := nodesPath+"/"+f.hostname, k.registered != f.kubelet.starts
	node, err := kubeapi.Get[*corev1.Node](ctx, client, path)
	if apierrors.IsNotFound(err) {
		if !starting {
			return nodeStatus{}, nil
		}
		if err = kubeapi.Create(ctx, client, nodesPath, newNode(f)); err == nil {
			node, err = kubeapi.Get[*corev1.Node](ctx, client, path)
		}
	}
	if err != nil {
		return nodeStatus{}, err
	}
	// Two machines with one name take the Node from each other with each heartbeat.
	k.displaced = !starting && node.Status.NodeInfo.BootID != f.bootID && time.Since(k.posted) < f.heartbeat
	if k.displaced {
		return statusOf(node), nil
	}

	wanted, labels := node.DeepCopy(), nodeLabels(f)
	maps.DeleteFunc(wanted.Labels, func(key, _ string) bool { _, ours := k.labels[key]; return ours })
	wanted.Labels, wanted.Annotations = merged(wanted.Labels, labels), merged(wanted.Annotations, nodeAnnotations(f))
	if _, ours := wanted.Annotations[cordonedAnnotation]; ours && k.registered == 0 {
		wanted.Spec.Unschedulable = false
		delete(wanted.Annotations, cordonedAnnotation)
	}
	if !equality.Semantic.DeepEqual(node, wanted) {
		if err := kubeapi.Update(ctx, client, path, wanted); err != nil {
			return nodeStatus{}, err
		}
	}
	k.registered, k.labels = f.kubelet.starts, labels

	wanted.Status = reportedStatus(f)
	sameMachine := node.Status.NodeInfo == wanted.Status.NodeInfo && slices.Equal(node.Status.Addresses, wanted.Status.Addresses)
	if !sameMachine || kubeapi.NodeReadiness(node) != kubeapi.NodeReadiness(wanted) {
		wanted.ResourceVersion, k.posted = "", time.Now()
		if err := kubeapi.Update(ctx, client, path+"/status", wanted); err != nil {
			return nodeStatus{}, err
		}
	}
	if err = k.mirrorStaticPods(ctx, client, f); err == nil && f.real.Address != "" {
		err = runPods(ctx, client, f.hostname)
	}
	return statusOf(wanted), err
}

// watchNode is what Talos does by itself. It sees a Node that is Ready long after its kubelet has died.
func watchNode(ctx context.Context, client *kubeapi.Client, name string) (nodeStatus, error) {
	node, err := kubeapi.Get[*corev1.Node](ctx, client, nodesPath+"/"+name)
	if apierrors.IsNotFound(err) {
		return nodeStatus{}, nil
	} else if err != nil {
		return nodeStatus{}, err
	}
	return statusOf(node), nil
}

func statusOf(node *corev1.Node) nodeStatus {
	return nodeStatus{exists: true, ready: kubeapi.NodeReadiness(node) == corev1.ConditionTrue, unschedulable: node.Spec.Unschedulable}
}

func merged(base, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}

func nodeLabels(f facts) map[string]string {
	labels := map[string]string{corev1.LabelHostname: f.hostname, corev1.LabelOSStable: "linux", corev1.LabelArchStable: f.hardware.Arch}
	if f.controlPlane {
		labels[controlPlaneRole] = ""
	}
	return merged(labels, f.config.Machine.NodeLabels)
}

// nodeAnnotations has the image's schematic ID, whatever the config says under that name.
func nodeAnnotations(f facts) map[string]string {
	if f.schematic == "" {
		return f.config.Machine.Annotations
	}
	return merged(f.config.Machine.Annotations, map[string]string{schematicAnnotation: f.schematic})
}

func newNode(f facts) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.hostname, Labels: nodeLabels(f)}, Status: reportedStatus(f)}
	taints := f.config.Machine.NodeTaints
	if f.controlPlane && !f.config.Cluster.ScheduleOnControlPlanes {
		taints = merged(taints, map[string]string{controlPlaneRole: "NoSchedule"})
	}
	for _, key := range slices.Sorted(maps.Keys(taints)) {
		value, effect, hasValue := strings.Cut(taints[key], ":")
		if !hasValue {
			value, effect = "", value
		}
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return node
}

func reportedStatus(f facts) corev1.NodeStatus {
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "kubelet is posting ready status",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	if !f.cni {
		ready.Status, ready.Reason, ready.Message = corev1.ConditionFalse, "KubeletNotReady", "container runtime network not ready: cni plugin not initialized"
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *quantity.NewQuantity(int64(f.hardware.Cores), quantity.DecimalSI),
		corev1.ResourceMemory: *quantity.NewQuantity(int64(f.identity.Memory), quantity.BinarySI),
		corev1.ResourcePods:   *quantity.NewQuantity(110, quantity.DecimalSI),
	}
	return corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{ready}, Capacity: capacity, Allocatable: capacity,
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: f.kubelet.spec.nodeIP.String()}, {Type: corev1.NodeHostName, Address: f.hostname}},
		NodeInfo: corev1.NodeSystemInfo{
			SystemUUID: f.identity.UUID, BootID: f.bootID, KubeletVersion: nodeconfig.ImageTag(f.kubelet.spec.image),
			OSImage: fmt.Sprintf("Talos (%s)", f.talos), OperatingSystem: "linux", Architecture: f.hardware.Arch,
		},
	}
}

func (k *kubelet) mirrorStaticPods(ctx context.Context, client *kubeapi.Client, f facts) error {
	for i, running := range f.pods {
		if running == k.mirrored[i] || running == (staticPod{}) {
			continue
		}
		name := staticPodKinds[i].name
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Name: name + "-" + f.hostname, Namespace: metav1.NamespaceSystem,
				Labels: map[string]string{"k8s-app": name, "component": name, "tier": "control-plane"},
				Annotations: map[string]string{
					corev1.MirrorPodAnnotationKey: f.bootID,
					"talos.dev/config-version":    strconv.Itoa(running.configVersion), "talos.dev/secrets-version": running.secretsVersion,
				},
			},
			Spec: corev1.PodSpec{NodeName: f.hostname, Containers: []corev1.Container{{Name: name, Image: running.image}}},
		}
		if err := inOrder(
			func() error { return client.Delete(ctx, podPath(pod)) },
			func() error { return kubeapi.Create(ctx, client, "/api/v1/namespaces/kube-system/pods", pod) },
			func() error { return client.Patch(ctx, podPath(pod)+"/status", runningPodPatch) },
		); err != nil {
			return err
		}
		k.mirrored[i] = running
	}
	return nil
}

func podPath(pod *corev1.Pod) string {
	return "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
}

func podsOn(ctx context.Context, client *kubeapi.Client, node string) ([]corev1.Pod, error) {
	list, err := kubeapi.Get[corev1.PodList](ctx, client, "/api/v1/pods?fieldSelector=spec.nodeName%3D"+node)
	return list.Items, err
}

// runPods starts the pods that are bound to the node, and lets those that are deleted go.
func runPods(ctx context.Context, client *kubeapi.Client, node string) error {
	pods, err := podsOn(ctx, client, node)
	for i := 0; i < len(pods) && err == nil; i++ {
		if pod := &pods[i]; pod.DeletionTimestamp != nil {
			err = client.Delete(ctx, podPath(pod))
		} else if pod.Status.Phase == corev1.PodPending {
			err = client.Patch(ctx, podPath(pod)+"/status", runningPodPatch)
		}
	}
	return err
}

// drain cordons the node and evicts its pods. Like Talos, it goes on when that fails.
func (b *boot) drain(ctx context.Context) {
	var kube kubernetes
	var name string
	b.locked(func() { kube, name = b.services.kube, b.hostname() })
	if kube.client == nil || kube.upstream.etcd == 0 {
		return
	}
	if !kube.node.unschedulable {
		_ = kube.client.Patch(ctx, nodesPath+"/"+name, `{"metadata":{"annotations":{"`+cordonedAnnotation+`":"true"}},"spec":{"unschedulable":true}}`)
	}
	pods, _ := podsOn(ctx, kube.client, name)
	for _, pod := range pods {
		_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
		owner := metav1.GetControllerOf(&pod)
		if daemon := owner != nil && owner.Kind == "DaemonSet"; static || daemon {
			continue
		}
		_ = kubeapi.Create(ctx, kube.client, podPath(&pod)+"/eviction", policyv1.Eviction{
			TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
		})
	}
}
