// Package manifest reads Kubernetes objects from YAML. It does no I/O, so manifests can be checked
// when they are written, long before there is a cluster to take them.
package manifest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
)

// Parse returns the objects of a manifest, with lists flattened. Its error is yamlfile.Problems.
func Parse(name, text string) ([]*unstructured.Unstructured, error) {
	documents, err := yamlfile.Parse(name, []byte(text))
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	var problems yamlfile.Problems
	for _, document := range documents {
		items := []*yaml.Node{document}
		if kind, list := yamlfile.Lookup(document, "kind"), yamlfile.Lookup(document, "items"); kind != nil && kind.Value == "List" && list != nil {
			items = list.Content
		}
		for _, item := range items {
			object, ok := decode(item)
			if !ok || object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
				problems = append(problems, yamlfile.Problem{
					File: name, Line: item.Line, Message: "this document is not a Kubernetes object", Fix: "give it apiVersion, kind and metadata.name",
				})
			}
			objects = append(objects, object)
		}
	}
	return objects, problems.Err()
}

// ParseJob returns the one Job that a health check holds. It needs no name.
func ParseJob(name, text string) (*unstructured.Unstructured, error) {
	documents, err := yamlfile.Parse(name, []byte(text))
	if err != nil {
		return nil, err
	}
	if len(documents) == 1 {
		if job, ok := decode(documents[0]); ok && job.GetKind() == "Job" && yamlfile.Lookup(documents[0], "spec", "template") != nil {
			job.SetAPIVersion("batch/v1")
			return job, nil
		}
	}
	return nil, yamlfile.Problems{{File: name, Message: "a health check must be exactly one Kubernetes Job", Fix: "write kind: Job with a spec.template"}}
}

func decode(node *yaml.Node) (*unstructured.Unstructured, bool) {
	object := &unstructured.Unstructured{}
	text, err := yaml.Marshal(node)
	return object, err == nil && kubeyaml.Unmarshal(text, &object.Object) == nil
}

// Objects returns what Roost records of objects.
func Objects(objects []*unstructured.Unstructured) []fleet.Object {
	var recorded []fleet.Object
	for _, object := range objects {
		retention, _, _ := unstructured.NestedString(object.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
		recorded = append(recorded, fleet.Object{ObjectRef: Ref(object), DeletesClaims: retention == "Delete"})
	}
	return recorded
}

// Ref names an object.
func Ref(object *unstructured.Unstructured) fleet.ObjectRef {
	kind := object.GroupVersionKind()
	return Plain(fleet.ObjectRef{Group: kind.Group, Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName()})
}

// clusterWide has Kubernetes's own kinds without a namespace, to which charts often give one.
var clusterWide = strings.Fields(`Namespace Node PersistentVolume CustomResourceDefinition ClusterRole ClusterRoleBinding StorageClass
	CSIDriver VolumeSnapshotContent IngressClass PriorityClass RuntimeClass APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration`)

// Plain drops a namespace that says nothing, so that writing it out changes no name.
func Plain(ref fleet.ObjectRef) fleet.ObjectRef {
	builtIn := ref.Group == "" || strings.HasSuffix(ref.Group, ".k8s.io")
	hasNoNamespace := builtIn && slices.Contains(clusterWide, ref.Kind)
	if ref.Namespace == "default" || hasNoNamespace {
		ref.Namespace = ""
	}
	return ref
}

// Group returns what a KubernetesManifestGroup declares, without reading its objects.
func Group(r *resource.Resource) fleet.Manifest {
	spec := resource.KubernetesManifestGroups.Spec(r)
	return fleet.Manifest{
		ID: r.ID, Name: GroupName(r), Data: spec.Data, Revision: fleet.HashConfig([]byte(spec.Mode.String() + spec.Data)),
		Once: spec.Mode == omni.KubernetesManifestGroupSpec_ONE_TIME,
	}
}

var weight = regexp.MustCompile(`^\d+-`)

// GroupName returns a group's annotation "name", or else the end of its ID. Templates write that
// as WEIGHT-cluster-CLUSTER-NAME, and Terraform as WEIGHT-CLUSTER-NAME.
func GroupName(r *resource.Resource) string {
	cluster, rest := r.Labels[resource.LabelCluster], weight.ReplaceAllString(r.ID, "")
	name, byTemplate := strings.CutPrefix(rest, "cluster-"+cluster+"-")
	if !byTemplate {
		name = strings.TrimPrefix(rest, cluster+"-")
	}
	return cmp.Or(r.Annotations[resource.AnnotationName], name, r.ID)
}

// Resolve fills in the objects of a copy of each group. It fails rather than take a group for
// empty, since its objects would then be deleted.
func Resolve(groups []fleet.Manifest) ([]fleet.Manifest, error) {
	var resolved []fleet.Manifest
	for _, group := range groups {
		objects, err := Parse(group.ID, group.Data)
		if err != nil {
			return nil, err
		}
		group.Objects = Objects(objects)
		resolved = append(resolved, group)
	}
	return resolved, nil
}
