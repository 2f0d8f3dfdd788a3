package talos

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/machine"
)

func TestServiceIsHealthyOnlyWhileItRunsAndPassesItsCheck(t *testing.T) {
	latest := time.Unix(2000, 0).UTC()
	events := &machine.ServiceEvents{Events: []*machine.ServiceEvent{
		{Msg: "earlier", Ts: timestamppb.New(time.Unix(1000, 0))},
		{Msg: "latest", Ts: timestamppb.New(latest)},
	}}
	for name, test := range map[string]struct {
		state   string
		health  *machine.ServiceHealth
		healthy bool
	}{
		"checked":         {"Running", &machine.ServiceHealth{Healthy: true}, true},
		"not checked yet": {"Running", &machine.ServiceHealth{Unknown: true}, false},
		"failing":         {"Running", &machine.ServiceHealth{}, false},
		"starting again":  {"Preparing", &machine.ServiceHealth{Healthy: true}, false},
	} {
		got := serviceOf(&machine.ServiceInfo{State: test.state, Health: test.health, Events: events})
		require.Equal(t, fleet.Service{Healthy: test.healthy, Changed: latest, Message: "latest"}, got, name)
	}
	require.Equal(t, fleet.Service{Message: "it was never started"}, serviceOf(&machine.ServiceInfo{State: "Initialized"}))
}
