package e2e

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestCAsRotateInStages(t *testing.T) {
	t.Parallel()
	testtool.Program(t, "kubectl")
	l := newLab(t, noticeDeaths)
	c := l.create(3, 2)
	stored := func() *fleet.Cluster { return store.Clusters.Get(l.server.Store().Snapshot(), name) }
	trusting := func(ca config.KeyPair) machines {
		return c.members().where(holding(base64.StdEncoding.EncodeToString(ca.Certificate)))
	}
	old, late, lost := stored().Secrets.Certs, c.workers[0], c.workers[1]
	rotate := func(what string, flags ...string) []string {
		return append([]string{"cluster", "secret", "rotate", what, "-n", name}, flags...)
	}

	// Offline members hold the first stage, also through a restart of Roost.
	late.PowerOff()
	lost.PowerOff()
	require.Contains(t, l.roost(rotate("talos-ca", "--wait=false")...), "accept")
	require.Contains(t, l.refused(rotate("kubernetes-ca")...), "talos CA is being rotated")
	l.until("the control planes trust the new CA", func() bool { return len(trusting(stored().Secrets.Standby.OS)) == 3 })
	l.server.Restart()
	l.roost("cluster", "machine", "delete", lost.UUID(), "--force", "-y")
	c.workers = c.workers[:1]
	l.until("the stage waits for the other", func() bool { return strings.Contains(l.awaitWait(name, fleet.WaitRotation).Message, late.UUID()) })
	require.Equal(t, fleet.RotationAccept, stored().Rotation.Stage)
	late.PowerOn()
	l.roost(rotate("status")...)
	require.Empty(t, trusting(old.OS))

	kubeconfig := l.file("")
	l.roost("kubeconfig", kubeconfig, "-c", name, "--service-account", "--user", "ci")
	getNodes := func() {
		output, err := l.run(nil, "kubectl", "get", "nodes", "--kubeconfig", kubeconfig)
		require.NoError(t, err, output)
	}
	getNodes()
	boots := c.members().boots()
	l.until("the Node of the lost machine is seen to be gone", func() bool {
		return !strings.Contains(l.start(rotate("kubernetes-ca", "--wait=false")...)().stderr, "none of its machines")
	})
	l.until("the rotation is over", func() bool { getNodes(); return stored().Rotation == nil })
	require.Empty(t, trusting(old.Kubernetes))
	require.Empty(t, c.members().where(holding("acceptedCAs")))
	l.verify(c)
	getNodes()
	require.Equal(t, boots, c.members().boots())

	// The machine that was forced out has only the old CAs, and can still be reset.
	lost.PowerOn()
	l.until("it takes the consent", func() bool { return l.start("machine", "reinstall", lost.UUID())().status == 0 })
	l.until("it is reset", func() bool { return lost.State().Stage == sim.StageMaintenance })
}

// A kubelet keeps its certificate until its own config drops the old CA. The workers take that
// change one at a time here, so any that came after the control plane would be locked out.
func TestKubernetesCARotationLocksOutNoKubelet(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.boot(5)
	c := cluster{controlPlanes: ms[:1], workers: ms[1:], onWorkers: budget("update", 1)}
	l.converge(c)
	stored := func() *fleet.Cluster { return store.Clusters.Get(l.server.Store().Snapshot(), name) }
	trustsOld := holding(base64.StdEncoding.EncodeToString(stored().Secrets.Certs.Kubernetes.Certificate))

	l.roost("cluster", "secret", "rotate", "kubernetes-ca", "-n", name, "--wait=false")
	l.until("the rotation is over", func() bool {
		// An error is the API server's restart.
		if nodes, err := l.kube(name).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err == nil {
			for _, node := range nodes.Items {
				require.Equal(t, corev1.ConditionTrue, kubeapi.NodeReadiness(&node), "Node %s is ready", node.Name)
			}
		}
		if len(c.controlPlanes.where(trustsOld)) == 0 {
			require.Empty(t, c.workers.where(trustsOld).ids(), "workers whose certificates no API server admits")
		}
		return stored().Rotation == nil
	})
	require.Empty(t, c.members().where(trustsOld))
	l.verify(c)
}
