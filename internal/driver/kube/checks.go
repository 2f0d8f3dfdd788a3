package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// checkAnnotation names the health check that a Job runs.
const checkAnnotation = "roost.dev/health-check"

var (
	jobs        = schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}
	metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// RunJob gives the Job a name of its own, the same each time, so that one left by a crash is
// replaced and nobody's own Job is.
func (c *client) RunJob(ctx context.Context, id string, job *unstructured.Unstructured) error {
	name, namespace := "roost-check-"+fleet.HashConfig([]byte(id))[:12], cmp.Or(job.GetNamespace(), metav1.NamespaceDefault)
	target := c.objects.Resource(jobs).Namespace(namespace)
	remove := func() error {
		return ignoreMissing(target.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	}
	job = job.DeepCopy()
	job.SetName(name)
	if err := errors.Join(unstructured.SetNestedField(job.Object, id, "metadata", "annotations", checkAnnotation), remove()); err != nil {
		return err
	}
	if _, err := target.Create(ctx, job, metav1.CreateOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("create its Job: %w", brief(err))
	}
	for poll := tasks.NewBackoff(100*time.Millisecond, 2*time.Second); poll.Sleep(ctx); {
		var state struct {
			Status *struct{ Conditions []condition }
		}
		if err := getJSON(ctx, c, &state, "/apis/batch/v1/namespaces", namespace, "jobs", name); err != nil {
			return fmt.Errorf("read its Job: %w", err)
		}
		if state.Status == nil {
			continue
		}
		if _, complete := holds(state.Status.Conditions, "Complete"); complete {
			return remove()
		}
		// A failed Job stays until the next run, so that its logs can be read.
		if failure, failed := holds(state.Status.Conditions, "Failed"); failed {
			return fmt.Errorf("its Job %s/%s failed: %s", namespace, name, cmp.Or(failure.Message, failure.Reason))
		}
	}
	return fmt.Errorf("its Job %s/%s did not finish in time", namespace, name)
}

// RemovedAPIs reads the API server's count of deprecated APIs requested since it started.
func (c *client) RemovedAPIs(ctx context.Context, release version.Version) ([]string, error) {
	metrics, err := c.rest.Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	return removedAPIs(string(metrics), release), nil
}

func removedAPIs(metrics string, release version.Version) []string {
	var removed []string
	for line := range strings.Lines(metrics) {
		if !strings.HasPrefix(line, "apiserver_requested_deprecated_apis{") {
			continue
		}
		labels := map[string]string{}
		for _, match := range metricLabel.FindAllStringSubmatch(line, -1) {
			labels[match[1]] = match[2]
		}
		if gone, err := version.Parse(labels["removed_release"] + ".0"); err == nil && release.AtLeast(gone.Major, gone.Minor) {
			removed = append(removed, strings.TrimPrefix(labels["group"]+"/"+labels["version"]+" "+labels["resource"], "/"))
		}
	}
	slices.Sort(removed)
	return slices.Compact(removed)
}
