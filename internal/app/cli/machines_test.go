package cli_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// site is a server with simulated machines, and a template that names them: the first is the
// control plane and the others are workers.
type site struct {
	shell
	machines []*sim.Machine
	template string
}

func newSite(t *testing.T, machines int) site {
	t.Helper()
	s := site{shell: adminShell(t)}
	fleet, err := sim.Start(t.Context(), sim.Options{
		KernelArgs: s.ok("jointoken kernel-args"), Count: machines, Speed: 20, TimerSpeed: 20, Network: sim.NewNetwork(),
	})
	require.NoError(t, err)
	t.Cleanup(func() { fleet.Close() })
	s.machines = fleet.Machines()
	for _, machine := range s.machines {
		s.until("is free", "explain machine", machine.UUID())
	}
	s.template = s.declare("")
	return s
}

// declare writes the template, with an inline patch for the workers unless that is empty.
func (s site) declare(workerPatch string) string {
	var workers []string
	for _, machine := range s.machines[1:] {
		workers = append(workers, machine.UUID())
	}
	text := fmt.Sprintf("kind: Cluster\nname: demo\nkubernetes: {version: v1.34.1}\ntalos: {version: v1.12.6}\n"+
		"---\nkind: ControlPlane\nmachines: [%s]\n---\nkind: Workers\nmachines: [%s]\n", s.machines[0].UUID(), strings.Join(workers, ", "))
	if workerPatch != "" {
		text += "patches: [{name: extra, inline: " + workerPatch + "}]\n"
	}
	return s.write("sites/demo.yaml", text)
}

func (s site) build() {
	s.t.Helper()
	s.ok("cluster template sync -f", s.template)
	require.True(s.t, strings.HasSuffix(s.ok("cluster status demo"), fmt.Sprintf("cluster demo: running, ready, %d/%[1]d healthy\n", len(s.machines))))
}

// until repeats a command until its standard output holds text, and returns that output.
func (s shell) until(text, line string, more ...string) (printed string) {
	s.t.Helper()
	testtool.AwaitNoError(s.t, fmt.Sprintf("%s to print %q", line, text), func() error {
		j := s.start(line, more...)
		j.wait()
		if printed = j.stdout.String(); !strings.Contains(printed, text) {
			return errors.New(printed + j.stderr.String())
		}
		return nil
	})
	return printed
}

func TestPlan(t *testing.T) {
	s := newSite(t, 3)
	const plan = "cluster template plan --detailed-exitcode -f"
	changes := func(more ...string) string {
		j := s.start(plan, more...)
		require.Equal(t, 2, j.wait(), "%s%s", &j.stdout, &j.stderr)
		require.NotContains(t, j.stderr.String(), "Error")
		return j.stdout.String()
	}
	text := changes(filepath.Dir(s.template))
	require.Contains(t, text, "wipes /dev/")
	require.Contains(t, text, "Plan for cluster demo: 6 resource changes, 4 steps on 3 machines, 3 reboots, 3 wipes.\n")
	require.NotContains(t, text, "+machine:")
	require.Contains(t, changes(s.template, "-v"), "+machine:")

	var forecast struct {
		Steps []struct {
			Machine, Action string
			Reboot          *bool
		}
	}
	require.NoError(t, json.Unmarshal([]byte(s.ok("cluster template plan -o json -f", s.template)), &forecast))
	last := forecast.Steps[len(forecast.Steps)-1]
	require.Equal(t, s.machines[0].UUID()+" bootstrap", last.Machine+" "+last.Action)
	require.Equal(t, new(false), last.Reboot)
	require.Empty(t, s.ok("get clusters -o yaml"), "a plan writes nothing")

	s.build()
	require.Equal(t, "Plan for cluster demo: nothing to do.\n", s.ok(plan, s.template))
	require.JSONEq(t, `{"changes": [], "steps": [], "tasks": [], "deletions": [], "waits": [], "warnings": []}`, s.ok(plan, s.template, "-o", "json"))

	const login = "{machine: {registries: {config: {r.test: {auth: {username: u, password: %s}}}}}}"
	s.declare(fmt.Sprintf(login, "hunter2"))
	text = changes(s.template)
	require.Equal(t, 1, strings.Count(text, "+++ desired"), text)
	require.Contains(t, text, "the same change as in step 1")
	require.NotContains(t, changes(s.template, "-v")+changes(s.template, "-o", "json"), "hunter2")
	s.ok("cluster template sync -f", s.template)
	s.declare(fmt.Sprintf(login, "hunter3"))
	text = changes(s.template)
	require.Contains(t, text, "only secrets, comments or layout differ")
	require.NotContains(t, text, "hunter")

	s.write("sites/demo.yaml", demoTemplate)
	require.Contains(t, s.fails(plan, s.template), s.template+":12: ")
}

func TestPlansThatShareAMachineSaySo(t *testing.T) {
	s := newSite(t, 1)
	s.piping(largeClass).ok("apply -f -")
	s.write("two/a.yaml", demoTemplate)
	dir := filepath.Dir(s.write("two/b.yaml", strings.Replace(demoTemplate, "name: demo", "name: second", 1)))
	text := s.ok("cluster template plan -f", dir)
	require.Contains(t, text, "allocated from class large")
	require.Contains(t, text, "the plan of cluster demo also counts on machine "+s.machines[0].UUID())
}

func TestLookingAtAMember(t *testing.T) {
	s := newSite(t, 1)
	id := s.machines[0].UUID()
	require.Contains(t, s.fails("machine config", id), "is in no cluster")
	s.build()
	require.Regexp(t, `true +RUNNING\n`, s.ok("get clustermachinestatus"))

	require.Contains(t, s.ok("machine config", strings.ToUpper(id)), "<redacted>")
	require.Equal(t, string(s.machines[0].State().ActiveConfig), s.ok("machine config --show-secrets", id))
	reader := s.sourcing(s.ok("serviceaccount create ci --role Reader"))
	require.Contains(t, reader.fails("machine config --show-secrets", id), "Admin")
	require.Contains(t, reader.ok("cluster template plan -f", s.template), "nothing to do")

	require.Regexp(t, `(?m)^\[ +\d+\.\d{6}\] kern: Linux version`, s.until("Linux version", "machine-logs --log-format dmesg", id))
	require.True(t, json.Valid([]byte(s.ok("machine-logs --tail 1", id))), "one line is one object")
	follow := s.start("machine-logs --follow", id)
	follow.await("Linux version")
	follow.interrupt()
	require.Zero(t, follow.wait())
	require.Contains(t, s.fails("machine-logs", member(9)), "there is no machine")

	const checks = "cluster kubernetes upgrade-pre-checks demo"
	require.Contains(t, s.ok(checks+" --to v1.35.0"), "passed")
	require.Contains(t, s.fails(checks+" --to 1.37.0"), "one minor at a time")
	require.Contains(t, s.fails(checks), "--to is missing")

	require.Regexp(t, `(?s)^Cluster demo is as declared.*History.*`+id+`: joined\n`, s.ok("explain cluster demo"))
	require.Contains(t, s.ok("cluster retry demo"), "nothing has failed")
	require.Contains(t, s.fails("machine reinstall", id), "neither quarantined nor")
	const reset = "configure machine --reset-node-unique-token"
	require.Contains(t, s.fails(reset, id, member(9)), "nothing was changed")
	require.Contains(t, reader.fails(reset, id), "Admin")
	require.Contains(t, s.ok(reset, id), "may join again")
}

func TestLockedWorkerIsExplainedThenRemoved(t *testing.T) {
	s := newSite(t, 2)
	s.build()
	worker := s.machines[1]
	require.Contains(t, s.fails("cluster machine lock", s.machines[0].UUID()), "only workers")
	s.ok("cluster machine lock", worker.UUID())
	require.Contains(t, s.fails("cluster machine delete", worker.UUID()), "is locked")

	s.piping("metadata: {type: ConfigPatches.omni.sidero.dev, id: p, labels: {omni.sidero.dev/cluster: demo, omni.sidero.dev/machine-set: demo-workers}}\n" +
		"spec: {data: 'machine: {nodeLabels: {tier: gold}}'}").ok("apply -f -")
	wait := regexp.MustCompile(`waiting \w+ \[locked\]: it has a change pending, and is locked\n.*→ roost cluster machine unlock ` + worker.UUID())
	require.Regexp(t, wait, s.until("[locked]", "explain machine", worker.UUID()))
	require.Regexp(t, wait, s.until("[locked]", "cluster status demo --wait 0"))
	var explanation struct {
		Waits []struct {
			Code, Machine string
			Since         time.Time
		}
	}
	require.NoError(t, json.Unmarshal([]byte(s.ok("explain cluster demo -o json")), &explanation))
	require.Equal(t, "locked "+worker.UUID(), explanation.Waits[0].Code+" "+explanation.Waits[0].Machine)
	require.NotZero(t, explanation.Waits[0].Since)
	require.NotContains(t, string(worker.State().ActiveConfig), "tier: gold")

	s.ok("cluster machine unlock", worker.UUID())
	s.ok("cluster status demo")
	require.Contains(t, string(worker.State().ActiveConfig), "tier: gold")

	s.ok("cluster machine delete", worker.UUID())
	require.Equal(t, 1, worker.State().Resets)
	require.Contains(t, s.fails("cluster machine delete", worker.UUID()), "is in no cluster")
}

func TestForcedOutMachineIsReinstalledOnRequest(t *testing.T) {
	s := newSite(t, 2)
	s.build()
	worker := s.machines[1]
	worker.PowerOff()
	require.Contains(t, s.piping("n\n").fails("cluster machine delete --force", worker.UUID()), "not confirmed")
	s.piping("y\n").ok("cluster machine delete --force", worker.UUID())
	s.until("[quarantined]", "explain machine", worker.UUID())

	worker.PowerOn()
	testtool.Await(t, "a reinstall, which is refused until the machine answers", func() bool { return s.start("machine reinstall", worker.UUID()).wait() == 0 })
	s.until("is free", "explain machine", worker.UUID())
	require.Equal(t, 1, worker.State().Resets)
}

func TestRetryResumesAStoppedUpgrade(t *testing.T) {
	s := newSite(t, 1)
	s.build()
	s.machines[0].RevertNextUpgrade()
	s.piping(strings.Replace(s.read("sites/demo.yaml"), "v1.12.6", "v1.12.7", 1)).ok("cluster template sync -f -")
	require.Contains(t, s.until("[upgrade-failed]", "explain cluster demo"), "roost cluster retry demo")
	s.until("trying again on 1 machine;", "cluster retry demo") // it counts a failure only once its step has closed
	s.ok("cluster status demo")
	require.Equal(t, "v1.12.7", s.machines[0].State().Version)
}
