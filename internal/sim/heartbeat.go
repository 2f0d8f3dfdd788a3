package sim

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
)

// A real kubelet renews a lease every heartbeatInterval. Thousands of simulated ones cannot, so a
// kubelet is alive for as long as its machine says so, and leaves a note of when that ended.
const (
	heartbeatInterval = 10 * time.Second
	// bucketSilentSince has that note, by node name.
	bucketSilentSince = "silent-since"
	// nodeScanInterval is how often silent Nodes are looked for.
	nodeScanInterval = nodeGracePeriod / 2
)

const unknownNodePatch = `{"status":{"conditions":[{"type":"Ready","status":"Unknown","reason":"NodeStatusUnknown","message":"Kubelet stopped posting node status."}]}}`

// beatFor records for which Node the machine's kubelet sends heartbeats now: "" for none. Locked.
func (b *boot) beatFor(tx *lan.Tx, node string) {
	previous := b.services.beatsFor
	if previous == node {
		return
	}
	b.services.beatsFor = node
	if previous != "" {
		lan.Put(tx, bucketSilentSince, previous, time.Now())
	}
	tx.Delete(bucketSilentSince, node)
}

// markSilentNodes gives up on each Node that has had no heartbeat for the grace period.
// It returns when the next one is due, or zero.
func (c *controllers) markSilentNodes(ctx context.Context, client *kubeapi.Client, f facts, grace time.Duration) (due time.Time, _ error) {
	nodes, err := kubeapi.Get[corev1.NodeList](ctx, client, nodesPath)
	if err != nil {
		return due, err
	}
	silent := c.findSilent(f, nodes.Items)
	c.silentSince = silent
	for name, since := range silent {
		if deadline := since.Add(grace); time.Now().Before(deadline) {
			if due.IsZero() || deadline.Before(due) {
				due = deadline
			}
		} else if err := client.Patch(ctx, nodesPath+"/"+name+"/status", unknownNodePatch); err != nil {
			return due, err
		}
	}
	return due, nil
}

// findSilent returns the time of the last heartbeat of each Node that has lost its kubelet and is not marked yet.
func (c *controllers) findSilent(f facts, nodes []corev1.Node) map[string]time.Time {
	silent := map[string]time.Time{}
	f.segment.View(func(tx *lan.Tx) {
		alive := map[string]bool{f.hostname: f.kubelet.working()}
		for _, host := range tx.Hosts() {
			alive[host.Hostname] = alive[host.Hostname] || host.Kubelet
		}
		for _, node := range nodes {
			if alive[node.Name] || kubeapi.NodeReadiness(&node) == corev1.ConditionUnknown {
				continue
			}
			since, known := lan.Get[time.Time](tx, bucketSilentSince, node.Name)
			if !known { // a process that was killed leaves no note
				since, known = c.silentSince[node.Name]
			}
			if !known {
				since = time.Now()
			}
			silent[node.Name] = since
		}
	})
	return silent
}
