package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/sim"
)

// Talos 1.14 replaces a static pod only when its flags change, which an extra argument that repeats
// a default does not do.
func TestControlPlaneRolloutsFinishOnTalos114(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{talos: "v1.14.0", controlPlanes: l.bootWith(sim.Options{Count: 1, TalosVersion: "v1.14.0"})}
	l.converge(c)
	stamps := func() (versions []string) {
		pods, err := l.kube(name).CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{LabelSelector: "tier=control-plane"})
		require.NoError(t, err)
		for _, pod := range pods.Items {
			versions = append(versions, pod.Annotations["talos.dev/config-version"])
		}
		return versions
	}
	giveFlag := func(flag string) {
		c.onControlPlane = patch("flags", fmt.Sprintf("cluster: {apiServer: %[1]s, controllerManager: %[1]s, scheduler: %[1]s}", "{extraArgs: {"+flag+"}}"))
		l.converge(c)
	}

	giveFlag(`profiling: "false"`)
	require.Equal(t, []string{"1", "1", "1"}, stamps())
	giveFlag(`profiling: "true"`)
	require.Equal(t, []string{"2", "2", "2"}, stamps(), "the rollout ends only when the pods have been replaced")
}
