package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// terminationWait is how long one Drain waits for evicted pods before it names one.
	terminationWait = 20 * time.Second
	terminationPoll = 250 * time.Millisecond
)

// drainNotes are Roost's annotations on a Node. There they outlast a restart of Roost.
type drainNotes struct {
	// Cordoned marks a cordon as Roost's, so that one which a person made stays.
	Cordoned *string `json:"roost.dev/cordoned"`
	// Draining has the UIDs of the pods that were there when the drain began, separated by commas.
	// A pod that tolerates the cordon may be put straight back, and evicting that too would never end.
	Draining *string `json:"roost.dev/draining"`
}

// nodePatch is a merge patch. It removes the notes that are nil.
type nodePatch struct {
	Metadata struct {
		Annotations drainNotes `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec"`
}

// patchNode replaces Roost's notes, and the cordon unless that is nil.
func (c *client) patchNode(ctx context.Context, name string, notes drainNotes, cordon *bool) error {
	var patch nodePatch
	patch.Metadata.Annotations, patch.Spec.Unschedulable = notes, cordon
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return ignoreMissing(c.rest.Patch(types.MergePatchType).AbsPath("/api/v1/nodes", name).Body(body).Do(ctx).Error())
}

func (c *client) Uncordon(ctx context.Context, name string) error {
	if !isNodeName(name) {
		return nil
	}
	var current node
	if err := getJSON(ctx, c, &current, "/api/v1/nodes", name); err != nil {
		return err
	}
	switch notes := current.Metadata.Annotations; {
	case notes.Cordoned != nil:
		return c.patchNode(ctx, name, drainNotes{}, new(false))
	case notes.Draining != nil:
		return c.patchNode(ctx, name, drainNotes{}, nil)
	default:
		return nil
	}
}

func (c *client) Drain(ctx context.Context, name string) error {
	if !isNodeName(name) {
		return nil
	}
	uids, err := c.beginDrain(ctx, name)
	if err != nil {
		return failedRequest(err)
	}
	for deadline := time.Now().Add(terminationWait); ; {
		pods, err := c.movablePods(ctx, name)
		if err != nil {
			return failedRequest(err)
		}
		pods = slices.DeleteFunc(pods, func(p pod) bool { return !slices.Contains(uids, string(p.Metadata.UID)) })
		if len(pods) == 0 {
			return nil
		}
		if err := c.evictAll(ctx, pods); err != nil {
			return err
		}
		if time.Now().After(deadline) || !tasks.Sleep(ctx, terminationPoll) {
			return stillThere(pods, time.Now())
		}
	}
}

// beginDrain cordons a Node, and returns the UIDs of the pods to evict. It takes up a drain that has
// begun, unless someone has lifted the cordon since: any pod may have come then.
func (c *client) beginDrain(ctx context.Context, name string) ([]string, error) {
	var current node
	if err := getJSON(ctx, c, &current, "/api/v1/nodes", name); err != nil {
		return nil, fmt.Errorf("read its Node: %w", err)
	}
	notes := current.Metadata.Annotations
	if !current.Spec.Unschedulable {
		notes = drainNotes{Cordoned: new("true")}
		if err := c.patchNode(ctx, name, notes, new(true)); err != nil {
			return nil, fmt.Errorf("cordon it: %w", err)
		}
	}
	if notes.Draining != nil {
		return strings.Split(*notes.Draining, ","), nil
	}
	pods, err := c.movablePods(ctx, name)
	if err != nil || len(pods) == 0 {
		return nil, err
	}
	uids := make([]string, len(pods))
	for i, p := range pods {
		uids[i] = string(p.Metadata.UID)
	}
	notes.Draining = new(strings.Join(uids, ","))
	if err := c.patchNode(ctx, name, notes, nil); err != nil {
		return nil, fmt.Errorf("note its pods on its Node: %w", err)
	}
	return uids, nil
}

func (c *client) movablePods(ctx context.Context, node string) ([]pod, error) {
	pods, err := list[pod](ctx, c, "/api/v1/pods", metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, fmt.Errorf("list its pods: %w", err)
	}
	return slices.DeleteFunc(pods, staysPut), nil
}

// staysPut is true of the pods that a drain leaves alone: they have ended, or belong to the node.
func staysPut(p pod) bool {
	_, static := p.Metadata.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(&p.Metadata)
	daemon := owner != nil && owner.Kind == "DaemonSet"
	return static || p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" || daemon
}

// evictAll tries every pod that is not leaving yet, and returns the first refusal.
func (c *client) evictAll(ctx context.Context, pods []pod) (first error) {
	for _, p := range pods {
		if p.Metadata.DeletionTimestamp != nil {
			continue
		}
		if err := c.evict(ctx, p); first == nil {
			first = err
		}
	}
	return first
}

func (c *client) evict(ctx context.Context, p pod) error {
	namespace, name := p.Metadata.Namespace, p.Metadata.Name
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		// A StatefulSet gives the pod's successor the same name.
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(p.Metadata.UID)),
	})
	if err != nil {
		return err
	}
	err = ignoreMissing(c.rest.Post().AbsPath("/api/v1/namespaces", namespace, "pods", name, "eviction").
		SetHeader("Content-Type", "application/json").Body(body).MaxRetries(0).Do(ctx).Error())
	// A conflict is a pod that has just changed or been replaced, and the next look shows which.
	if err == nil || apierrors.IsConflict(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return blocked(fleet.BlockerBudget, "pod %s cannot be evicted: %s", p.name(), cause.Message)
	}
	err = fmt.Errorf("pod %s cannot be evicted: %w", p.name(), err)
	// Kubernetes answers 500 for a pod that two budgets select, and for a webhook that is down.
	// A webhook puts an eviction off with 429. So does an API that is overloaded, but it says for how long.
	_, overloaded := apierrors.SuggestsClientDelay(err)
	code := statusCode(err)
	if putOff := code == http.StatusInternalServerError || code == http.StatusTooManyRequests; putOff && !overloaded {
		return &fleet.DrainError{Blocker: fleet.BlockerRefusal, Err: err}
	}
	return failedRequest(err)
}

// stillThere explains the pods that were evicted and have not gone. One that is stuck comes before
// those that only take their time.
func stillThere(pods []pod, now time.Time) error {
	for _, p := range pods {
		meta := p.Metadata
		// The kubelet sets the grace period to zero once it has ended the pod.
		ended := meta.DeletionGracePeriodSeconds != nil && *meta.DeletionGracePeriodSeconds == 0
		switch {
		case meta.DeletionTimestamp == nil:
			return blocked(fleet.BlockerRefusal, "pod %s stays, although Kubernetes was asked to evict it", p.name())
		case ended && len(meta.Finalizers) > 0:
			return blocked(fleet.BlockerFinalizer, "pod %s is kept by the finalizer %s", p.name(), strings.Join(meta.Finalizers, " and "))
		case now.After(meta.DeletionTimestamp.Time):
			return blocked(fleet.BlockerKubelet, "pod %s is past its grace period, and its kubelet has not ended it", p.name())
		}
	}
	return blocked(fleet.BlockerShutdown, "pod %s is still shutting down, within its grace period", pods[0].name())
}

// failedRequest tells an API that says no from one that is in trouble.
func failedRequest(err error) error {
	blocker := fleet.BlockerAPI
	if code := statusCode(err); code == http.StatusForbidden || code == http.StatusBadRequest || code == http.StatusUnprocessableEntity {
		blocker = fleet.BlockerRefusal
	}
	return &fleet.DrainError{Blocker: blocker, Err: err}
}

// statusCode is zero for an error that is no answer of the API.
func statusCode(err error) int32 {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return answer.ErrStatus.Code
	}
	return 0
}

func blocked(blocker fleet.Blocker, format string, args ...any) error {
	return &fleet.DrainError{Blocker: blocker, Err: fmt.Errorf(format, args...)}
}

func (p pod) name() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }
