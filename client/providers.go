package client

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/proto/roost"
)

// providerAccountPrefix starts the name of a provider's service account.
const providerAccountPrefix = "infra-provider:"

// Providers administers infrastructure providers. Package provider is for writing one.
type Providers struct {
	management Management
	service    roost.ProviderAdminServiceClient
}

// Providers returns the sub-client for infrastructure providers. List needs the Reader role,
// Discard the Operator role, and the rest Admin.
func (c *Client) Providers() Providers {
	return Providers{management: c.Management(), service: roost.NewProviderAdminServiceClient(c.conn)}
}

// Provider is how one provider stands.
type Provider = roost.Provider

// Leak is a machine that may exist, and that Roost will never ask its provider to destroy.
type Leak = roost.Leak

// List returns the providers in the order of their IDs.
func (p Providers) List(ctx context.Context) ([]*Provider, error) {
	reply, err := p.service.ListProviders(ctx, &roost.ListProvidersRequest{})
	return reply.GetProviders(), err
}

// Delete removes a provider's keys and requests at once, and destroys no machine. It is refused
// while clusters use the provider's machines, unless force keeps those as ordinary ones.
func (p Providers) Delete(ctx context.Context, id string, force bool) ([]*Leak, error) {
	reply, err := p.service.DeleteProvider(ctx, &roost.DeleteProviderRequest{Id: id, Force: force})
	return reply.GetLeaks(), err
}

// Discard gives up on a request whose machine is in no cluster. One that is open is replaced and
// its machine destroyed. One that waits to be destroyed is forgotten, and returned as a leak.
func (p Providers) Discard(ctx context.Context, request string) ([]*Leak, error) {
	reply, err := p.service.DiscardRequest(ctx, &roost.RequestID{Id: request})
	return reply.GetLeaks(), err
}

// Create registers a provider under the ID that machine classes name, and returns its first key.
func (p Providers) Create(ctx context.Context, id string, lifetime time.Duration) (IssuedKey, error) {
	key, err := p.management.CreateServiceAccount(ctx, providerAccountPrefix+id, ServiceAccountOptions{Role: "InfraProvider", Lifetime: lifetime})
	if IsAlreadyExists(err) {
		err = sentence(codes.AlreadyExists, "provider %q exists; `roost infraprovider renewkey %[1]s` gives it a new key", id)
	}
	return key, err
}

// RenewKey adds a key to a provider. Its earlier keys work until they expire.
func (p Providers) RenewKey(ctx context.Context, id string, lifetime time.Duration) (IssuedKey, error) {
	key, err := p.management.RenewServiceAccount(ctx, providerAccountPrefix+id, lifetime)
	if IsNotFound(err) {
		err = sentence(codes.NotFound, "there is no provider %q; `roost infraprovider create %[1]s` registers it", id)
	}
	return key, err
}
