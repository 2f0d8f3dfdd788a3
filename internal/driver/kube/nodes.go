package kube

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

type condition struct {
	Type, Status, Reason, Message string
}

func holds(conditions []condition, kind string) (condition, bool) {
	at := slices.IndexFunc(conditions, func(c condition) bool { return c.Type == kind && c.Status == "True" })
	if at < 0 {
		return condition{}, false
	}
	return conditions[at], true
}

type node struct {
	Metadata struct {
		Name        string
		Annotations drainNotes
	}
	Spec   struct{ Unschedulable bool }
	Status struct {
		Conditions []condition
		NodeInfo   struct{ KubeletVersion string }
	}
}

type pod struct {
	Metadata metav1.ObjectMeta
	Spec     struct{ NodeName string }
	Status   struct {
		Phase      string
		Conditions []condition
	}
}

// list reads only the fields that T has, which matters with thousands of Nodes.
func list[T any](ctx context.Context, c *client, path string, options metav1.ListOptions) ([]T, error) {
	result := c.rest.Get().AbsPath(path).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx)
	body, _ := result.Raw()
	if err := result.Error(); err != nil {
		return nil, brief(err)
	}
	var reply struct{ Items []T }
	err := json.Unmarshal(body, &reply)
	return reply.Items, err
}

func (c *client) Observe(ctx context.Context) fleet.Kubernetes {
	seen := fleet.Kubernetes{At: time.Now(), Nodes: map[string]fleet.Node{}}
	var nodes []node
	var pods []pod
	_, err := c.rest.Get().AbsPath("/readyz").DoRaw(ctx)
	if err == nil {
		nodes, err = list[node](ctx, c, "/api/v1/nodes", metav1.ListOptions{})
	}
	if err == nil {
		pods, err = list[pod](ctx, c, "/api/v1/namespaces/kube-system/pods", metav1.ListOptions{LabelSelector: "tier=control-plane"})
	}
	if err != nil {
		seen.Error = talos.Text(brief(err).Error())
		return seen
	}
	seen.Ready = true
	for _, n := range nodes {
		_, ready := holds(n.Status.Conditions, "Ready")
		seen.Nodes[n.Metadata.Name] = fleet.Node{Ready: ready, Kubelet: version.OfImage(n.Status.NodeInfo.KubeletVersion)}
	}
	for _, p := range pods {
		component, static := strings.CutSuffix(p.Metadata.Name, "-"+p.Spec.NodeName)
		if n, known := seen.Nodes[p.Spec.NodeName]; known && static {
			if n.Pods == nil {
				n.Pods = map[string]fleet.StaticPod{}
			}
			_, ready := holds(p.Status.Conditions, "Ready")
			n.Pods[component] = fleet.StaticPod{
				Ready: ready, Settings: p.Metadata.Annotations["talos.dev/config-version"], Keys: p.Metadata.Annotations["talos.dev/secrets-version"],
			}
			seen.Nodes[p.Spec.NodeName] = n
		}
	}
	return seen
}

// isNodeName reports whether a Node could have the name. It is a machine's own word, and goes into
// the paths of an administrator's requests.
func isNodeName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func (c *client) DeleteNode(ctx context.Context, name string) error {
	if !isNodeName(name) {
		return nil
	}
	return ignoreMissing(c.rest.Delete().AbsPath("/api/v1/nodes", name).Do(ctx).Error())
}

func ignoreMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return brief(err)
}
