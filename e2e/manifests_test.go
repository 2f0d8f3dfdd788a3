package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func manifestGroup(name, mode string, objects ...string) string {
	return fmt.Sprintf("\n  - {name: %s, mode: %s, inline: [%s]}", name, mode, strings.Join(objects, ", "))
}

func (c cluster) withManifests(groups ...string) cluster {
	c.onKubernetes = "manifests:" + strings.Join(groups, "")
	return c
}

func settings(name string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {v: initial}}"
}

func TestManifestsOverwriteAndDeleteNothingUnasked(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{controlPlanes: l.boot(1)}
	boot, apps := manifestGroup("boot", "one-time", settings("edited"), settings("deleted")), manifestGroup("apps", "full", settings("app"))
	l.converge(c.withManifests(boot, apps))

	maps := l.kube(name).CoreV1().ConfigMaps("default")
	value := func(name string) string {
		found, err := maps.Get(t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return ""
		}
		require.NoError(t, err)
		return found.Data["v"]
	}
	edit := func(name string) {
		_, err := maps.Patch(t.Context(), name, types.MergePatchType, []byte(`{"data":{"v":"mine"}}`), metav1.PatchOptions{FieldManager: "someone"})
		require.NoError(t, err)
	}
	declare := func(groups ...string) { l.sync(c.withManifests(groups...)); l.settle(name) }
	edit("edited")
	require.NoError(t, maps.Delete(t.Context(), "deleted", metav1.DeleteOptions{}))

	t.Log("an entry comes above the groups")
	extra := manifestGroup("extra", "full", settings("extra"))
	planned := l.roost(l.templateCommand("plan", c.withManifests(extra, boot, apps))...)
	declare(extra, boot, apps)
	require.Equal(t, []string{"mine", "", "initial"}, []string{value("edited"), value("deleted"), value("extra")})
	require.NotContains(t, planned, "remov")
	require.Equal(t, 1, strings.Count(planned, "applying"), planned)

	t.Log("one group is renamed, and an object moves from one to another")
	apps = manifestGroup("apps", "full", settings("app"), settings("extra"))
	renamed := c.withManifests(manifestGroup("seed", "one-time", settings("edited"), settings("deleted")), apps)
	require.NotContains(t, l.sync(renamed), "ConfigMap/")
	l.settle(name)
	require.Equal(t, []string{"mine", "", "initial"}, []string{value("edited"), value("deleted"), value("extra")})

	t.Log("a one-time group goes and comes back with a bad object, so that it is tried again and again")
	declare(apps)
	l.sync(c.withManifests(manifestGroup("boot", "one-time", settings("edited"), settings("fresh"), "{apiVersion: no.test/v1, kind: Bad, metadata: {name: bad}}"), apps))
	l.until("the bad object is named", func() bool { return strings.Contains(l.awaitWait(name, fleet.WaitManifests).Message, `"bad"`) })
	edit("fresh")
	declare(manifestGroup("boot", "one-time", settings("edited"), settings("fresh"), settings("deleted")), apps)
	require.Equal(t, []string{"mine", "mine", "initial"}, []string{value("edited"), value("fresh"), value("deleted")})

	t.Log("a namespace is put back while its deletion waits, and then deleted with consent from Git")
	data := manifestGroup("data", "full", "{apiVersion: v1, kind: Namespace, metadata: {name: data}}")
	namespace := func() error {
		_, err := l.kube(name).CoreV1().Namespaces().Get(t.Context(), "data", metav1.GetOptions{})
		return err
	}
	declare(apps, data)
	l.sync(c.withManifests(apps))
	l.awaitWait(name, fleet.WaitDeletion)
	declare(data, apps)
	require.NoError(t, namespace())
	c.onCluster = "annotations: {roost.dev/confirm-deletion: Namespace/data}"
	require.Contains(t, l.refused(l.templateCommand("sync", c.withManifests(data, apps))...), "a manifest group still has")
	require.NotContains(t, l.roost(l.templateCommand("plan", c.withManifests(apps))...), string(fleet.WaitDeletion))
	declare(apps)
	require.True(t, apierrors.IsNotFound(namespace()))

	t.Log("that consent is used up, though its line is still there")
	declare(apps, data)
	l.sync(c.withManifests(apps))
	l.awaitWait(name, fleet.WaitDeletion)
	require.NoError(t, namespace())
}
