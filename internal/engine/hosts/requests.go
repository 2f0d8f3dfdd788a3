package hosts

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

// refusal is an error of a kind that the API knows, in its own words.
type refusal struct {
	kind error
	text string
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

func refusef(format string, args ...any) error {
	return refusal{execute.ErrNotApplicable, fmt.Sprintf(format, args...)}
}

func noHost(name string) error {
	return refusal{intent.ErrNotFound, fmt.Sprintf("there is no host %.260q; `roost get hoststatus` lists them", name)}
}

func (c *Controller) find(name string) (*host, input, error) {
	if h := c.hosts.Get(name); h != nil {
		if in, ok := h.gather(c.Store.Snapshot()); ok {
			return h, in, nil
		}
	}
	return nil, input{}, noHost(name)
}

// ask stores a person's request. When it returns, the host's status reflects it.
func (c *Controller) ask(ctx context.Context, name string, change func(h *host, tx *store.Tx, in input, next *fleet.Host) error) error {
	h := c.hosts.Get(name)
	if h == nil {
		return noHost(name)
	}
	err := h.edit(ctx, func(tx *store.Tx, in input, next *fleet.Host) error { return change(h, tx, in, next) })
	if err == nil {
		h.showLatest()
	}
	return err
}

// Wipe records consent to reimage or decommission a host, and says what will happen.
func (c *Controller) Wipe(ctx context.Context, request *roost.WipeHostRequest, by string) (outcome string, err error) {
	w := &fleet.Wipe{Purpose: fleet.WipeReimage, Lifetime: cmp.Or(request.ExpiresIn.AsDuration(), intent.WipeLifetime)}
	outcome = "will have its system disk wiped, and is then used again"
	if request.Decommission {
		w.Purpose, w.All, w.Zeroes = fleet.WipeDecommission, true, !request.Quick
		outcome = "will have every disk wiped that is not protected, and is then powered off for good"
	}
	if err := c.checkBeforeLeaving(ctx, request.Host, *w); err != nil {
		return "", err
	}
	err = c.ask(ctx, request.Host, func(h *host, tx *store.Tx, in input, next *fleet.Host) error {
		if err := checkWipe(in, w, h.writing.Load()); err != nil {
			return err
		}
		if err := makeWay(tx, in, w); err != nil {
			return err
		}
		w.Machine, w.Expires = next.Machine, in.Now.Add(w.Lifetime)
		next.Wipe, next.Wiped, next.Parked, next.Retired = w, nil, "", false
		next.Note(in.Now, fmt.Sprintf("%s asked for by %q", w.Purpose, by))
		return nil
	})
	return fmt.Sprintf("host %s %s; the request lapses if that stands still for %s", request.Host, outcome, w.Lifetime), err
}

// checkBeforeLeaving makes sure that a member's host can be booted again, before the member is taken
// out of its cluster. A host in no cluster loses nothing by waiting for its BMC.
func (c *Controller) checkBeforeLeaving(ctx context.Context, name string, w fleet.Wipe) error {
	h, in, err := c.find(name)
	if err != nil || in.Machine.Member == nil {
		return err
	}
	// These refusals come at once, and the check of the boot may have to download an image.
	if err := checkWipe(in, &w, h.writing.Load()); err != nil {
		return err
	}
	if err := makeWay(c.Store.Sandbox(), in, &w); err != nil {
		return err
	}
	if err := h.checkBoot(ctx, in); err != nil {
		return refusef("host %s stays in cluster %s, since it could not be booted again: %v", name, in.Machine.Member.Cluster, err)
	}
	return nil
}

func checkWipe(in input, w *fleet.Wipe, writing bool) error {
	h, doubt := in.Host, lifecycle.Identify(in.Input).Doubt
	askedFor := h.Wipe != nil && h.Wipe.Purpose != fleet.WipeRelease
	switch {
	case in.Spec.Bmc == nil:
		return refusef("host %s has no BMC, so Roost could not boot it again after a wipe", h.Name)
	case writing || askedFor:
		return refusef("host %s is being wiped already; wait, or call that off with `roost metal resume %[1]s`", h.Name)
	case doubt != "":
		return refusef("host %s is not wiped: %s; correct its BMC address, boot MAC or machine", h.Name, doubt)
	case h.Machine == "" && slices.ContainsFunc(in.Lookalikes, func(m plan.Machine) bool { return m.Member != nil }),
		h.Machine != "" && !h.Verified:
		return refusef("host %s is not wiped, as its BMC is not known to be its machine's; see `roost explain host %[1]s`", h.Name)
	case in.Power.Known() && h.Inventory != nil && !in.CanBoot():
		return refusef("host %s is not wiped, as Roost has no way to boot it afterwards; %s", h.Name, lifecycle.BootRemedy)
	case in.Spec.Paused && in.Machine.Member != nil && w.Purpose == fleet.WipeReimage:
		return refusef("host %s is paused, so cluster %s could not take it back after a reimage; unpause it first", h.Name, in.Machine.Member.Cluster)
	case h.Retired && w.Purpose == fleet.WipeReimage:
		return refusef("host %s is decommissioned; run `roost metal resume %[1]s` to use it again", h.Name)
	}
	return nil
}

// makeWay takes a host's machine out of its cluster: for a while to reimage it, or for good.
func makeWay(tx *store.Tx, in input, w *fleet.Wipe) error {
	id, member := in.Host.Machine, in.Machine.Member
	node := store.Resources(resource.MachineSetNodes.Type).Get(tx, id)
	if node == nil || node.Phase == resource.TearingDown {
		return nil
	}
	cluster := intent.Load(tx, intent.ClusterNaming(tx, id))
	switch {
	case cluster == nil:
	case cluster.Locked:
		return refusef("host %s is in cluster %s, which is locked; run `roost cluster unlock %[2]s` first", in.Host.Name, cluster.Name)
	case node.Annotations.Has(resource.AnnotationLocked):
		return refusef("host %s is machine %s, which is locked; run `roost cluster machine unlock %[2]s` first", in.Host.Name, id)
	case w.Purpose == fleet.WipeDecommission && !node.Labels.Has(resource.LabelAllocated):
		return refusef("cluster %s names machine %s, which is host %s; take it out of the cluster first", cluster.Name, id, in.Host.Name)
	case w.Purpose == fleet.WipeDecommission:
		intent.DropNode(tx, id, in.Now)
		intent.Sweep(tx, cluster.Name, in.Now)
	case member != nil && member.ControlPlane:
		w.Evict = true
		return checkOtherControlPlanes(tx, cluster, member)
	default:
		w.Evict = member != nil
	}
	return nil
}

// checkOtherControlPlanes lets control planes be reimaged one at a time, and never the only one.
func checkOtherControlPlanes(r store.Reader, cluster *fleet.Intent, member *fleet.Member) error {
	others := 0
	for id, node := range cluster.Nodes {
		if id == member.Machine || node.Set != member.Set || node.Deleting {
			continue
		}
		others++
		_, host := intent.HostOf(r, id)
		other, wiping := store.Members.Get(r, id), host != nil && host.Wipe != nil
		if other == nil || !other.Joined || wiping {
			return refusef("control plane %s of cluster %s is not back yet; reimage one at a time", id, cluster.Name)
		}
	}
	if others == 0 {
		return refusef("machine %s is the only control plane of cluster %s, which a reimage would destroy; add control planes first", member.Machine, cluster.Name)
	}
	return nil
}

// Resume calls off a host's wipe, and lets a parked or decommissioned host be used again.
func (c *Controller) Resume(ctx context.Context, name, by string) (outcome string, err error) {
	err = c.ask(ctx, name, func(h *host, _ *store.Tx, in input, next *fleet.Host) error {
		w := next.Wipe
		switch {
		case w == nil && next.Parked == "" && !next.Retired:
			return refusef("host %s is not being wiped, parked or decommissioned; see `roost explain host %[1]s`", name)
		case h.writing.Load(), w != nil && in.RunsWithoutDisk():
			return refusef("a disk of host %s is being wiped now, which cannot be stopped; try again when it is done", name)
		case w != nil && w.ListedOn != "":
			next.Wiped = w.Disks
		}
		next.Wipe, next.Parked, next.Retired = nil, "", false
		next.Note(in.Now, fmt.Sprintf("resumed by %q", by))
		return nil
	})
	return fmt.Sprintf("host %s can be used again, with its disks as they are now", name), err
}

// Attach asks a host's BMC what it is, and declares the host to be a machine if that agrees.
// commit makes the edit as the caller.
func (c *Controller) Attach(ctx context.Context, request *roost.AttachHostRequest, commit func(func(*intent.Edit) error) error) (outcome string, err error) {
	h, in, err := c.find(request.Host)
	if err != nil {
		return "", err
	}
	result, err := h.command(ctx, in, &roost.BMCCommand{Action: roost.BMCCommand_READ_IDENTITY})
	if err != nil {
		return "", err
	}
	declared, record := in.declared.Clone(), in.Host.Clone()
	spec := proto.CloneOf(in.Spec)
	spec.Machine, spec.AssumeSameMachine = request.MachineId, request.Assume
	declared.Spec, record.Inventory = spec, inventoryOf(result.Inventory)
	trial := c.Store.Sandbox()
	store.Resources(declared.Type).Put(trial, h.name, declared)
	store.Hosts.Put(trial, h.name, record)
	in, _ = h.gather(trial)
	switch match := lifecycle.Identify(in.Input); {
	case match.Doubt != "":
		return "", refusef("host %s is not attached: %s", h.name, match.Doubt)
	case !match.Verified:
		return "", refusef("the BMC of host %s reports nothing that shows it to be machine %s; if you are sure that it is, add --assume", h.name, request.MachineId)
	}
	if err := commit(func(edit *intent.Edit) error { return edit.Put(declared) }); err != nil {
		return "", err
	}
	attached := func() bool {
		name, _ := c.verifiedHost(request.MachineId)
		return name == h.name
	}
	if !await(ctx, commandTime, attached) {
		return fmt.Sprintf("host %s will be machine %s once its BMC has been read again", h.name, request.MachineId), nil
	}
	h.showLatest()
	return fmt.Sprintf("host %s is machine %s", h.name, request.MachineId), nil
}
