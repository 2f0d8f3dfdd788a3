// Package kubeapi is the Kubernetes API of a simulated cluster, in two forms: a light one that
// keeps its objects on the node network, and a real kube-apiserver on an embedded etcd.
//
// Neither has controllers: nothing schedules pods or collects garbage. The light API stores
// objects without validating them and authorizes only the group system:masters. Simulated kubelets
// use both through the same Client.
package kubeapi

import (
	"path"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// kind is a type of object and its place in the API.
type kind struct {
	schema.GroupVersionKind
	plural     string
	namespaced bool
	shortNames []string
}

var builtinKinds = func() (kinds []kind) {
	// A "*" marks a kind without a namespace, and a short name follows a colon.
	for _, group := range [][2]string{
		{"v1", `*Node:no *Namespace:ns *PersistentVolume:pv Pod:po ConfigMap:cm Secret Service:svc ServiceAccount:sa
			Endpoints:ep Event:ev PersistentVolumeClaim:pvc LimitRange ResourceQuota`},
		{"apps/v1", "DaemonSet:ds Deployment:deploy ReplicaSet:rs StatefulSet:sts"},
		{"batch/v1", "Job CronJob:cj"},
		{"policy/v1", "PodDisruptionBudget:pdb"},
		{"rbac.authorization.k8s.io/v1", "*ClusterRole *ClusterRoleBinding Role RoleBinding"},
		{"networking.k8s.io/v1", "*IngressClass Ingress:ing NetworkPolicy:netpol"},
		{"storage.k8s.io/v1", "*StorageClass:sc *CSIDriver"},
		{"scheduling.k8s.io/v1", "*PriorityClass:pc"},
		{"node.k8s.io/v1", "*RuntimeClass"},
		{"coordination.k8s.io/v1", "Lease"},
		{"autoscaling/v2", "HorizontalPodAutoscaler:hpa"},
		{"admissionregistration.k8s.io/v1", "*MutatingWebhookConfiguration *ValidatingWebhookConfiguration"},
		{"apiextensions.k8s.io/v1", "*CustomResourceDefinition:crd"},
	} {
		for entry := range strings.FieldsSeq(group[1]) {
			entry, clusterWide := strings.CutPrefix(entry, "*")
			name, short, _ := strings.Cut(entry, ":")
			gvk := schema.FromAPIVersionAndKind(group[0], name)
			plural, _ := meta.UnsafeGuessKindToResource(gvk)
			kinds = append(kinds, kind{gvk, plural.Resource, !clusterWide, strings.Fields(short)})
		}
	}
	return kinds
}()

// scheme has the Go types of the built-in kinds, which protobuf bodies and strategic merges need.
var scheme = sync.OnceValue(func() *runtime.Scheme {
	groups := runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, policyv1.AddToScheme,
		rbacv1.AddToScheme, networkingv1.AddToScheme, storagev1.AddToScheme, schedulingv1.AddToScheme,
		nodev1.AddToScheme, coordinationv1.AddToScheme, autoscalingv2.AddToScheme, admissionv1.AddToScheme,
	)
	types := runtime.NewScheme()
	utilruntime.Must(groups.AddToScheme(types))
	return types
})

// definition is the part of a CustomResourceDefinition that names a kind.
type definition struct {
	Spec struct {
		Group string
		Scope string
		Names struct {
			Kind, Plural string
			ShortNames   []string
		}
		Versions []struct{ Name string }
	}
}

func customKinds(definitions []definition) (kinds []kind) {
	for _, d := range definitions {
		for _, version := range d.Spec.Versions {
			gvk := schema.GroupVersionKind{Group: d.Spec.Group, Version: version.Name, Kind: d.Spec.Names.Kind}
			kinds = append(kinds, kind{gvk, d.Spec.Names.Plural, d.Spec.Scope == "Namespaced", d.Spec.Names.ShortNames})
		}
	}
	return kinds
}

func (k kind) root() string {
	if k.Group == "" {
		return "/api/" + k.Version
	}
	return path.Join("/apis", k.Group, k.Version)
}

func (k kind) collection(namespace string) string {
	if k.namespaced && namespace != "" {
		return path.Join(k.root(), "namespaces", namespace, k.plural)
	}
	return path.Join(k.root(), k.plural)
}

func (k kind) resource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.plural}
}
