package web

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

func TestEtcdIsShownAsTheSummarySaysWhoeverIsOnline(t *testing.T) {
	for overall, want := range map[fleet.State]ui.Tone{
		fleet.StateReady: ui.Good, fleet.StateChanging: ui.Busy, fleet.StateDegraded: ui.Warning, fleet.StateDark: ui.Bad,
	} {
		for _, online := range []bool{true, false} {
			c := &cluster{
				Resource: resource.Clusters.New("shop", &omni.ClusterSpec{}),
				summary:  &roost.ClusterSummary{State: string(overall), EtcdHealthy: overall == fleet.StateReady},
				members:  []*machine{{spec: &omni.MachineStatusSpec{Role: omni.MachineStatusSpec_CONTROL_PLANE, Connected: online}}},
			}
			_, shown := c.etcdState()
			assert.Equal(t, want, shown.tone, "a cluster that is %s, with its control plane online: %t", overall, online)
		}
	}
}
