package project

import (
	"context"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/link/sink"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/buildinfo"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	// InstanceName starts the names of the contexts in generated client configs.
	InstanceName = "roost"
	// omniRelease and omniAPIVersion are what omnictl compares itself with before any command.
	omniRelease    = "v1.10.4"
	omniAPIVersion = 2

	catalogueLife = time.Hour
)

func (p *Projector) publishServer() {
	p.View.Publish(
		resource.SysVersions.New(resource.SysVersionID, &omni.SysVersionSpec{
			BackendVersion: omniRelease + "+roost." + strings.ReplaceAll(buildinfo.Version(), "+", "."),
			InstanceName:   InstanceName, BackendApiVersion: omniAPIVersion,
		}),
		resource.FeaturesConfigs.New(resource.FeaturesConfigID, &omni.FeaturesConfigSpec{
			ImageFactoryBaseUrl: p.Factory.URL(), ImageFactoryPxeBaseUrl: p.Factory.PXEURL(), EmbeddedDiscoveryService: true, EnableWorkloadProxying: true,
		}),
		resource.SiderolinkAPIConfigs.New(resource.SiderolinkConfigID, &omni.SiderolinkAPIConfigSpec{
			MachineApiAdvertisedUrl: p.Home.URL, WireguardAdvertisedEndpoint: p.WireGuardEndpoint, EventsPort: sink.EventsPort, LogsPort: sink.LogsPort,
			EnforceGrpcTunnel: p.Home.Tunnel,
		}),
		resource.Namespaces.New(resource.DefaultNamespace, &cosi.NamespaceSpec{Description: "Clusters, machines and their settings."}),
		resource.Namespaces.New(resource.EphemeralNamespace, &cosi.NamespaceSpec{Description: "Facts about the running server."}),
		resource.Namespaces.New(resource.ProviderNamespace, &cosi.NamespaceSpec{Description: "Requests to infrastructure providers."}),
		resource.Namespaces.New(resource.ExternalNamespace, &cosi.NamespaceSpec{Description: "Snapshots of etcd."}),
		resource.Namespaces.New(resource.MetaNamespace, &cosi.NamespaceSpec{Description: "Definitions of types and namespaces."}),
	)
	for _, def := range resource.Definitions() {
		p.View.Publish(resource.ResourceDefinitions.New(strings.ToLower(def.Type), def.Describe()))
	}
}

// catalogue remembers when the image factory's releases were last read.
type catalogue struct {
	mu   sync.Mutex
	read time.Time
}

// LoadTalosVersions asks the image factory for its releases, unless it did so lately. It is
// called when someone reads them, so that a Roost which needs no images contacts no factory.
func (p *Projector) LoadTalosVersions(ctx context.Context) error {
	p.catalogue.mu.Lock()
	defer p.catalogue.mu.Unlock()
	if time.Since(p.catalogue.read) < catalogueLife {
		return nil
	}
	releases, err := p.Factory.Versions(ctx)
	if err != nil {
		if p.catalogue.read.IsZero() {
			return fmt.Errorf("list Talos releases: %w", err)
		}
		return nil // the old list is better than none
	}
	for _, release := range releases {
		spec := &omni.TalosVersionSpec{Version: release.String()}
		oldest, newest, _ := version.KubernetesRange(release)
		for minor := oldest; minor <= newest; minor++ {
			spec.CompatibleKubernetesVersions = append(spec.CompatibleKubernetesVersions, fmt.Sprintf("1.%d.0", minor))
		}
		p.View.Publish(resource.TalosVersions.New(spec.Version, spec))
	}
	p.catalogue.read = time.Now()
	return nil
}

// publishUsers shows each user as Omni does: a User by ID, and an Identity by e-mail address.
func (p *Projector) publishUsers(commit store.Commit) {
	users, identities := p.View.Table(resource.Users.Type), p.View.Table(resource.Identities.Type)
	for change := range store.Users.Changes(commit) {
		was, user := change.Before, change.After
		stays := was != nil && user != nil && user.ID == was.ID
		if was != nil && !stays {
			identities.Mirror(was.Email, nil)
			users.Mirror(was.ID, nil)
		}
		if user == nil {
			continue
		}
		identity := resource.Identities.New(user.Email, &omni.IdentitySpec{UserId: user.ID})
		maps.Copy(identity.Labels, user.Labels)
		identity.Labels[resource.LabelUserID] = user.ID
		users.Publish(resource.Users.New(user.ID, &omni.UserSpec{Role: user.Role}))
		identities.Publish(identity)
	}
}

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
