package progress

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

func init() { testtool.SeedRapid() }

var now = time.Unix(1e9, 0)

func (s *state) put(r *resource.Resource) *resource.Resource {
	s.resources[r.Ref()] = r
	return r
}

func (s *state) putMachine(set, id string, stage omni.ClusterMachineStatusSpec_Stage) {
	running := stage == omni.ClusterMachineStatusSpec_RUNNING
	s.put(resource.ClusterMachineStatuses.New(id, &omni.ClusterMachineStatusSpec{Stage: stage, Ready: running, ConfigUpToDate: running})).Labels =
		resource.Labels{resource.LabelMachineSet: set, resource.LabelHostname: "host-" + id}
}

// growing is a cluster whose last worker cannot install.
func growing(workers uint32) *state {
	s := newState("demo")
	s.put(resource.Clusters.New("demo", &omni.ClusterSpec{}))
	s.put(resource.ClusterStatuses.New("demo", &omni.ClusterStatusSpec{
		Phase: omni.ClusterStatusSpec_SCALING_UP, KubernetesAPIReady: true, Machines: &omni.Machines{Total: workers + 1, Healthy: workers},
	}))
	s.put(resource.MachineSetStatuses.New("demo-control-planes", &omni.MachineSetStatusSpec{
		Phase: omni.MachineSetPhase_Running, Ready: true, Machines: &omni.Machines{Total: 1, Healthy: 1},
	}))
	s.put(resource.MachineSetStatuses.New("demo-a", &omni.MachineSetStatusSpec{
		Phase: omni.MachineSetPhase_ScalingUp, Machines: &omni.Machines{Total: workers, Healthy: workers - 1},
	}))
	s.putMachine("demo-control-planes", "cp", omni.ClusterMachineStatusSpec_RUNNING)
	for i := range workers - 1 {
		s.putMachine("demo-a", fmt.Sprintf("w%03d", i), omni.ClusterMachineStatusSpec_RUNNING)
	}
	s.putMachine("demo-a", "z", omni.ClusterMachineStatusSpec_INSTALLING)
	s.put(resource.ClusterReports.New("demo", &roost.ClusterReportSpec{Waits: []*roost.Wait{
		{Code: "install-disk", Machine: "z", Message: "no disk\x1bfits", Remedy: "set install.disk", Since: timestamppb.New(now.Add(-90 * time.Second))},
	}}))
	return s
}

func TestTallTreeKeepsWhatNeedsAttention(t *testing.T) {
	require.Equal(t, `● cluster demo  scaling up, not ready, 500/501 healthy
├─ ✓ control plane demo-control-planes  running, 1/1 healthy, API up
│  └─ ✓ host-cp  running, ready  cp
└─ ● workers demo-a  scaling up, 499/500 healthy
   ├─ ● host-z  installing  z
   │    waiting 1m30s [install-disk]: no disk fits
   │    → set install.disk
   ├─ ✓ host-w000  running, ready  w000
   └─ … 498 more, 498 of them ready`, strings.Join(draw(output.Terminal{}, growing(500).tree(), 80, 9, now), "\n"))
}

func TestTreeFitsAnyWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		width, height := rapid.IntRange(1, 120).Draw(t, "width"), rapid.IntRange(1, 50).Draw(t, "height")
		lines := draw(output.Terminal{}, growing(rapid.Uint32Range(1, 60).Draw(t, "workers")).tree(), width, height, now)
		require.NotEmpty(t, lines)
		require.LessOrEqual(t, len(lines), height)
		for _, line := range lines {
			require.LessOrEqual(t, utf8.RuneCountInString(line), width)
			require.NotContains(t, line, "\x1b")
		}
	})
}

func TestTerminalIsRedrawnInPlace(t *testing.T) {
	var out strings.Builder
	s := growing(2)
	d := newDisplay(output.Terminal{Writer: &out, Color: true, Size: func() (int, int) { return 80, 24 }})
	d.show(s.tree(), now)
	rows := strings.Count(out.String(), "\n")

	out.Reset()
	s.putMachine("demo-a", "z", omni.ClusterMachineStatusSpec_BOOTING)
	d.show(s.tree(), now)
	require.True(t, strings.HasPrefix(out.String(), fmt.Sprintf("\r\x1b[%dA", rows)), "%q", out.String())
	require.Contains(t, out.String(), "\x1b[33m  booting\x1b[0m")
}

func TestOnlyTheSummarySaysReady(t *testing.T) {
	s := growing(1)
	s.put(resource.ClusterStatuses.New("demo", &omni.ClusterStatusSpec{Phase: omni.ClusterStatusSpec_RUNNING, Ready: true}))
	require.False(t, s.ready())
	s.put(resource.ClusterReports.New("demo", &roost.ClusterReportSpec{Summary: &roost.ClusterSummary{Ready: true}}))
	require.True(t, s.ready())
}
