package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// definitionWait is how long a kind that was just defined may take to be served.
const definitionWait = 10 * time.Second

var errNoSuchKind = errors.New("the cluster has no such kind")

// catalogue finds the resource behind a kind, asking only about the groups that are used.
type catalogue struct {
	*client
	served map[schema.GroupVersion][]metav1.APIResource
}

func (c *client) catalogue() catalogue {
	return catalogue{c, map[schema.GroupVersion][]metav1.APIResource{}}
}

// collection is where the objects of one kind and namespace are.
type collection struct {
	dynamic.ResourceInterface
	namespaced bool
}

func (c catalogue) find(ctx context.Context, kind schema.GroupVersionKind, namespace string) (collection, error) {
	isKind := func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") }
	group := kind.GroupVersion()
	if !slices.ContainsFunc(c.served[group], isKind) {
		root := "/apis"
		if group.Group == "" {
			root = "/api"
		}
		var list metav1.APIResourceList
		if err := getJSON(ctx, c.client, &list, root, group.String()); err != nil {
			return collection{}, err
		}
		c.served[group] = list.APIResources
	}
	at := slices.IndexFunc(c.served[group], isKind)
	if at < 0 {
		return collection{}, errNoSuchKind
	}
	found := c.served[group][at]
	all := c.objects.Resource(group.WithResource(found.Name))
	if found.Namespaced {
		return collection{all.Namespace(cmp.Or(namespace, metav1.NamespaceDefault)), true}, nil
	}
	return collection{all, false}, nil
}

// getJSON leaves into as it is when the path does not exist.
func getJSON[T any](ctx context.Context, c *client, into *T, path ...string) error {
	body, err := c.rest.Get().AbsPath(path...).DoRaw(ctx)
	if err != nil {
		return ignoreMissing(err)
	}
	return json.Unmarshal(body, into)
}

// foundation ranks the kinds that others depend on first.
func foundation(kind string) int {
	if kind == "Namespace" || kind == "CustomResourceDefinition" {
		return 0
	}
	return 1
}

// PartlyApplied is the first failure of an Apply, with the objects that were applied all the same.
type PartlyApplied struct {
	First   error
	Applied []*unstructured.Unstructured
}

func (e *PartlyApplied) Error() string { return e.First.Error() }
func (e *PartlyApplied) Unwrap() error { return e.First }

// Apply goes on after a failure, so that one bad object holds up no other.
func (c *client) Apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	objects = slices.Clone(objects)
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return foundation(a.GetKind()) - foundation(b.GetKind()) })
	kinds := c.catalogue()
	var outcome PartlyApplied
	var definedAt time.Time
	for _, object := range objects {
		target, err := kinds.find(ctx, object.GroupVersionKind(), object.GetNamespace())
		for errors.Is(err, errNoSuchKind) && time.Since(definedAt) < definitionWait && tasks.Sleep(ctx, 200*time.Millisecond) {
			target, err = kinds.find(ctx, object.GroupVersionKind(), object.GetNamespace())
		}
		if err == nil {
			_, err = target.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		}
		if object.GetKind() == "CustomResourceDefinition" {
			definedAt = time.Now()
		}
		if object.GetKind() == "Secret" && apierrors.ReasonForError(err) != metav1.StatusReasonNotFound && err != nil {
			err = fmt.Errorf("the API refused it (%s)", cmp.Or(apierrors.ReasonForError(err), "no reason given")) // its message may quote the value
		}
		if err == nil {
			outcome.Applied = append(outcome.Applied, object)
		} else if outcome.First == nil {
			outcome.First = fmt.Errorf("%s %q: %w", object.GetKind(), object.GetName(), brief(err))
		}
	}
	if outcome.First != nil {
		return &outcome
	}
	return nil
}

func (c *client) Existing(ctx context.Context, objects []fleet.ObjectRef) (fleet.ObjectSet, error) {
	kinds, existing := c.catalogue(), fleet.ObjectSet{}
	for _, object := range objects {
		var found *unstructured.Unstructured
		target, err := kinds.findAnyVersion(ctx, object)
		if err == nil {
			found, err = target.Get(ctx, object.Name, metav1.GetOptions{})
		}
		switch {
		case err == nil:
			existing[object] = found.GetDeletionTimestamp() == nil
		case !errors.Is(err, errNoSuchKind) && !apierrors.IsNotFound(err):
			return nil, fmt.Errorf("look for %s: %w", object, brief(err))
		}
	}
	return existing, nil
}

func (c *client) Delete(ctx context.Context, objects []fleet.ObjectRef, kept fleet.ObjectSet) (failed fleet.ObjectSet, first error) {
	objects = slices.Clone(objects)
	slices.SortStableFunc(objects, func(a, b fleet.ObjectRef) int { return foundation(b.Kind) - foundation(a.Kind) })
	anywhere := func(object fleet.ObjectRef) fleet.ObjectRef {
		object.Namespace = ""
		return object
	}
	keptAnywhere := fleet.ObjectSet{}
	for object := range kept {
		keptAnywhere[anywhere(object)] = true
	}
	kinds, failed := c.catalogue(), fleet.ObjectSet{}
	for _, object := range objects {
		target, err := kinds.findAnyVersion(ctx, object)
		keptClusterWide := !target.namespaced && keptAnywhere[anywhere(object)]
		if spared := kept[object] || keptClusterWide; err == nil && !spared {
			err = ignoreMissing(target.Delete(ctx, object.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
		}
		if err != nil && !errors.Is(err, errNoSuchKind) {
			failed[object], first = true, cmp.Or(first, fmt.Errorf("%s: %w", object, brief(err)))
		}
	}
	return failed, first
}

// findAnyVersion finds where an object is, in whichever version the cluster serves its kind.
func (c catalogue) findAnyVersion(ctx context.Context, object fleet.ObjectRef) (collection, error) {
	group := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}
	if object.Group != "" {
		if err := getJSON(ctx, c.client, &group, "/apis", object.Group); err != nil {
			return collection{}, err
		}
	}
	for _, served := range group.Versions {
		target, err := c.find(ctx, schema.GroupVersionKind{Group: object.Group, Version: served.Version, Kind: object.Kind}, object.Namespace)
		if !errors.Is(err, errNoSuchKind) {
			return target, err
		}
	}
	return collection{}, errNoSuchKind
}
