package intent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// verdict is what is wrong with the configs of a cluster in one state of the store.
type verdict struct {
	warnings yamlfile.Problems
	findings []finding
	// facts are by machine.
	facts map[string]*config.Facts
}

// finding is one reason to refuse.
type finding struct {
	yamlfile.Problem
	id findingID
}

// findingID is the same before and after an edit if the edit is not to blame.
type findingID struct {
	// A config that Talos would refuse has these.
	patch, message string
	talos          version.Version
	// One that it would accept and fail on has these. The holder is a machine or a set.
	cause  config.Cause
	holder string
}

// checkConfigs refuses what an edit makes wrong with a cluster's configs. What was wrong before is
// only a warning, or a cluster that is older than a rule could not be changed, nor mended step by step.
func (e *Edit) checkConfigs(in *fleet.Intent) {
	cluster := clusters.Get(e.tx, in.Name)
	after := e.editor.judge(e.tx, in)
	e.reportConfig(cluster, after.warnings, nil)
	if len(after.findings) == 0 {
		return
	}
	stored := e.editor.Store.Snapshot()
	before := e.editor.judge(stored, Load(stored, in.Name))
	old := map[findingID]bool{}
	for _, found := range before.findings {
		old[found.id] = true
	}
	// A cluster that is imported runs as it is already.
	plannerHolds := e.dismantles() || importing(e.tx, in.Name)
	var refused, tolerated []finding
	for _, found := range after.findings {
		// A running cluster may be given a machine that is yet to be made fit, which waits meanwhile.
		waitsForKey := found.id.cause.Rule == config.RuleStateKey && started(e.tx, in.Name)
		leftToPlanner := plannerHolds && found.id.holder != ""
		if old[found.id] || leftToPlanner || waitsForKey {
			tolerated = append(tolerated, found)
		} else {
			refused = append(refused, before.nameFormerPatch(found))
		}
	}
	e.reportConfig(cluster, summarize(tolerated), summarize(refused).Err())
}

// dismantles reports whether the edit may be one step of taking a cluster apart. Terraform and
// Omni's clients delete its patches first, one by one, and could otherwise never get further.
func (e *Edit) dismantles() bool {
	onlyRemoves := len(e.Changes) > 0 && !slices.ContainsFunc(e.Changes, func(c Change) bool { return !c.removes() })
	return e.piecemeal && onlyRemoves && e.writer.Manager != resource.Person
}

// nameFormerPatch explains a fault that no patch causes by the one that is gone.
func (v verdict) nameFormerPatch(found finding) finding {
	if facts := v.facts[found.id.holder]; facts != nil && found.id.cause.Rule == config.RuleEncryption {
		if former := facts.EncryptedBy(found.id.cause.Subject); former != "" && former != found.File {
			found.Message += fmt.Sprintf(" (%q encrypted it)", former)
		}
	}
	return found
}

// summarize makes one problem of a fault that many machines share.
func summarize(findings []finding) (problems yamlfile.Problems) {
	type place struct {
		file  string
		line  int
		cause config.Cause
	}
	holders := map[place][]string{}
	for _, found := range findings {
		at := place{found.File, found.Line, found.id.cause}
		holders[at] = append(holders[at], found.id.holder)
	}
	for _, found := range findings {
		sharing := holders[place{found.File, found.Line, found.id.cause}]
		switch rule := found.id.cause.Rule; {
		case found.id.holder == "" || rule == config.RuleIdentity || rule == config.RuleSize:
		case sharing[0] != found.id.holder:
			continue
		case len(sharing) == 1:
			found.Message = fmt.Sprintf("on %s: %s", found.id.holder, found.Message)
		default:
			found.Message = fmt.Sprintf("on %s and %d more: %s", found.id.holder, len(sharing)-1, found.Message)
		}
		problems = append(problems, found.Problem)
	}
	return problems
}

// underPatch files a problem under the patch that it names, or else under another resource.
func (e *Edit) underPatch(fallback *resource.Resource, found yamlfile.Problem) Problem {
	problem := Problem{Resource: fallback.Ref(), Message: found.Message, Fix: found.Fix}
	switch {
	case patches.Get(e.tx, found.File) != nil:
		problem.Resource, problem.Line = resource.ConfigPatches.Ref(found.File), found.Line
	case found.File != "" && found.File != fallback.ID:
		problem.Message = found.File + ": " + found.Message // a feature that acts as a patch
	}
	return problem
}

// judge merges the patches of each set and machine into a trial config. in may be nil.
func (e *Editor) judge(r store.Reader, in *fleet.Intent) verdict {
	if in == nil || version.CheckCluster(in.Talos, in.Kubernetes) != nil {
		return verdict{}
	}
	t := trials{Editor: e, r: r, in: in, contract: version.ContractFor(in.Talos), done: map[string]*config.Facts{}}
	if started(r, in.Name) {
		// A Talos that is too old for the pinned contract is refused for that, and not again for its configs.
		t.contract = min(t.contract, store.Clusters.Get(r, in.Name).Contract)
	}
	t.facts = map[string]*config.Facts{}
	for _, id := range slices.Sorted(maps.Keys(in.Nodes)) {
		if node := in.Nodes[id]; !node.Deleting && !in.Set(node.Set).Deleting {
			t.tryMachine(node)
		}
	}
	placed := placedBySet(in)
	for _, set := range in.Sets {
		if !set.Deleting {
			t.trySet(set, placed[set.ID])
		}
	}
	for i, faults := range config.SharedIdentities(t.holders) {
		t.addFaults(t.holders[i].Name, faults)
	}
	return t.verdict
}

// trials is one run of judge.
type trials struct {
	*Editor
	verdict
	r        store.Reader
	in       *fleet.Intent
	contract int
	holders  []config.Holder
	// done has the facts for each list of patches, since most machines have those of their set.
	done map[string]*config.Facts
}

// try returns nil for a config that Talos would refuse.
func (t *trials) try(set *fleet.Set, list []fleet.Patch) *config.Facts {
	texts := []string{set.ID}
	for _, patch := range list {
		texts = append(texts, patch.ID, patch.Revision)
	}
	key := fleet.HashStrings(texts)
	if facts, tried := t.done[key]; tried {
		return facts
	}
	facts, warnings, err := t.Configs.Trial(t.contract, t.in.Talos, t.in.Kubernetes, set.ControlPlane, list)
	t.done[key], t.warnings = facts, append(t.warnings, warnings...)
	for _, problem := range problemsOf(err) {
		t.findings = append(t.findings, finding{problem, findingID{patch: problem.File, message: problem.Message, talos: t.in.Talos}})
	}
	return facts
}

func (t *trials) tryMachine(node *fleet.NodeIntent) {
	facts := t.try(t.in.Set(node.Set), node.Patches)
	if facts == nil {
		return
	}
	holder := config.MachineHolder(node.Machine, facts)
	t.holders, t.facts[holder.Name] = append(t.holders, holder), facts
	t.addFaults(holder.Name, facts.Faults(t.describe(node)))
}

// trySet judges the config of the machines that a set's class is yet to bring.
func (t *trials) trySet(set *fleet.Set, placed int) {
	if set.Class == "" && placed > 0 {
		return // its patches may be complete only with each machine's own
	}
	facts := t.try(set, set.Patches)
	vacancies := set.Size - placed
	full := vacancies <= 0 && !set.Unlimited
	if facts == nil || set.Class == "" || full {
		return
	}
	holder := config.SetHolder(set.ID, facts, vacancies > 1 || set.Unlimited)
	t.holders = append(t.holders, holder)
	t.addFaults(holder.Name, facts.Faults(config.Machine{Talos: t.in.Talos}))
}

func (t *trials) addFaults(holder string, faults []config.Fault) {
	for _, fault := range faults {
		t.findings = append(t.findings, finding{fault.Problem, findingID{cause: fault.Cause, holder: holder}})
	}
}

// describe returns what is known of a machine. One that must first leave another place will be
// reset, and is left to the planner.
func (t *trials) describe(node *fleet.NodeIntent) config.Machine {
	seen := &fleet.Observation{Hardware: store.Hardware.Get(t.r, node.Machine)}
	if t.Observe != nil {
		seen = t.Observe(node.Machine)
	}
	member := cmp.Or(store.Members.Get(t.r, node.Machine), &fleet.Member{Set: node.Set})
	machine := config.Machine{}
	if seen.Hardware != nil && member.Set == node.Set {
		machine = t.Configs.Machine(seen, node, member.Joined && member.OldEtcd == "")
	}
	machine.Talos = t.in.Talos // the planner upgrades one that is behind first
	return machine
}
