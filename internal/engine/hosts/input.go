package hosts

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/engine/reconcile"
	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

// input is what a decision depends on, with what its call needs besides.
type input struct {
	lifecycle.Input
	declared *resource.Resource
	password string
	// The premises are that the host's resource, its record and its machine's claim stay as they are.
	sameResource, sameRecord, sameClaim reconcile.Premise
}

// gather reports false if the host is gone.
func (h *host) gather(r store.Reader) (in input, ok bool) {
	if in.declared, in.Host = intent.Host(r, h.name); in.Host == nil {
		return in, false
	}
	in.sameResource = reconcile.Unchanged(r, store.Resources(resource.Hosts.Type), h.name)
	in.sameRecord, in.sameClaim = reconcile.Unchanged(r, store.Hosts, h.name), reconcile.Unchanged(r, store.Members, in.Host.Machine)
	in.Now, in.Timing, in.Spec = time.Now(), h.Timing, resource.Hosts.Spec(in.declared)
	if password := store.HostPasswords.Get(r, h.name); password != nil {
		in.password = *password
	}
	in.Source, in.Machine, in.Taken = h.source(in), h.Engine.Machine(r, in.Host.Machine), map[string]string{}

	ids := append(store.MachinesWith(r, append(in.Host.Inventory.Cards(), in.Spec.BootMac)...), in.Spec.Machine)
	for _, spelling := range in.Host.Inventory.UUIDs() {
		in.SharedUUID = in.SharedUUID || len(store.Hosts.By(r, store.FirmwareUUID(spelling))) > 1
		for _, identity := range store.Machines.By(r, store.FirmwareUUID(spelling)) {
			ids = append(ids, identity.ID)
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if m := h.Engine.Machine(r, id); m.Identity != nil {
			in.Lookalikes = append(in.Lookalikes, m)
			if _, other := intent.HostOf(r, id); other != nil && other.Name != h.name {
				in.Taken[id] = other.Name
			}
		}
	}
	in.Named = in.Host.Machine != "" && intent.ClusterNaming(r, in.Host.Machine) != ""

	h.state.Lock()
	defer h.state.Unlock()
	in.Power, in.Demand, in.IdleSince = h.power, h.wanted, h.idleSince
	if in.Now.Before(h.watchUntil) {
		in.Timing.Rest = in.Timing.Poll
	}
	return in, true
}

func (c *Controller) source(in input) roost.BMCCommand_Source {
	address, err := bmcconfig.ParseAddress(in.Spec.GetBmc().GetAddress())
	knowsCard := in.Spec.BootMac != "" || len(in.Host.Inventory.Cards()) > 0
	switch {
	case err != nil:
		return roost.BMCCommand_SOURCE_DEFAULT
	case address.VirtualMedia:
		return roost.BMCCommand_SOURCE_VIRTUAL_MEDIA
	case c.servesBoot(in.Spec.Site) && knowsCard:
		return roost.BMCCommand_SOURCE_NETWORK
	default:
		return roost.BMCCommand_SOURCE_DEFAULT
	}
}
