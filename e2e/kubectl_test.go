package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func allowBreakGlass(c *server.Config) {
	c.Kubernetes.BreakGlass, c.Kubernetes.BreakGlassLife = true, time.Hour
}

// onHostNetwork is for machines that programs on this host reach without Roost.
var onHostNetwork = sim.Hardware{Subnet: sim.HostSubnet()}

// The API server is costly to start, so these checks share one cluster.
func TestKubectlThroughRoost(t *testing.T) {
	t.Parallel()
	testtool.Program(t, "kubectl")
	testtool.Program(t, "talosctl")
	testtool.Program(t, "chromium")
	testtool.Binary(t, "roost")
	l := newLab(t, allowBreakGlass)
	ms := l.bootWith(sim.Options{Count: 4, KubeAPIServer: testtool.Program(t, "kube-apiserver"), Hardware: onHostNetwork})
	c := cluster{controlPlanes: ms[:3], workers: ms[3:], onCluster: "features: {enableWorkloadProxy: true}"}
	l.converge(c)
	app := new(podApp)
	l.runPod(app)

	operator := l.deskOfAccount("Operator")
	checkEverydayKubectl(operator, c)
	checkKubeIdentities(l, operator)
	checkPersonsKubectl(l)
	checkKubeStreams(l)
	checkWorkloadProxy(operator, c, app)
	checkBreakGlass(l, c, operator)
}

func checkEverydayKubectl(d desk, c cluster) {
	t := d.t
	require.Regexp(t, c.controlPlanes[0].State().Hostname+` +Ready +control-plane`, d.ok("kubectl get nodes"))
	require.Equal(t, "ok", d.ok("kubectl get --raw /readyz"))
	watch := d.launch("kubectl get configmaps --watch -v=6")
	watch.prints(`watch=true.*200 OK`)
	large := strings.Repeat("x", 200<<10)
	require.Contains(t, d.ok("kubectl apply -f "+d.file("{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}, data: {a: "+large+"}}")), "created")
	watch.prints(`applied +1`)
	require.True(t, large == d.ok("kubectl get configmap applied -o jsonpath={.data.a}"))
	require.Equal(t, "the pod has started\n", d.ok("kubectl logs web"))
}

func checkKubeIdentities(l *lab, operator desk) {
	const itself = `test-operator@serviceaccount.omni.sidero.dev["system:masters","system:authenticated"]`
	require.Equal(l.t, itself, operator.whoami())

	reader := l.deskOfAccount("Reader")
	claimed := reader.whoami("--as=root --as-group=system:masters --as-uid=0")
	require.Contains(l.t, claimed, `test-reader@serviceaccount.omni.sidero.dev["roost:readers","system:authenticated"]`)
	require.Contains(l.t, claimed, "--as and other impersonation are ignored")
	reader.fails("kubectl get configmaps", "Forbidden")
	reader.fails("roost kubeconfig -c prod --service-account --user ci", "needs the role Operator")
	operator.ok("kubectl create clusterrolebinding readers --clusterrole=cluster-admin --group=roost:readers")
	l.until("the binding holds", func() bool { return strings.Contains(reader.launch("kubectl get configmaps").finish(), "applied") })
}

// Each kind of stream works with a token, and ends with it.
func checkKubeStreams(l *lab) {
	t := l.t
	d, note := l.deskWith("--service-account --user deployer --groups system:masters,team")
	other, _ := l.deskWith("--service-account --user other --groups team")
	id := regexp.MustCompile(`revoke (\w+)`).FindStringSubmatch(note)[1]
	require.Equal(t, `deployer["system:masters","team","system:authenticated"]`, d.whoami())
	require.Regexp(t, id+` +prod +deployer +system:masters,team .*\n\w+ +prod +other +team `, l.roost("kubeconfig", "list"))

	watch, logs := d.launch("kubectl get pods --watch"), d.launch("kubectl logs web --follow")
	watch.prints("web")
	logs.prints("the pod has started")
	streams := []*job{watch, logs}
	// kubectl falls back to SPDY without a word, so the method tells which it used.
	for method, webSockets := range map[string]string{"GET": "true", "POST": "false"} {
		vars := []string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=" + webSockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS=" + webSockets}
		shell, forward := d.launch("kubectl exec -v=8 -i web -- shout planted-argument", vars...), d.launch(fmt.Sprintf("kubectl port-forward -v=8 --address=127.0.0.1 web :%d", podPort), vars...)
		fmt.Fprintln(shell.input, "hello")
		shell.prints("HELLO")
		response, err := http.Get("http://" + forward.prints(`Forwarding from (\S+)`)[1])
		require.NoError(t, err)
		require.Contains(t, bodyOf(t, response), "the app")
		for _, j := range []*job{shell, forward} {
			require.Equal(t, method == "POST", regexp.MustCompile(`POST.*/(exec|portforward)`).MatchString(j.output.String()), j.output.String())
		}
		streams = append(streams, shell, forward)
	}

	for _, j := range streams {
		require.False(t, j.over(), j.output.String())
	}
	l.roost("kubeconfig", "revoke", id)
	for _, j := range streams {
		j.finish()
	}
	d.fails("kubectl get pods", "revoked")
	d.fails("kubectl get pods --cache-dir=empty", "revoked")
	require.Equal(t, `other["team","system:authenticated"]`, other.whoami())
	require.NotContains(t, l.roost("kubeconfig", "list"), id)
}

func bodyOf(t *testing.T, response *http.Response) string {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func checkBreakGlass(l *lab, c cluster, operator desk) {
	if !onHostNetwork.Subnet.Addr().IsLoopback() {
		l.t.Skip("needs all of 127.0.0.0/8 on loopback")
	}
	for _, command := range []string{"kubeconfig --break-glass", "talosconfig --break-glass", "talosconfig --raw"} {
		operator.fails("roost "+command+" -c prod", "needs the role Admin")
		require.Contains(l.t, l.refused(append(strings.Fields(command), "-c", name, "--ttl", "2h", "-")...), "at most 1h")
	}
	brief, _ := l.deskWith("--break-glass --ttl 1s")
	d, note := l.deskWith("--break-glass")
	require.Contains(l.t, note, "cannot be revoked")
	for file, flags := range map[string]string{"operator": "--break-glass", "admin": "--raw", "brief": "--raw --ttl 1s"} {
		l.roost(append([]string{"talosconfig", "-c", name, filepath.Join(d.home, file)}, strings.Fields(flags)...)...)
	}
	expired := time.Now().Add(time.Second)
	checkKubeAudit(l)

	l.server.Stop()
	operator.fails("kubectl get --raw /readyz", "refused|cannot")
	require.Contains(l.t, d.whoami(), `break-glass:admin@serviceaccount.omni.sidero.dev["system:masters"`)
	contexts := strings.Fields(d.ok("kubectl config get-contexts -o name"))
	require.Len(l.t, contexts, len(c.controlPlanes))
	require.Contains(l.t, d.ok("kubectl get configmaps --context "+contexts[2]), "applied")
	worker := c.workers[0].State()
	onWorker := " -n " + worker.Address.String() + " --talosconfig "
	require.Contains(l.t, d.ok("talosctl get hostname"+onWorker+"operator"), worker.Hostname)
	d.fails("talosctl get machineconfig"+onWorker+"operator", "PermissionDenied")
	require.Contains(l.t, d.ok("talosctl get machineconfig -o yaml"+onWorker+"admin"), "clusterName")

	l.until("the brief ones have expired", func() bool { return time.Now().After(expired) })
	brief.fails("kubectl get --raw /readyz", "logged in")
	d.fails("talosctl get hostname"+onWorker+"brief", "expired|broken pipe|connection reset") // the close may overtake the alert
}

func TestKubernetesProxyOutlivesControlPlanes(t *testing.T) {
	t.Parallel()
	testtool.Program(t, "kubectl")
	testtool.Binary(t, "roost")
	l := newLab(t)
	c := l.create(3, 0)
	require.Contains(t, l.refused("kubeconfig", "-c", name, "--break-glass", "-"), "--enable-break-glass-configs")
	require.Contains(t, l.refused("talosconfig", "-c", name, "--raw", "-"), "--enable-break-glass-configs")
	d, _ := l.deskWith("--service-account --user ci")
	pass, err := l.admin.Kubernetes().Credential(t.Context(), name)
	require.NoError(t, err)
	d.ok("kubectl get nodes --token " + pass.Token)

	// The one in use goes silent, and Roost has not noticed yet.
	first := slices.MinFunc(c.controlPlanes, func(a, b *sim.Machine) int { return strings.Compare(a.UUID(), b.UUID()) })
	watch := d.launch("kubectl get nodes --watch -v=6")
	watch.prints(`watch=true.*200 OK`)
	first.Partition(true)
	require.Contains(t, d.ok("kubectl get nodes"), first.State().Hostname)
	d.ok("kubectl create namespace written")
	watch.finish()
	first.Partition(false)

	l.dissolve(name, c.controlPlanes)
	l.converge(cluster{controlPlanes: c.controlPlanes[:1]})
	d.fails("kubectl get --raw /readyz", "cluster that was deleted")
	d.fails("kubectl get --raw /readyz --token "+pass.Token, "expired")
	require.NotContains(t, l.roost("kubeconfig", "list"), name)
	fresh, _ := l.deskWith("--service-account --user ci")
	fresh.ok("kubectl get nodes")
}
