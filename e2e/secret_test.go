package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func TestASecretReachesItsMachinesAndShowsNowhere(t *testing.T) {
	t.Parallel()
	var log servertest.Log
	l := newLab(t, log.Capture(t))
	ms := l.boot(3)
	// No rule of redaction would hide a value under this name.
	c := cluster{controlPlanes: ms[:1], workers: ms[1:], onWorkers: patch("p", `machine: {kubelet: {extraConfig: {colour: "is-${secret.colour}"}}}`)}
	var shown strings.Builder
	show := func(args ...string) string {
		output := l.succeeded(l.start(args...)()).output()
		fmt.Fprintf(&shown, "$ %s\n%s", args, output)
		return output
	}
	set := func(value string) {
		l.env["VALUE"] = value
		show("secret", "set", "colour", "--cluster", name, "--from-env", "VALUE")
	}

	require.Contains(t, l.refused(l.templateCommand("sync", c)...), `there is no secret "colour" for this cluster`)
	set("canary-one")
	require.Contains(t, show(l.templateCommand("plan", c, "-v")...), `colour: "<redacted-`)
	l.converge(c)
	require.Equal(t, c.workers, ms.where(holding("is-canary-one")))

	l.roost("cluster", "machine", "lock", ms[2].UUID())
	boots := ms.counts()
	set("canary-two")
	l.until("the worker that is not locked has the new value", func() bool { return holding("is-canary-two")(ms[1].State()) })
	require.True(t, holding("is-canary-one")(ms[2].State()), "a lock holds a secret back as it does a patch")
	require.Regexp(t, `- +colour: "<redacted-\d+>"\n *\+ +colour: "<redacted-\d+>"`, show(l.templateCommand("plan", c, "-v")...))
	l.server.Restart()
	l.converge(c)
	require.Equal(t, c.workers, ms.where(holding("is-canary-two")))
	require.Equal(t, boots[0], ms[0].State().Counts, "the control plane, whose patches do not name it, is left alone")

	for _, definition := range resource.Definitions() {
		if reply := l.start("get", definition.Type, "-o", "yaml")(); reply.status == 0 {
			shown.WriteString(reply.output())
		}
	}
	require.Contains(t, show("cluster", "template", "export", "-c", name), "is-${secret.colour}")
	require.Contains(t, show("machine", "config", ms[1].UUID()), `colour: "<redacted>"`)
	show("explain", "cluster", name)
	show("machine-logs", ms[1].UUID())
	c.onWorkers = ""
	require.Regexp(t, `- +colour: "<redacted-\d+>"`, show(l.templateCommand("plan", c, "-v")...))
	show(l.templateCommand("plan", c, "-o", "json")...)
	show(l.templateCommand("diff", c)...)
	l.converge(c)
	show("secret", "delete", "colour")
	require.Regexp(t, `SetSecret.*"colour"|"colour".*SetSecret`, show("audit-log"))
	require.Empty(t, ms.where(holding("canary")))
	require.NotContains(t, shown.String(), "canary-")
	require.NotContains(t, log.String(), "canary-")
}
