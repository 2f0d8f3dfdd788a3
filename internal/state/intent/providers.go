package intent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// ProviderAccountPrefix starts the name of the service account that is a provider.
const ProviderAccountPrefix = "infra-provider:"

const maxProviderDataBytes = 64 << 10

// ProviderExists reports whether a provider is registered.
func ProviderExists(r store.Reader, id string) bool {
	return store.ServiceAccounts.Get(r, ProviderAccountPrefix+id) != nil
}

// Leak is a request that was dropped although its machine may exist.
type Leak struct {
	Request *fleet.MachineRequest
	// Machine is empty if none joined. InUse means that a cluster still has it.
	Machine string
	InUse   bool
}

// DeleteProvider removes a provider with its requests. Machines that clusters use, which only force
// allows, stay as ordinary ones.
func (e *Editor) DeleteProvider(ctx context.Context, id string, force bool) ([]Leak, error) {
	return e.dropping(ctx, func(tx *store.Tx) ([]Leak, error) { return deleteProvider(tx, id, force) })
}

// dropping runs a transaction that may drop requests, and returns those if it is stored.
func (e *Editor) dropping(ctx context.Context, run func(*store.Tx) ([]Leak, error)) (dropped []Leak, err error) {
	if err := e.Store.Update(ctx, func(tx *store.Tx) error { dropped, err = run(tx); return err }); err != nil {
		return nil, err
	}
	return dropped, nil
}

func deleteProvider(tx *store.Tx, id string, force bool) (leaks []Leak, err error) {
	requests := store.MachineRequests.By(tx, store.OfProvider(id))
	if !ProviderExists(tx, id) && len(requests) == 0 {
		return nil, fmt.Errorf("provider %q %w; `roost infraprovider list` shows them", id, ErrNotFound)
	}
	for _, request := range requests {
		if machineInUse(tx, request) != "" && !force {
			return nil, fmt.Errorf("%w: set %q uses machines of provider %q; remove them first, or add --force to keep them as ordinary machines",
				ErrConflict, request.Set, id)
		}
		if leak := dropRequest(tx, request); request.Taken {
			leaks = append(leaks, leak)
		}
	}
	store.ServiceAccounts.Delete(tx, ProviderAccountPrefix+id)
	DropSiteToken(tx, id)
	return leaks, nil
}

// DiscardRequest ends a request that is pending, and drops one that has ended already.
func (e *Editor) DiscardRequest(ctx context.Context, id string) ([]Leak, error) {
	return e.dropping(ctx, func(tx *store.Tx) ([]Leak, error) {
		request := store.MachineRequests.Get(tx, id)
		if request == nil {
			return nil, NoRequest(id)
		}
		switch machine := machineInUse(tx, request); {
		case request.Ending:
			return []Leak{dropRequest(tx, request)}, nil
		case machine != "":
			return nil, fmt.Errorf("%w: the machine of request %q is in a cluster; `roost cluster machine delete %s` removes and destroys it", ErrConflict, id, machine)
		}
		endRequest(tx, request)
		return nil, nil
	})
}

// NoRequest is the error for a machine request that does not exist.
func NoRequest(id string) error {
	return Refusef(ErrNotFound, "there is no machine request %.80q; `roost get machinerequeststatuses` lists them", id)
}

// OwnRequest returns one of a provider's requests. It answers alike for one that is gone and for
// another provider's.
func OwnRequest(r store.Reader, provider, id string) (*fleet.MachineRequest, error) {
	request := store.MachineRequests.Get(r, id)
	if request == nil || request.Provider != provider {
		return nil, NoRequest(id)
	}
	return request, nil
}

// ActionFor returns what a request's provider has to do.
func ActionFor(request *fleet.MachineRequest) roost.Assignment_Action {
	switch {
	case request.Ending:
		return roost.Assignment_DEPROVISION
	case request.Provisioned:
		return roost.Assignment_NONE
	}
	return roost.Assignment_PROVISION
}

// TakeRequest records that a provider has started on a request, whose machine may then exist.
func (e *Editor) TakeRequest(ctx context.Context, provider, id string) (request *fleet.MachineRequest, err error) {
	err = e.Store.Update(ctx, func(tx *store.Tx) (err error) {
		if request, err = OwnRequest(tx, provider, id); err == nil && !request.Taken {
			store.MachineRequests.Edit(tx, id, func(next *fleet.MachineRequest) { next.Taken = true })
		}
		return err
	})
	return request, err
}

// ReportResult records what came of a provider's work on a request. One whose machine has been
// destroyed is dropped. oneLine makes the provider's error fit to be stored.
func (e *Editor) ReportResult(ctx context.Context, provider string, result *roost.ReportResultRequest, oneLine func(string) string) (request *fleet.MachineRequest, dropped []Leak, err error) {
	dropped, err = e.dropping(ctx, func(tx *store.Tx) (_ []Leak, err error) {
		if request, err = OwnRequest(tx, provider, result.RequestId); err != nil {
			return nil, err
		}
		next := *request
		switch {
		case result.Action != ActionFor(request) || !request.Taken:
			return nil, nil // the request has moved on meanwhile
		case result.Error != "":
			text := redact.String(redact.Credentials, strings.ReplaceAll(result.Error, request.JoinToken, "***"))
			next.Error = cmp.Or(oneLine(text), "it gave no reason")
		case request.Ending:
			return []Leak{dropRequest(tx, request)}, nil
		default:
			next.Provisioned, next.Error = true, ""
		}
		if next.Provisioned != request.Provisioned || next.Error != request.Error {
			store.MachineRequests.Put(tx, next.ID, &next)
		}
		return nil, nil
	})
	return request, dropped, err
}

// dropRequest deletes a request, and forgets those of its machines that are in no cluster.
func dropRequest(tx *store.Tx, request *fleet.MachineRequest) Leak {
	leak := Leak{Request: request, Machine: request.Machine}
	for _, m := range store.Machines.By(tx, store.JoinToken(request.JoinToken)) {
		leak.Machine = cmp.Or(leak.Machine, m.ID)
		if nodes.Get(tx, m.ID) != nil || Forget(tx, m.ID) != nil {
			leak.Machine, leak.InUse = m.ID, true
		}
	}
	store.MachineRequests.Delete(tx, request.ID)
	return leak
}

// RequestLabels adds to a machine's labels those of its request. They keep it from every class.
func RequestLabels(r store.Reader, m *fleet.Machine, labels resource.Labels) {
	if request := RequestOf(r, m); request != nil {
		labels[resource.LabelProvider], labels[resource.LabelMachineRequest], labels[resource.LabelNoManualAllocation] = request.Provider, request.ID, ""
		delete(labels, resource.LabelAvailable)
	}
}

func loadRequests(r store.Reader, in *fleet.Intent) {
	for _, request := range store.MachineRequests.By(r, store.InCluster(in.Name)) {
		if node := in.Nodes[request.Machine]; node != nil {
			node.Disposable = node.Deleting
		}
	}
	for _, set := range in.Sets {
		if cluster := store.Clusters.Get(r, in.Name); set.Provider != "" && cluster != nil {
			set.Supply = supplyOf(r, set, pendingFor(r, cluster, set))
		}
	}
}

// supplyOf says why a set that is short of machines has not had them from its provider.
func supplyOf(r store.Reader, set *fleet.Set, pending []*fleet.MachineRequest) fleet.Wait {
	wait := func(code fleet.WaitCode, remedy, format string, args ...any) fleet.Wait {
		return fleet.Wait{Code: code, Message: fmt.Sprintf("provider %q ", set.Provider) + fmt.Sprintf(format, args...), Remedy: remedy}
	}
	switch failed := slices.IndexFunc(pending, func(request *fleet.MachineRequest) bool { return request.Error != "" }); {
	case !ProviderExists(r, set.Provider):
		return wait(fleet.WaitNoProvider, fmt.Sprintf("run `roost infraprovider create %s`, and start the provider with the key that it prints", set.Provider),
			"of class %q is not registered", set.Class)
	case failed >= 0:
		return wait(fleet.WaitProviderFailed, fmt.Sprintf("correct class %q or mend the provider, which keeps trying", set.Class),
			"cannot make %s: %s", pending[failed].ID, pending[failed].Error)
	case len(pending) == 0 && len(store.MachineRequests.By(r, store.OfProvider(set.Provider))) >= maxProviderRequests:
		return wait(fleet.WaitProviderFailed, "use a second provider, or let this one destroy the machines that are no longer wanted", "has the limit of %d requests", maxProviderRequests)
	case len(pending) == 0:
		return wait(fleet.WaitProvisioning, "", "will be asked for the rest")
	}
	last := slices.MinFunc(pending, func(a, b *fleet.MachineRequest) int { return cmp.Compare(progress(r, a), progress(r, b)) })
	discard := fmt.Sprintf("`roost infraprovider discard %s` asks for another", last.ID)
	switch step, m := progress(r, last), firstToJoin(r, last); {
	case step == stepAsked:
		return wait(fleet.WaitProvisioning, "if this lasts, start it; `roost infraprovider list` shows whether it is connected", "has not started on %s", last.ID)
	case step == stepTaken:
		return wait(fleet.WaitProvisioning, "", "is making %s", last.ID)
	case step == stepProvisioned:
		return wait(fleet.WaitProvisioning, "if this lasts, see its console and `roost get joinfailures`; "+discard, "has made %s, which has not joined", last.ID)
	case m.AwaitingApproval:
		approval := wait(fleet.WaitApproval, "", "has made %s, which has not been approved", last.ID)
		approval.Offer(fleet.RemedyApprove.On(m.ID))
		return approval
	default:
		return wait(fleet.WaitProvisioning, fmt.Sprintf("if this lasts, see `roost explain machine %s`; %s", m.ID, discard), "has made %s, which is not ready for use yet", last.ID)
	}
}

func (e *Edit) checkProvision(r *resource.Resource, spec *omni.MachineClassSpec_Provision) {
	if !ProviderExists(e.tx, spec.ProviderId) {
		e.warn(r, fmt.Sprintf("provider %q is not registered, so sets of this class will wait", spec.ProviderId), "run `roost infraprovider create "+spec.ProviderId+"`")
	}
	if !e.thorough {
		return
	}
	if len(spec.ProviderData) > maxProviderDataBytes {
		e.refuse(r, fmt.Sprintf("providerdata has %d bytes", len(spec.ProviderData)), fmt.Sprintf("keep to %d", maxProviderDataBytes))
	} else if _, err := yamlfile.Parse("providerdata", []byte(spec.ProviderData)); err != nil {
		e.refuse(r, err.Error(), "")
	}
	join := joinargs.Home{URL: "https://roost"}.KernelArgs("", true)
	order := media.Order{KernelArgs: slices.Concat(join, strings.Fields(strings.Join(spec.KernelArgs, " "))), Meta: map[uint32]string{}}
	for _, entry := range spec.MetaValues {
		order.Meta[entry.Key] = entry.Value
	}
	if len(order.Meta) < len(spec.MetaValues) {
		e.refuse(r, "metavalues has a key twice", "remove one")
	}
	e.checkOrder(r, order)
}

// checkNotProvisioned keeps a set from naming a machine that a provider may be told to destroy.
func (e *Edit) checkNotProvisioned(before, node *resource.Resource) {
	if request := RequestOf(e.tx, store.Machines.Get(e.tx, node.ID)); before == nil && request != nil {
		e.refuse(node, fmt.Sprintf("provider %q made this machine for set %q", request.Provider, request.Set), "name another, or give this set a class that provisions")
	}
}
