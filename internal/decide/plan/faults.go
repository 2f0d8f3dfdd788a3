package plan

import (
	"fmt"
	"iter"
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// A write that can only fail is refused, so what is found here came about in another way: a machine
// joined or changed, a patch was deleted by itself, or the cluster is older than the rule.

// withholdFaultyConfigs takes away each member's config if Talos would accept it and then fail. A
// fault that a machine already runs with is only a warning: holding it would mend nothing, and
// would stop every other change.
func (p *planner) withholdFaultyConfigs() {
	p.withholdConfigsThatOverwrite()
	for m, faults := range p.faults() {
		machine := p.describe(m, m.installed())
		for _, fault := range faults {
			if !machine.Running().Has(fault.Cause, machine) {
				m.config, m.obstacle = nil, faultWait(fault)
				break
			}
		}
	}
}

// faults yields the members whose config can only fail, in order, with the reasons.
func (p *planner) faults() iter.Seq2[*member, []config.Fault] {
	return func(yield func(*member, []config.Fault) bool) {
		members := slices.DeleteFunc(slices.Clone(p.members), func(m *member) bool { return m.config == nil })
		shared := sharedIdentities(members)
		for i, m := range members {
			faults := append(m.config.Facts.Faults(p.describe(m, m.installed())), shared[i]...)
			if len(faults) > 0 && !yield(m, faults) {
				return
			}
		}
	}
}

func sharedIdentities(members []*member) [][]config.Fault {
	holders := make([]config.Holder, len(members))
	for i, m := range members {
		holders[i] = config.MachineHolder(m.ID, m.config.Facts)
	}
	return config.SharedIdentities(holders)
}

// installed reports whether a member's volumes and UUID are settled.
func (m *member) installed() bool {
	hasConfig := m.next.Joined || m.configured()
	return hasConfig && m.next.OldEtcd == ""
}

func (p *planner) describe(m *member, installed bool) config.Machine {
	machine := p.Configs.Machine(m.Seen, m.node, installed)
	machine.StartsNewEtcd = m.Member.Reseed == fleet.ReseedWithFlag
	return machine
}

func faultWait(fault config.Fault) *fleet.Wait {
	return &fleet.Wait{Code: fleet.WaitBadConfig, Message: "its config can only fail: " + locate(fault), Remedy: fault.Fix}
}

func locate(fault config.Fault) string {
	if fault.File == "" {
		return fault.Message
	}
	return fmt.Sprintf("patch %q, line %d: %s", fault.File, fault.Line, fault.Message)
}

// warnOfFaults tells of the faults that machines already run with.
func (p *planner) warnOfFaults(warn func(string)) {
	for m, faults := range p.faults() {
		for _, fault := range faults {
			switch fault.Cause.Rule {
			case config.RuleIdentity, config.RuleSize: // one warning does for all machines
				warn(fmt.Sprintf("%s; %s", locate(fault), fault.Fix))
			default:
				if p.isCertain(m, fault) {
					warn(fmt.Sprintf("%s runs a config that can only fail: %s; %s", m.name(), locate(fault), fault.Fix))
				}
			}
		}
	}
}

// isCertain is false for a fault that may only come of a reading which is older than the config:
// a lease may be on its way, and a machine that was just installed may have another UUID.
func (p *planner) isCertain(m *member, fault config.Fault) bool {
	machine := p.describe(m, m.installed())
	machine.Running, machine.CanChangeUUID = nil, true
	return m.config.Facts.Has(fault.Cause, machine)
}

// requireBootable holds a member unless it would come back from a reboot.
// One that is about to get a config that mends its encryption would.
func (p *planner) requireBootable(m *member) bool {
	if !m.next.Joined || m.Seen.Hardware == nil || len(m.Seen.Hardware.Volumes) == 0 {
		return true
	}
	machine := p.describe(m, true)
	facts := machine.Running()
	// A new config comes before an upgrade or a reboot, unless something has just held it up.
	if heldUp := m.waits || m.failureStands(); m.config != nil && !heldUp {
		facts = m.config.Facts
	}
	if facts == nil {
		return true
	}
	for _, fault := range facts.Faults(machine) {
		if fault.Cause.Rule == config.RuleEncryption {
			p.wait(m, fleet.WaitBadConfig, "it would not come back from a reboot: "+locate(fault), fault.Fix)
			return false
		}
	}
	return true
}
