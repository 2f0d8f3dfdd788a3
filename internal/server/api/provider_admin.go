package api

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

func (s *providerService) ListProviders(context.Context, *roost.ListProvidersRequest) (*roost.ListProvidersResponse, error) {
	r, byID := s.Store.Snapshot(), map[string]*roost.Provider{}
	entry := func(id string) *roost.Provider {
		if byID[id] == nil {
			_, connected := s.watching.Load(id)
			byID[id] = &roost.Provider{Id: id, Connected: connected}
		}
		return byID[id]
	}
	for _, account := range store.ServiceAccounts.All(r) {
		if id, is := strings.CutPrefix(account.Name, intent.ProviderAccountPrefix); is {
			entry(id).Registered = true
		}
	}
	for _, request := range store.MachineRequests.All(r) {
		switch provider := entry(request.Provider); {
		case request.Ending:
			provider.Deleting++
		case request.Pending():
			provider.Pending++
		default:
			provider.InUse++
		}
	}
	response := &roost.ListProvidersResponse{}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		response.Providers = append(response.Providers, byID[id])
	}
	return response, nil
}

func (s *providerService) DeleteProvider(ctx context.Context, request *roost.DeleteProviderRequest) (*roost.Leaks, error) {
	access.Describe(ctx, access.Target{Event: audit.Destroy, Type: "InfraProviders.omni.sidero.dev", ID: request.Id})
	return s.leaking(ctx, func(tx *store.Tx) ([]intent.Leak, error) { return intent.DeleteProvider(tx, request.Id, request.Force) })
}

func (s *providerService) DiscardRequest(ctx context.Context, id *roost.RequestID) (*roost.Leaks, error) {
	request := store.MachineRequests.Get(s.Store.Snapshot(), id.Id)
	if request == nil {
		return nil, noRequest(id.Id)
	}
	describeRequest(ctx, audit.Destroy, request)
	if err := access.RequireOn(ctx, access.Operator, request.Cluster, "discarding a machine request"); err != nil {
		return nil, err
	}
	return s.leaking(ctx, func(tx *store.Tx) ([]intent.Leak, error) {
		current := store.MachineRequests.Get(tx, id.Id)
		if current == nil {
			return nil, noRequest(id.Id)
		}
		return intent.DiscardRequest(tx, current)
	})
}

// leaking drops requests, and names them in the log as well: the reply may be lost.
func (s *providerService) leaking(ctx context.Context, drop func(*store.Tx) ([]intent.Leak, error)) (*roost.Leaks, error) {
	leaks, err := s.forgetting(ctx, drop)
	response := &roost.Leaks{}
	for _, leak := range leaks {
		s.Logger.Warn("gave up on a machine that its provider has not destroyed", "provider", leak.Request.Provider, "request", leak.Request.ID, "machine", leak.Machine)
		response.Leaks = append(response.Leaks, &roost.Leak{RequestId: leak.Request.ID, Cluster: leak.Request.Cluster, MachineId: leak.Machine, InUse: leak.InUse})
	}
	return response, err
}

// forgetting runs a transaction that may drop requests, and removes the logs of their machines.
func (s *providerService) forgetting(ctx context.Context, drop func(*store.Tx) ([]intent.Leak, error)) (dropped []intent.Leak, err error) {
	if err := s.Store.Update(ctx, func(tx *store.Tx) error { dropped, err = drop(tx); return err }); err != nil {
		return nil, statusOf(err)
	}
	for _, gone := range dropped {
		if gone.Machine == "" || gone.InUse {
			continue
		}
		if err := s.Logs.Remove(gone.Machine); err != nil {
			s.Logger.Warn("a forgotten machine's log is left on disk", "error", err)
		}
	}
	return dropped, nil
}
