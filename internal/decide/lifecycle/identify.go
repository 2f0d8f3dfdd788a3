package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Match is the answer to "which machine is this host?".
type Match struct {
	Machine string
	// Verified means that the BMC is that machine's. A boot MAC cannot show it: people type it in
	// beside the BMC's address, and may slip a row.
	Verified bool
	// Doubt says how the evidence contradicts itself. Machine is empty then.
	Doubt string
}

// Identify compares what a host's BMC reports, and what was declared, with the machines.
func Identify(in Input) Match {
	inventory := in.Host.Inventory
	hasUUID := func(m plan.Machine) bool { return slices.Contains(inventory.UUIDs(), m.Identity.FirmwareUUID) }
	byUUID := !in.SharedUUID && len(where(in.Lookalikes, hasUUID)) == 1
	shown := in.likeliest(func(m plan.Machine) bool {
		sameUUID := byUUID && hasUUID(m)
		return sameUUID || hasCard(m, inventory.Cards()...)
	})
	declared := in.likeliest(func(m plan.Machine) bool {
		if in.Spec.Machine != "" {
			return m.ID == in.Spec.Machine
		}
		return hasCard(m, in.Spec.BootMac)
	})
	var match Match
	switch {
	case len(shown) > 1 || len(declared) > 1:
		both := slices.Concat(shown, declared)
		return Match{Doubt: fmt.Sprintf("machines %s and %s both look like it", both[0].ID, both[len(both)-1].ID)}
	case len(shown) == 1 && in.Spec.Machine != "" && in.Spec.Machine != shown[0].ID:
		return Match{Doubt: fmt.Sprintf("its BMC is that of machine %s, not %s", shown[0].ID, in.Spec.Machine)}
	case len(shown) == 1 && len(declared) == 1 && declared[0].ID != shown[0].ID:
		return Match{Doubt: fmt.Sprintf("its BMC is that of machine %s, and its boot MAC that of %s", shown[0].ID, declared[0].ID)}
	case len(shown) == 1:
		match = Match{Machine: shown[0].ID, Verified: true}
	case len(declared) == 0:
		return Match{}
	case inventory != nil && len(inventory.MACs) > 0 && !hasUUID(declared[0]) && !hasCard(declared[0], inventory.MACs...):
		return Match{Doubt: fmt.Sprintf("its BMC reports the UUID %s and the network cards %s, and machine %s has none of these",
			inventory.UUID, strings.Join(inventory.MACs, ", "), declared[0].ID)}
	default:
		match = Match{Machine: declared[0].ID, Verified: in.Spec.AssumeSameMachine && inventory != nil}
	}
	if other := in.Taken[match.Machine]; other != "" {
		return Match{Doubt: fmt.Sprintf("it looks like machine %s, which is host %s", match.Machine, other)}
	}
	return match
}

// likeliest returns the lookalikes that pass a test. Of several, a member comes before one that is
// connected, and that before a record that hardware left behind.
func (in Input) likeliest(test func(plan.Machine) bool) []plan.Machine {
	found := where(in.Lookalikes, test)
	for _, better := range []func(plan.Machine) bool{
		func(m plan.Machine) bool { return m.Member != nil },
		func(m plan.Machine) bool { return m.Seen.Connected },
		func(m plan.Machine) bool { return m.ID == in.Host.Machine },
	} {
		if narrowed := where(found, better); len(narrowed) > 0 {
			found = narrowed
		}
	}
	return found
}

func where[T any](items []T, test func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !test(item) })
}

func hasCard(m plan.Machine, macs ...string) bool {
	return m.Seen.Hardware != nil && slices.ContainsFunc(m.Seen.Hardware.Links, func(link fleet.NetworkLink) bool {
		return link.MAC != "" && slices.Contains(macs, strings.ToLower(link.MAC))
	})
}

func (d *decision) identify() {
	match, h := Identify(d.Input), d.next
	d.doubt = match.Doubt
	if undecided := d.doubt != "" || h.Inventory == nil; undecided && match.Machine == "" && d.Machine.Identity != nil {
		match.Machine = h.Machine // its protected disks and its labels stay with it meanwhile
	}
	switch {
	case match.Machine == h.Machine && match.Verified == h.Verified:
	case match.Machine == "":
		d.note("no longer taken for machine %s", h.Machine)
	case match.Verified:
		d.note("its BMC is that of machine %s", match.Machine)
	default:
		d.note("taken for machine %s, which its BMC does not confirm", match.Machine)
	}
	h.Machine, h.Verified, h.Rejected = match.Machine, match.Verified, nil
	for _, m := range d.Lookalikes {
		if m.ID != h.Machine {
			h.Rejected = append(h.Rejected, m.ID)
		}
	}
}

func (d *decision) waitForIdentity() {
	if d.doubt != "" {
		d.wait(fleet.WaitHostIdentity, d.doubt+", so Roost leaves its power and its disks alone", "correct its BMC address, boot MAC or machine, and import it again")
		return
	}
	d.wait(fleet.WaitHostIdentity, fmt.Sprintf("its BMC reports nothing that shows it to be machine %s, so Roost neither powers it off nor wipes it", d.next.Machine),
		fmt.Sprintf("if you are sure that it is, run `roost metal attach %s %s --assume`", d.next.Name, d.next.Machine))
}
