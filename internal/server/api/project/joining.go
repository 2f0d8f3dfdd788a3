package project

import (
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/link/sink"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

// maxTokenWarnings bounds a token's status, which is sent whole whenever a machine joins.
const maxTokenWarnings = 100

const never time.Duration = math.MaxInt64

func (p *Projector) publishTokens() {
	r, now := p.Store.Snapshot(), time.Now()
	standard := intent.DefaultToken(r)
	all := []*resource.Resource{resource.ConnectionParams.New(resource.SiderolinkConfigID, &omni.ConnectionParamsSpec{
		Args: strings.Join(p.Home.KernelArgs(standard, p.Home.Tunnel), " "), ApiEndpoint: p.Home.URL, WireguardEndpoint: p.WireGuardEndpoint,
		JoinToken: standard, UseGrpcTunnel: p.Home.Tunnel, EventsPort: sink.EventsPort, LogsPort: sink.LogsPort,
	})}
	untilExpiry := never
	for _, token := range store.Resources(resource.JoinTokens.Type).All(r) {
		spec, machines := resource.JoinTokens.Spec(token), store.Machines.By(r, store.JoinToken(token.ID))
		status := resource.JoinTokenStatuses.New(token.ID, &omni.JoinTokenStatusSpec{
			State: intent.TokenState(r, token.ID, now), IsDefault: token.ID == standard, Name: spec.Name,
			ExpirationTime: spec.ExpirationTime, UseCount: uint64(len(machines)), Warnings: tokenWarnings(intent.TokenDependants(r, token.ID)),
		})
		if store.ExposedTokens.Get(r, token.ID) != nil {
			status.Labels = resource.Labels{resource.LabelExposedToken: ""}
		}
		all = append(all, status)
		if left := spec.ExpirationTime.AsTime().Sub(now); left >= 0 {
			untilExpiry = min(untilExpiry, left)
		}
	}
	p.tokenExpiry.Reset(untilExpiry)
	p.replace("", all)
}

func tokenWarnings(dependants []intent.Dependant) (warnings []*omni.JoinTokenStatusSpec_Warning) {
	for _, dependant := range dependants[:min(len(dependants), maxTokenWarnings)] {
		warnings = append(warnings, &omni.JoinTokenStatusSpec_Warning{Machine: dependant.Machine, Message: dependant.Why})
	}
	if more := len(dependants) - len(warnings); more > 0 {
		warnings = append(warnings, &omni.JoinTokenStatusSpec_Warning{Message: fmt.Sprintf("and %d more", more)})
	}
	return warnings
}

func (p *Projector) publishFailure(id string) {
	table := p.View.Table(resource.JoinFailures.Type)
	if failure := p.Failures.Get(id); failure != nil {
		table.Publish(resource.JoinFailures.New(id, proto.CloneOf(failure)))
	} else {
		table.Mirror(id, nil)
	}
}
