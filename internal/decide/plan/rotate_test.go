package plan_test

import (
	"bytes"
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// give lets machines have the config that they should.
func (c *cluster) give(ids ...string) {
	for _, id := range ids {
		rendered, err := plan.Config(c.Input, id)
		require.NoError(c.tb, err)
		seen := c.Machine(id).Seen
		seen.Config, seen.ConfigHash = rendered.Data, rendered.Hash
	}
}

// switched returns three control planes and three workers that all have the second stage of a
// rotation of the Kubernetes CA, and a test of whether a machine's next config has the old CA.
func switched(t *testing.T) (c *cluster, keepsOldCA func(id string) bool) {
	c = running(t, 3, 3)
	old := []byte(base64.StdEncoding.EncodeToString(c.Cluster.Secrets.Certs.Kubernetes.Certificate))
	both, err := c.Cluster.Secrets.WithStandby(config.CAKubernetes, c.Now)
	require.NoError(t, err)
	c.Cluster.Rotation, c.Cluster.Secrets = fleet.Rotation{CA: config.CAKubernetes, Stage: fleet.RotationAccept}.Next(both)
	c.Kubernetes.Nodes = map[string]fleet.Node{}
	for _, m := range c.Machines {
		c.give(m.ID)
		ready := fleet.StaticPod{Ready: true}
		m.Seen.Pods = map[string]fleet.StaticPod{"kube-apiserver": ready, "kube-controller-manager": ready, "kube-scheduler": ready}
	}
	return c, func(id string) bool {
		rendered, err := plan.Config(c.Input, id)
		require.NoError(t, err)
		return bytes.Contains(rendered.Data, old)
	}
}

// called returns the machines that the next plan has a call for.
func (c *cluster) called() (ids []string) {
	for _, step := range plan.Make(c.Input).Steps {
		if step.Call != "" {
			ids = append(ids, step.Machine)
		}
	}
	return ids
}

func TestControlPlanesKeepTheOldCAUntilEveryWorkerHasDroppedIt(t *testing.T) {
	for cause, hold := range map[string]func(*cluster){
		"which is offline": func(c *cluster) { c.offline("w0002") },
		"which is locked":  func(c *cluster) { c.Intent.Nodes["w0002"].Locked = true },
	} {
		c, keepsOldCA := switched(t)
		c.Cluster.Rotation, c.Cluster.Secrets = c.Cluster.Rotation.Next(c.Cluster.Secrets)
		hold(c)
		require.Equal(t, []string{"w0000"}, c.called())
		require.False(t, keepsOldCA("w0000"))
		require.True(t, keepsOldCA("c0"), "also one that is installed or patched now")

		c.give("w0000", "w0001")
		held := plan.Make(c.Input)
		require.Nil(t, held.Cluster, "the stage stays")
		require.Contains(t, held.Waits, fleet.Wait{
			Code:    fleet.WaitRotation,
			Message: "the workers' kubelets are getting certificates from the new kubernetes CA, and that waits for w0002, " + cause,
			Remedy:  "`roost explain machine w0002` shows how that one is doing",
			Excused: true,
		})

		c.give("w0002")
		c.Machine("w0002").Seen.Connected, c.Machine("w0002").Seen.Reachable = true, true
		c.Cluster = plan.Make(c.Input).Cluster
		require.Equal(t, fleet.RotationDrop, c.Cluster.Rotation.Stage)
		require.Equal(t, []string{"c1"}, c.called())
		require.False(t, keepsOldCA("c1"))
	}
}

// An earlier Roost went from the second stage straight to the last.
func TestWorkersGoFirstInALastStageThatTheyEnteredWithTheOldCA(t *testing.T) {
	halfDone := func() *cluster {
		c, _ := switched(t)
		c.Cluster.Rotation.Stage, c.Cluster.Secrets = fleet.RotationDrop, c.Cluster.Secrets.WithoutStandby(config.CAKubernetes)
		return c
	}

	c := halfDone()
	require.Equal(t, []string{"w0000"}, c.called())
	c.give("w0000", "w0001")
	c.offline("w0002")
	c.Machine("w0002").Seen.Reading = fleet.Reading{}
	require.Empty(t, c.called(), "a worker that was not read may have the old CA")
	c.give("w0002")
	require.Equal(t, []string{"c1"}, c.called())

	c = halfDone()
	c.give("c1")
	require.Equal(t, []string{"w0000", "w0001", "w0002"}, c.called(), "those that are locked out do not queue")
	c.patch("machine: {nodeLabels: {a: b}}")
	c.give("c1")
	require.Equal(t, []string{"w0000"}, c.called(), "but any other change does")
}
