package e2e

import (
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/state/store"
)

// restConfig reaches a cluster's present control planes through the link.
func (l *lab) restConfig(cluster string) *rest.Config {
	l.t.Helper()
	var addresses []netip.Addr
	stored := l.server.Store().Snapshot()
	for _, m := range l.all.where(configured) {
		if member := store.Members.Get(stored, m.UUID()); member != nil && member.Cluster == cluster && member.ControlPlane {
			addresses = append(addresses, m.State().LinkAddress)
		}
	}
	settings, transport, err := kube.RESTConfig(l.server.Hub.Dial, store.Clusters.Get(stored, cluster).Secrets, addresses)
	require.NoError(l.t, err)
	l.t.Cleanup(transport.CloseIdleConnections)
	settings.ContentType = "application/json"
	return settings
}

func (l *lab) kube(cluster string) kubernetes.Interface {
	l.t.Helper()
	c, err := kubernetes.NewForConfig(l.restConfig(cluster))
	require.NoError(l.t, err)
	return c
}

// kubectl runs the real program. It cannot dial the link itself, so a proxy does that for it.
func (l *lab) kubectl(args ...string) string {
	l.t.Helper()
	settings := l.restConfig(name)
	target, err := url.Parse(settings.Host)
	require.NoError(l.t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Transport: settings.Transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }})
	defer proxy.Close()
	output, err := l.run(nil, "kubectl", append(args, "--server", proxy.URL)...)
	require.NoError(l.t, err, output)
	return output
}

func (l *lab) nodes(cluster string) []corev1.Node {
	l.t.Helper()
	nodes, err := l.kube(cluster).CoreV1().Nodes().List(l.t.Context(), metav1.ListOptions{})
	require.NoError(l.t, err)
	return nodes.Items
}

// requireNodes checks that Kubernetes has a Node for each member and no other, and none cordoned.
func (l *lab) requireNodes(cluster string, members machines) {
	l.t.Helper()
	nodes := l.nodes(cluster)
	require.ElementsMatch(l.t, members.hostnames(), each(nodes, func(n corev1.Node) string { return n.Name }))
	for _, node := range nodes {
		require.False(l.t, node.Spec.Unschedulable, "Node %s is cordoned", node.Name)
	}
}
