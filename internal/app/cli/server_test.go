package cli_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// adminShell starts a real server, and returns a shell that has loaded its admin.env.
func adminShell(t *testing.T) shell {
	t.Helper()
	t.Parallel()
	sh := newShell(t)
	maps.Copy(sh.env, servertest.Start(t).Env)
	return sh
}

func (s shell) sourcing(envFile string) shell {
	for line := range strings.Lines(envFile) {
		name, value, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		require.True(s.t, ok, "not an assignment: %q", line)
		s = s.with(name, strings.Trim(value, "'"))
	}
	return s
}

func (j *job) await(text string) {
	j.t.Helper()
	defer func() {
		if j.t.Failed() {
			j.t.Log(&j.stderr)
		}
	}()
	testtool.AwaitText(j.t, &j.stdout, text)
}

func class(id string) string { return strings.Replace(largeClass, "id: large", "id: "+id, 1) }

func TestApplyGetDelete(t *testing.T) {
	sh := adminShell(t)
	const ids = "get machineclasses -o jsonpath={.metadata.id}"
	both := sh.piping(class("a") + "---\n" + strings.Replace(class("b"), "spec:", "  labels: {team: infra}\nspec:", 1))

	require.Contains(t, both.ok("apply -f - --dry-run"), "+    id: b\n")
	require.Empty(t, sh.ok(ids))
	require.Equal(t, "* creating MachineClasses.omni.sidero.dev(a)\n* creating MachineClasses.omni.sidero.dev(b)\n", both.ok("apply -f -"))
	require.Empty(t, sh.piping(sh.ok("get MachineClass -o yaml")).ok("apply -f -"), "what get prints applies as no change")

	require.Equal(t, "b\n", sh.ok(ids+" -l team=infra"))
	require.Equal(t, "a\n", sh.ok(ids+" --id-match-regexp ^a"))
	require.Equal(t, "NAMESPACE   TYPE           ID   VERSION\ndefault     MachineClass   a    1\n", sh.ok("g machineclass a"))
	var object struct {
		Spec struct {
			MatchLabels []string `json:"matchlabels"`
		} `json:"spec"`
	}
	require.NoError(t, json.Unmarshal([]byte(sh.ok("get machineclass a -o json")), &object))
	require.Equal(t, []string{"omni.sidero.dev/cores >= 1"}, object.Spec.MatchLabels)
	require.Contains(t, sh.fails("get machineclas"), `did you mean "machineclass"?`)
	require.Contains(t, sh.fails("get ms"), "ambiguous")

	watch := sh.start("get machineclasses --watch")
	watch.await("+   default     MachineClass   b")
	require.Contains(t, sh.fails("delete machineclass"), "exactly one of")
	require.Contains(t, sh.fails("delete machineclass -l", " "), "exactly one of", "unset variables must not select everything")
	require.Contains(t, sh.fails("delete machineclass a missing"), "missing")
	require.Equal(t, "a\nb\n", sh.ok(ids), "one wrong ID deletes nothing")
	sh.ok("delete machineclass -l team=infra")
	watch.await("-   default     MachineClass   b")
	watch.interrupt()
	require.Zero(t, watch.wait())
	sh.ok("delete machineclass --all")
	require.Empty(t, sh.ok(ids))
}

func TestEveryTypeCanBeListed(t *testing.T) {
	sh := adminShell(t)
	types := strings.Fields(sh.ok("get rd -o jsonpath={.spec.type}"))
	require.Contains(t, types, "Clusters.omni.sidero.dev")
	for _, name := range types {
		require.Contains(t, sh.ok("get", name), "NAMESPACE")
	}
}

func TestRefusedApplyNamesTheLineAndWritesNothing(t *testing.T) {
	sh := adminShell(t)
	path := sh.write("in.yaml", largeClass+`---
metadata:
  type: ConfigPatches.omni.sidero.dev
  id: typo
  labels: {omni.sidero.dev/machine: `+member(1)+`}
spec:
  data: |
    machine:
      sysctl: {}
`)
	require.Contains(t, sh.fails("apply -f", path), "nothing was applied\n"+path+`:14: ConfigPatch "typo": `)
	sh.fails("get machineclass large")
}

func TestEdit(t *testing.T) {
	sh := adminShell(t)
	sh.piping(largeClass).ok("apply -f -")
	editing := func(from, to string) shell {
		return sh.with("EDITOR", fmt.Sprintf(`change() { sed 's/%s/%s/' "$1" > "$1.new" && mv "$1.new" "$1"; }; change`, from, to))
	}
	require.Contains(t, editing(">= 1", ">= 2").ok("edit machineclass large -v"), "+        - omni.sidero.dev/cores >= 2\n")
	require.Empty(t, sh.with("EDITOR", "true").ok("edit machineclass large"))
	require.Contains(t, sh.with("EDITOR", "false").fails("edit machineclass large"), "the editor failed")
	require.Contains(t, editing("id: large", "id: small").fails("edit machineclass large"), "cannot rename")

	refusal := editing(">= 2", "in (").fails("edit machineclass large")
	kept := regexp.MustCompile("apply -f (.*)`").FindStringSubmatch(refusal)
	require.NotNil(t, kept, refusal)
	require.Contains(t, sh.read(filepath.Base(kept[1])), "cores in (")
	require.Contains(t, sh.ok("get machineclass large -o yaml"), "cores >= 2")
}

func member(n int) string { return fmt.Sprintf("00000000-0000-4000-8000-%012d", n) }

func TestTemplateLifeWithoutMachines(t *testing.T) {
	sh := adminShell(t)
	path := sh.write("demo.yaml", demoTemplate+"---\nkind: Workers\nmachineClass: {name: large, size: 2}\n")
	refusal := sh.fails("cluster template sync -f", path)
	require.Regexp(t, regexp.QuoteMeta(path)+`:\d+: MachineSet "demo-workers": .*large`, refusal)
	require.Contains(t, sh.fails("cluster status demo"), `cluster "demo" does not exist`)

	sh.piping(largeClass).ok("apply -f -")
	require.Contains(t, sh.ok("cluster template sync --dry-run -f", path), "* creating (dry run) Clusters.omni.sidero.dev(demo)\n")
	require.Contains(t, sh.ok("cluster template sync -f", path), "* creating Clusters.omni.sidero.dev(demo)\n")
	require.Empty(t, sh.ok("cluster template diff -f", path))
	require.Empty(t, sh.piping(sh.ok("cluster template export -c demo")).ok("cluster template diff -f -"))
	require.Contains(t, sh.fails("cluster template export -c demo -o", path), "--force")

	require.Contains(t, sh.fails("cluster status dmeo"), `did you mean "demo"?`)
	require.Regexp(t, `(?s)"demo" is not ready.*waiting \w+ \[`, sh.fails("cluster template status --wait 0 -f", path))
	require.Contains(t, sh.fails("cluster status demo --wait 100ms"), "timed out waiting")
	status := sh.start("cluster status demo")
	status.await("not ready")
	status.interrupt()
	require.Equal(t, 130, status.wait())
	require.Contains(t, status.stderr.String(), "the work continues on the server")

	sh.write("demo.yaml", strings.Replace(demoTemplate, `"10"`, `"20"`, 1))
	diff := sh.ok("cluster template diff -f", path)
	require.Regexp(t, `\n- +vm.swappiness: "10"\n\+ +vm.swappiness: "20"\n`, diff)
	require.Contains(t, diff, "--- MachineSets.omni.sidero.dev(demo-workers)\n+++ /dev/null\n")
	sh.ok("cluster template sync -f", path)
	sh.fails("get machineset demo-workers")

	sh.ok("cluster lock demo")
	require.Contains(t, sh.fails("cluster delete demo"), "lock")
	sh.ok("cluster unlock demo")
	sh.ok("cluster delete demo --dry-run")
	require.Contains(t, sh.ok("cluster template delete -f", path), "cluster demo: deleted\n")
	require.Empty(t, sh.ok("get configpatches -o yaml"))
	sh.ok("cluster template delete -f", path)
}

func TestOneBadTemplateStopsADirectory(t *testing.T) {
	sh := adminShell(t)
	sh.piping(largeClass).ok("apply -f -")
	dir := filepath.Dir(sh.write("sites/a.yaml", demoTemplate))
	second := strings.Replace(demoTemplate, "name: demo", "name: second", 1)
	sh.write("sites/b.yaml", strings.Replace(second, "large", "missing", 1))
	require.Contains(t, sh.fails("cluster template sync -f", dir), "b.yaml:")
	require.Empty(t, sh.ok("get clusters -o yaml"))

	sh.write("sites/b.yaml", second)
	sh.ok("cluster template sync -f", dir)
	require.Equal(t, "demo\nsecond\n", sh.ok("get clusters -o jsonpath={.metadata.id}"))
	sh.ok("delete clusters --all")
	require.Empty(t, sh.ok("get clusters -o yaml"))
}

func TestServiceAccounts(t *testing.T) {
	admin := adminShell(t)
	reader := admin.sourcing(admin.ok("serviceaccount create ci --role Reader"))
	require.Regexp(t, `(?m)^ci +Reader +[0-9a-f]{40} `, admin.ok("serviceaccount list"))
	reader.ok("get machines")
	require.Contains(t, reader.piping(largeClass).fails("apply -f -"), "Operator")

	require.Contains(t, admin.fails("sa create", "a b"), "cannot name a service account")

	renewed := admin.sourcing(admin.ok("sa renew ci --ttl 1h"))
	renewed.ok("get machines")
	admin.ok("sa destroy ci")
	require.Contains(t, renewed.fails("get machines"), `does not accept the key of service account "ci"`)
}

func TestJoinSettings(t *testing.T) {
	sh := adminShell(t)
	args := sh.ok("jointoken kernel-args")
	require.Regexp(t, `\Asiderolink\.api=\S+( \S+)+\n\z`, args)
	require.Contains(t, sh.ok("jt ka --use-grpc-tunnel"), "grpc_tunnel=true")
	require.Contains(t, sh.ok("jointoken machine-config"), "kind: SideroLinkConfig")

	token := strings.Fields(strings.Split(sh.ok("jointoken list"), "\n")[1])
	require.Equal(t, args, sh.ok("jointoken kernel-args --token-id", token[0]))
	require.Equal(t, args, sh.ok("jointoken kernel-args --token-name", token[1]))
	require.Contains(t, sh.ok("jointoken omni-endpoint"), "jointoken="+token[0])
	require.Contains(t, sh.fails("jointoken kernel-args --token-name other"), "no such join token")
	require.Contains(t, sh.fails("jointoken kernel-args --token-name="), "--token-name is empty")
}

func TestTalosconfigIsMergedOnce(t *testing.T) {
	sh := adminShell(t)
	sh.write(".talos/config", "context: home\ncontexts:\n  home:\n    key: mine\n")
	sh.ok("talosconfig")
	merged := sh.read(".talos/config")
	require.Contains(t, merged, "key: mine")
	require.Contains(t, merged, "siderov1")
	sh.ok("talosconfig")
	require.Equal(t, merged, sh.read(".talos/config"))

	sh.with("TALOSCONFIG", filepath.Join(sh.home, "elsewhere")).ok("talosconfig")
	require.Equal(t, sh.ok("talosconfig -"), sh.read("elsewhere"))
	require.Contains(t, sh.fails("talosconfig --merge=false", filepath.Join(sh.home, "elsewhere")), "--force")
}

func TestOmniconfigNamesTheServer(t *testing.T) {
	sh := adminShell(t)
	sh.ok("config add roost --url", sh.env["OMNI_ENDPOINT"])
	sh = sh.with("OMNI_ENDPOINT", "")
	require.Contains(t, sh.fails("get machines"), "OMNI_ENDPOINT is not set")
	sh.ok("get machines --context roost")

	sh = sh.with("ROOST_CA_FILE", "")
	require.Contains(t, sh.fails("get machines --context roost"), "set ROOST_CA_FILE")
	sh.ok("get machines --context roost --insecure-skip-tls-verify")
}
