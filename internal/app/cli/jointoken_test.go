package cli_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func shellOf(t *testing.T, changes ...func(*server.Config)) (shell, *servertest.Server) {
	t.Helper()
	t.Parallel()
	sh, s := newShell(t), servertest.Start(t, changes...)
	maps.Copy(sh.env, s.Env)
	return sh, s
}

// warnings runs a command that must succeed, and returns its standard error.
func (s shell) warnings(line string, more ...string) string {
	s.t.Helper()
	j := s.start(line, more...)
	require.Zero(s.t, j.wait(), "%s: %s", line, &j.stderr)
	return j.stderr.String()
}

func TestTheLifeOfAJoinToken(t *testing.T) {
	sh, s := shellOf(t)
	id := strings.TrimSpace(sh.ok("jointoken create rack-7 --ttl 1h"))
	listed := func(rest string) {
		t.Helper()
		require.Regexp(t, `(?m)^`+id+` +rack-7 +`+rest+` *$`, sh.ok("jointoken list"))
	}
	listed(`ACTIVE +20\S+ +0`)
	for line, want := range map[string]string{
		"jt c rack-7":                      `another join token is named "rack-7"`,
		"jt c seventeen-letters":           "1 to 16 characters",
		"jt c old --ttl -1h":               "--ttl is negative",
		"jt renew rack-7":                  "--ttl must be above zero",
		"jt revoke rack-8":                 "no such join token",
		"jointoken delete initial --force": "is the default join token",
	} {
		require.Contains(t, sh.fails(line), want, line)
	}
	require.Contains(t, sh.with("OMNI_SERVICE_ACCOUNT_KEY", s.Key("Operator")).fails("jt create mine"), "Admin")

	args := sh.ok("jointoken kernel-args --token-name rack-7")
	installed := s.Boot(sim.Options{KernelArgs: args, Hardware: sim.Hardware{Installed: true}})[0]
	blank := s.Boot(sim.Options{KernelArgs: args})[0]
	s.AwaitMachines(resource.LabelReadyToUse+","+resource.LabelJoinToken+"=rack-7", 2)
	for _, line := range []string{"jointoken revoke", "jointoken delete"} {
		refusal := sh.fails(line, id)
		require.Contains(t, refusal, blank.UUID()+": Talos is not installed")
		require.NotContains(t, refusal, installed.UUID())
		require.NotContains(t, refusal, id)
	}
	require.Contains(t, sh.fails("delete jointoken --force", id), "would be cut off")
	listed(`ACTIVE +\S+ +2`)

	sh.ok("jointoken revoke -f", id)
	listed(`REVOKED +\S+ +2`)
	require.Contains(t, sh.fails("jointoken kernel-args --token-id", id), "is revoked")
	require.Contains(t, sh.fails("jointoken make-default", id), "unrevoke or renew it first")
	require.Contains(t, sh.warnings("jointoken renew -t 1ns", id), "still revoked")
	require.Contains(t, sh.warnings("jointoken unrevoke", id), "has expired")
	listed(`EXPIRED +\S+ +2`)
	sh.ok("jointoken renew rack-7 --ttl 24h")
	sh.ok("jointoken make-default rack-7")
	listed(`ACTIVE +\S+ +2 +\*`)
	require.Equal(t, args, sh.ok("jointoken kernel-args"))

	sh.ok("jointoken make-default initial")
	blank.PowerOff()
	sh.ok("delete link", blank.UUID())
	sh.ok("jointoken delete rack-7")
	require.NotContains(t, sh.ok("jointoken list"), id)
	s.AwaitMachines(resource.LabelReadyToUse+","+resource.LabelJoinToken+"=rack-7", 1)
}

func TestJoinArgumentsWithAProxy(t *testing.T) {
	sh := adminShell(t)
	const proxied = "jointoken kernel-args --proxy http://ops:hunter2@proxy.test:3128"
	args := sh.ok(proxied + " --machine-subnets 192.168.7.0/24,10.1.0.0/16")
	require.Regexp(t, `\Asiderolink\.api=\S+grpc_tunnel=true\S+( \S+)+\n\z`, args)
	require.Contains(t, args, " talos.environment=https_proxy=http://ops:hunter2@proxy.test:3128 ")
	require.Regexp(t, `no_proxy=fdae:\S+,192\.168\.7\.0/24,10\.1\.0\.0/16,`, args)

	warned := sh.warnings(proxied)
	require.Contains(t, warned, "--machine-subnets")
	require.Contains(t, warned, "advertise a DNS name")
	require.NotContains(t, warned, "hunter2")
	for line, want := range map[string]string{
		proxied + " --machine-subnets 192.168.7.1":                     "CIDR",
		proxied + " --use-grpc-tunnel=false":                           "contradict each other",
		"jt ka --machine-subnets 10.0.0.0/8":                           "give the proxy too",
		"jt ka --proxy=":                                               "not a URL",
		"jt ka --proxy http://u:" + strings.Repeat("x", 2000) + "@p:1": "too long",
		"jt mc --proxy http://proxy.test:3128":                         "jointoken kernel-args --proxy",
	} {
		require.Contains(t, sh.fails(line), want, line)
	}
}

func TestConfigureAMachinesConnection(t *testing.T) {
	sh, s := shellOf(t)
	m := s.Boot(sim.Options{Hardware: sim.Hardware{Installed: true}})[0]
	s.AwaitMachines(resource.LabelReadyToUse, 1)
	const configure, choices = "configure machine --siderolink-connection", "get grpctunnelconfigs -o jsonpath={.spec.enabled}"
	require.Contains(t, sh.fails(configure, "udp", m.UUID(), member(9)), "nothing was changed")
	require.Empty(t, sh.ok(choices))
	for _, step := range []struct{ connection, stored, tunnel string }{{"http-tunnel", "true\n", "true"}, {"auto", "", "false"}} {
		sh.ok(configure, step.connection, m.UUID(), strings.ToUpper(m.UUID()))
		require.Equal(t, step.stored, sh.ok(choices))
		m.Reboot()
		sh.until(step.tunnel, "get machine -o jsonpath={.spec.usegrpctunnel}", m.UUID())
		s.AwaitMachines(resource.LabelReadyToUse, 1)
	}
	sh.ok(configure, "auto", m.UUID())

	s.Config.ForceTunnel = true
	s.Restart()
	require.Contains(t, sh.warnings(configure, "udp", m.UUID()), "has no effect")
	require.Equal(t, "false\n", sh.ok(choices))
	require.Equal(t, "true\n", sh.ok("get connectionparams -o jsonpath={.spec.usegrpctunnel}"))
	require.Contains(t, sh.ok("jointoken kernel-args"), "grpc_tunnel=true")
	require.Contains(t, sh.ok("jointoken machine-config"), "grpc_tunnel=true")
}

func TestApproveMachines(t *testing.T) {
	sh, s := shellOf(t, func(c *server.Config) { c.RequireApproval = true })
	machines := s.Boot(sim.Options{Count: 2})
	s.AwaitMachines(resource.LabelAwaitingApproval, 2)
	require.Contains(t, sh.fails("machine approve", machines[0].UUID(), member(9)), "nothing was changed")
	require.Contains(t, sh.with("OMNI_SERVICE_ACCOUNT_KEY", s.Key("Operator")).fails("machine approve", machines[0].UUID()), "Admin")
	require.Equal(t, "approved 1 machine\n", sh.ok("machine approve", machines[1].UUID()))
	require.Equal(t, machines[1].UUID()+"\n", sh.ok("get machinestatuses -o jsonpath={.metadata.id} -l", resource.LabelApproved))
	require.Equal(t, machines[0].UUID(), s.AwaitMachines(resource.LabelAwaitingApproval, 1)[0].ID)
}
