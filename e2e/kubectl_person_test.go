package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/testkit/logintest"
)

// A person has no role but what the AccessPolicy gives, and nothing in their environment.
func checkPersonsKubectl(l *lab) {
	const email = "ada@example.com"
	t, browser, d := l.t, logintest.SignIn(l.t, l.server, email, "None"), l.desk("BROWSER=echo")
	trust := "ROOST_CA_FILE=" + l.env["ROOST_CA_FILE"] // kubectl has it from the kubeconfig
	grant := func(role, groups string) {
		l.roost("apply", "-f", l.file(fmt.Sprintf(`metadata: {type: AccessPolicies.omni.sidero.dev, id: access-policy}
spec: {rules: [{users: [%s], clusters: [prod], role: %s, kubernetes: {impersonate: {groups: [%s]}}}]}`, email, role, groups)))
	}
	confirming := func(j *job) string {
		browser.Open(j.prints(`(https://\S+/authenticate\S+)\s`)[1]).Submit("Confirm")
		output := j.finish()
		require.NoError(t, j.err, output)
		return output
	}
	grant("Operator", "team")
	d.ok("roost config add work --identity " + email + " --url " + l.server.URL)
	d.ok("roost config context work")
	require.Contains(t, confirming(d.launch("roost kubeconfig -c prod", trust)), "kubectl acts as "+email)
	require.Equal(t, email+`["system:masters","team","system:authenticated"]`, d.whoami())

	d.ok("roost config context default") // the kubeconfig names its own server
	require.NoError(t, os.RemoveAll(filepath.Join(d.home, ".talos", "keys")))
	require.Contains(t, confirming(d.launch("kubectl create configmap by-ada --from-literal=a=planted-value")), "created")
	d.launch("roost kubeconfig -c prod --context work --service-account --user ci ci", trust).finish()
	d.ok("kubectl get pods --kubeconfig ci")

	watching := func() *job { j := d.launch("kubectl get pods --watch"); j.prints("web"); return j }
	watch := watching()
	grant("Reader", "viewers")
	watch.finish()
	require.Equal(t, email+`["roost:readers","viewers","system:authenticated"]`, d.whoami())
	d.fails("kubectl get pods --kubeconfig ci", "the maker of this token.* needs the role Operator")

	watch = watching()
	require.NoError(t, l.server.People.Delete(t.Context(), email))
	watch.finish()
	logintest.SignIn(t, l.server, email, "Operator")
	d.fails("kubectl get pods --kubeconfig ci", "revoked")
}

// checkKubeAudit comes after the checks whose deeds it looks for.
func checkKubeAudit(l *lab) {
	events, _, err := l.admin.AuditEvents(l.t.Context(), &client.AuditFilter{Cluster: name}, 0, 1000)
	require.NoError(l.t, err)
	log := strings.Join(each(events, func(e *client.AuditEvent) string {
		return strings.Join([]string{e.EventType, e.Actor, e.ResourceType, e.ResourceId, e.Detail, e.Outcome}, " ")
	}), "\n")
	for _, want := range []string{
		`k8s_access ada@example.com kubernetes /api/v1/namespaces/default/configmaps POST ok`,
		`k8s_access admin@\S+ kubernetes \S+/pods/web/exec GET`,
		`k8s_access admin@\S+ kubernetes \S+/pods/web/portforward POST`,
		`create admin@\S+ kubeconfig token \w+ user deployer, groups system:masters,team`,
		`destroy admin@\S+ kubeconfig token \w+ user deployer`,
		`create admin@\S+ break-glass kubeconfig until`,
		`create admin@\S+ break-glass talosconfig os:admin until`,
		`refusal test-operator@`,
		`visitor@example.com workload two-default--prod.proxy.localhost GET`,
	} {
		require.Regexp(l.t, want, log)
	}
	require.NotRegexp(l.t, `/nodes GET`, log, "reads are left out")
	require.NotRegexp(l.t, `planted|roost-kube-`, l.roost("audit-log"))
}
