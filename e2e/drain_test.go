package e2e

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const (
	deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: example.com/app:1}], %[2]s}
`
	databaseBudget = `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db-guard}
spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}
`
)

// Kubernetes's own controllers and scheduler put the pods back and keep the budget. Only the
// kubelets are simulated.
func TestDrainWithRealControllers(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"kubectl", "kube-controller-manager", "kube-scheduler"} {
		testtool.Program(t, program)
	}
	options := sim.Options{Count: 3, KubeAPIServer: testtool.Program(t, "kube-apiserver")}
	l := newLab(t)
	ms := l.bootWith(options)
	c := cluster{controlPlanes: ms[:1], workers: ms[1:], onCluster: patch("no-other-pods", "cluster: {coreDNS: {disabled: true}}")}
	l.converge(c)
	reconnect := l.startControllers()

	l.kubectl("create", "-f", l.file(fmt.Sprintf(deployment, "db", "")), "-f", l.file(databaseBudget))
	node := l.awaitPod("db").Spec.NodeName
	drained := c.workers[slices.Index(c.workers.hostnames(), node)]
	l.kubectl("create", "-f", l.file(fmt.Sprintf(deployment, "stubborn",
		fmt.Sprintf("tolerations: [{operator: Exists}], nodeSelector: {%s: %s}", corev1.LabelHostname, node))))
	first, boots := l.awaitPod("stubborn"), drained.State().Boots

	// The budget holds the drain. The other pod is evicted, and comes straight back.
	l.roost("machine", "reboot", drained.UUID(), "--wait=false")
	l.until("the wait has the budget's numbers", func() bool {
		return regexp.MustCompile(`pod default/db-\S+ cannot be evicted: .* db-guard needs 1 healthy pods and has 1`).
			MatchString(l.awaitWait(name, fleet.WaitDrain, drained).Message)
	})
	require.Contains(t, l.awaitWait(name, fleet.WaitDrain, drained).Remedy, "PodDisruptionBudget")
	second := l.awaitPod("stubborn", first)
	require.Equal(t, node, second.Spec.NodeName)

	l.server.Restart()
	reconnect()
	l.awaitWait(name, fleet.WaitDrain, drained)
	require.Equal(t, boots, drained.State().Boots)

	// A second replica lands on the other worker, and so the budget lets the first go.
	l.kubectl("scale", "deployment", "db", "--replicas=2")
	l.until("the machine has rebooted", func() bool { return drained.State().Boots > boots })
	l.verify(c)
	require.Equal(t, second.UID, l.awaitPod("stubborn").UID, "the pod that came back was left alone")
	require.NotEqual(t, node, l.awaitPod("db").Spec.NodeName)
	evictions := regexp.MustCompile(`(?m)^apiserver_request_total\{code="201",.*subresource="eviction".*\} (\d+)$`).
		FindStringSubmatch(l.kubectl("get", "--raw", "/metrics"))
	require.Equal(t, "2", evictions[1], "one eviction of each pod, by the API server's own count")
	require.NotContains(t, l.kubectl("get", "node", node, "-o", "yaml"), "roost.dev/")
}

// awaitPod returns a pod of an app that runs, and is none of those given.
func (l *lab) awaitPod(app string, others ...corev1.Pod) (found corev1.Pod) {
	l.t.Helper()
	pods := l.kube(name).CoreV1().Pods("default")
	l.until("a pod of "+app+" runs", func() bool {
		list, err := pods.List(l.t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		require.NoError(l.t, err)
		for _, found = range list.Items {
			known := slices.ContainsFunc(others, func(other corev1.Pod) bool { return other.UID == found.UID })
			if !known && found.Status.Phase == corev1.PodRunning && found.DeletionTimestamp == nil {
				return true
			}
		}
		return false
	})
	return found
}

// linkTransport reaches the cluster through the link of the Roost that runs now.
type linkTransport struct{ atomic.Pointer[rest.Config] }

func (t *linkTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.Load().Transport.RoundTrip(r)
}

// startControllers runs kube-controller-manager and kube-scheduler until the test ends. They reach
// the cluster through Roost's link, so they need the returned function after a restart of Roost.
func (l *lab) startControllers() (reconnect func()) {
	t, link := l.t, new(linkTransport)
	link.Store(l.restConfig(name))
	target, err := url.Parse(link.Load().Host)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: link, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // a restart of Roost cuts every watch
	})
	t.Cleanup(proxy.Close)

	for program, flags := range map[string][]string{
		"kube-controller-manager": {"--controllers=deployment-controller,replicaset-controller,disruption-controller"},
		"kube-scheduler":          nil,
	} {
		var log testtool.Transcript
		cmd := exec.CommandContext(t.Context(), testtool.Program(t, program), append(flags, "--master="+proxy.URL, "--leader-elect=false", "--secure-port=0")...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = l.dir, []string{"HOME=" + l.dir}, &log, &log
		require.NoError(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Wait() // the test's context has killed it
			if t.Failed() {
				t.Logf("%s:\n%s", program, log.String())
			}
		})
	}
	return func() {
		link.Store(l.restConfig(name))
		proxy.CloseClientConnections()
	}
}
