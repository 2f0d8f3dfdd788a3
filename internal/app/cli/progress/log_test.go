package progress

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// logOf returns a function that lets time pass, and returns what the log then gains.
func logOf(s *state) (after func(time.Duration) string) {
	var out strings.Builder
	d, clock := &lineDisplay{w: &out}, now
	return func(passed time.Duration) string {
		out.Reset()
		clock = clock.Add(passed)
		d.show(s.tree(), clock)
		return out.String()
	}
}

func TestLogTellsStagesThatLast(t *testing.T) {
	s := growing(2)
	after := logOf(s)
	require.Equal(t, `machine host-cp (cp): running, ready
control plane demo-control-planes: running, 1/1 healthy, API up
machine host-w000 (w000): running, ready
machine host-z (z): waiting 1m30s [install-disk]: no disk fits → set install.disk
machine host-z (z): installing
workers demo-a: scaling up, 1/2 healthy
cluster demo: scaling up, not ready, 2/3 healthy
`, after(0))
	require.Empty(t, after(time.Hour), "a wait is told once")

	s.putMachine("demo-a", "z", omni.ClusterMachineStatusSpec_REBOOTING)
	require.Empty(t, after(0))
	s.putMachine("demo-a", "z", omni.ClusterMachineStatusSpec_BOOTING)
	require.Empty(t, after(stageHold))
	require.Equal(t, "machine host-z (z): booting\n", after(stageHold))
	s.resources[resource.ClusterMachineStatuses.Ref("z")].Labels[resource.LabelHostname] = "renamed"
	require.Empty(t, after(time.Hour))

	s.putMachine("demo-a", "w000", omni.ClusterMachineStatusSpec_UPGRADING)
	require.Equal(t, "machine host-w000 (w000): upgrading\n", after(0), "the start of work is never held back")
	s.putMachine("demo-a", "w000", omni.ClusterMachineStatusSpec_RUNNING)
	require.Equal(t, "machine host-w000 (w000): running, ready\n", after(0))
	delete(s.resources, resource.ClusterMachineStatuses.Ref("w000"))
	require.Equal(t, "machine host-w000 (w000): removed\n", after(0))
}

func TestLogTellsWaitsThatLast(t *testing.T) {
	s := growing(1)
	after := logOf(s)
	after(0)
	waitFor := func(code, message string, severity fleet.Severity) {
		s.report().Waits = []*roost.Wait{{Code: code, Machine: "z", Message: message, Severity: string(severity)}}
	}

	waitFor("in-progress", "it is being installed", fleet.SeverityRoutine)
	require.Empty(t, after(0)+after(waitHold))
	require.Equal(t, "machine host-z (z): waiting [in-progress]: it is being installed\n", after(routineHold))

	waitFor("etcd", "a moment", fleet.SeverityBlocked)
	require.Empty(t, after(0))
	waitFor("call-failed", "once", fleet.SeverityBlocked)
	require.Empty(t, after(waitHold))
	require.Equal(t, "machine host-z (z): waiting [call-failed]: once\n", after(waitHold))
	waitFor("call-failed", "twice", fleet.SeverityBlocked)
	require.Empty(t, after(waitHold))
	require.Equal(t, "machine host-z (z): waiting [call-failed]: twice\n", after(rewordHold))
}
