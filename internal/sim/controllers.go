package sim

import (
	"context"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

// manifestAttempts leaves a real API server time to start serving a new custom kind.
const manifestAttempts = 4

var knownCNI = regexp.MustCompile(`cilium|calico|flannel|canal|weave|antrea|kube-router|kube-ovn|kindnet|tigera`)

// controllers is what one control plane does for the whole cluster.
type controllers struct {
	appliedFor *nodeconfig.Config
	pending    []*kubeapi.Object
	attempts   int

	nextScan time.Time
	// silentSince holds the Nodes that had no kubelet at the last scan.
	silentSince map[string]time.Time
}

func (c *controllers) sync(b *boot, client *kubeapi.Client, f facts) (again time.Duration, err error) {
	c.createManifests(b, client, f.config)
	if err := detectCNI(b.ctx, client, f); err != nil {
		return 0, err
	}
	if began := time.Now(); !began.Before(c.nextScan) {
		var due time.Time
		due, err = c.markSilentNodes(b.ctx, client, f, b.fleet.work(nodeGracePeriod))
		pause := b.fleet.work(nodeScanInterval)
		if !due.IsZero() {
			pause = min(pause, time.Until(due))
		}
		// At a high speed the scan of a large cluster would otherwise take up a core.
		c.nextScan = time.Now().Add(max(pause, 20*time.Since(began), pollInterval/2))
		if due.IsZero() && len(c.pending) == 0 {
			// Unless woken, a healthy cluster keeps the real pace: a thousand of them would take both cores.
			return max(time.Until(c.nextScan), b.fleet.timer(nodeScanInterval)), err
		}
	}
	if len(c.pending) > 0 {
		return pollInterval, err
	}
	return max(time.Until(c.nextScan), time.Millisecond), err
}

// createManifests creates what is missing. Nothing that exists is ever updated.
func (c *controllers) createManifests(b *boot, client *kubeapi.Client, config *nodeconfig.Config) {
	if c.appliedFor != config {
		c.appliedFor, c.pending, c.attempts = config, nil, 0
		for _, m := range manifestsOf(config.Cluster) {
			c.pending = append(c.pending, m.objects...)
		}
	}
	c.attempts++
	c.pending = slices.DeleteFunc(c.pending, func(object *kubeapi.Object) bool {
		err := client.CreateIfMissing(b.ctx, object)
		if err != nil && c.attempts >= manifestAttempts {
			b.locked(func() { b.logf("error creating %s %s: %v", object.GetKind(), object.GetName(), err) })
		}
		return err == nil || c.attempts >= manifestAttempts
	})
}

type workloads struct {
	Items []struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}
}

// detectCNI tells all kubelets whether there is a network plugin. Manifests given by URL are
// never fetched, so they are taken at their word.
func detectCNI(ctx context.Context, client *kubeapi.Client, f facts) error {
	cluster := f.config.Cluster
	clues := slices.Clone(cluster.ExtraManifests)
	for _, path := range []string{"/apis/apps/v1/daemonsets", "/apis/batch/v1/jobs"} {
		list, err := kubeapi.Get[workloads](ctx, client, path)
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			clues = append(clues, item.Metadata.Name)
			for _, container := range item.Spec.Template.Spec.Containers {
				clues = append(clues, container.Image)
			}
		}
	}
	fetched := cluster.Network.CNI != nil && len(cluster.Network.CNI.URLs) > 0
	installed := slices.ContainsFunc(clues, knownCNI.MatchString) || fetched
	if installed == f.cni {
		return nil
	}
	return f.segment.Update(func(tx *lan.Tx) error {
		lan.Put(tx, bucketCNI, lan.EtcdKey(f.etcd), installed)
		return nil
	})
}
