package output

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// ClusterPlan is the plan of one cluster.
type ClusterPlan struct {
	Cluster string
	*client.Plan
}

const stepIndent = "      "

// Plan writes a plan for people, without secrets. Unless verbose, it leaves out the whole content
// of new machines' configs and of resources that come or go.
func (t Terminal) Plan(plan ClusterPlan, verbose bool, now time.Time) error {
	p := page{terminal: t}
	if len(plan.Apply.Changes) > 0 {
		p.heading("Resources")
	}
	for _, change := range plan.Apply.Changes {
		p.linef("  %s %s", t.Paint(Yellow, string(change.Action)), describe.Ref(change.Ref())+describe.Circumstance(change))
		if change.Action != client.Update && !verbose {
			continue
		}
		diff, err := describe.RedactedDiff(change)
		if err != nil {
			return err
		}
		if p.WriteString(t.paintDiff(diff, stepIndent)); diff == "" {
			p.linef("%sonly secrets, comments or layout differ", stepIndent)
		}
	}
	p.steps(plan.Steps, verbose)
	p.list("Cluster-wide tasks", Plain, plan.Tasks)
	var deletions []string
	for _, deletion := range plan.Apply.Deletions {
		deletions = append(deletions, describe.Deletion(deletion))
	}
	p.list("Kubernetes objects to delete", Red, deletions)
	p.waits("Would still wait", plan.Waits, now)
	p.list("Warnings", Yellow, plan.Warnings)
	p.heading(plan.summary())
	return p.flush()
}

func (p *page) steps(steps []*client.PlanStep, verbose bool) {
	if len(steps) > 0 {
		p.heading("Steps")
	}
	shownAt := map[string]int{}
	for i, step := range steps {
		machine := step.Machine
		if step.Hostname != "" {
			machine = step.Hostname + " (" + step.Machine + ")"
		}
		p.linef("%4d. %s %s, in %s", i+1, p.terminal.Paint(Yellow, step.Action), describe.OneLine(machine), step.MachineSet)
		for _, fact := range p.facts(step) {
			p.linef("%s%s", stepIndent, fact)
		}
		// Machines of a set get the same change at different lines of their configs.
		changed := withoutPositions(step.Diff)
		switch first, shown := shownAt[changed]; {
		case step.Diff == "":
		case step.Action == string(fleet.ActionInstall) && !verbose:
			p.linef("%sconfig: new, -v shows it", stepIndent)
		case shown:
			p.linef("%sconfig: the same change as in step %d", stepIndent, first)
		default:
			shownAt[changed] = i + 1
			p.WriteString(p.terminal.paintDiff(step.Diff, stepIndent))
		}
	}
}

// withoutPositions drops a diff's line numbers.
func withoutPositions(diff string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(diff)), func(line string) bool { return line[0] == '@' }), "")
}

func (p *page) facts(step *client.PlanStep) (lines []string) {
	if step.Detail != "" {
		lines = append(lines, describe.OneLine(step.Detail))
	}
	if step.AllocatedFrom != "" {
		lines = append(lines, "allocated from class "+step.AllocatedFrom)
	}
	if step.Wipes != "" {
		lines = append(lines, p.terminal.Paint(Red, "wipes "+describe.OneLine(step.Wipes)))
	}
	var traits []string
	trait := func(applies bool, style Style, text string) {
		if applies {
			traits = append(traits, p.terminal.Paint(style, text))
		}
	}
	margin := int(step.GetQuorumMargin())
	trait(step.UnderWay, Plain, "already under way")
	trait(step.Reboot, Yellow, "reboots")
	trait(!step.Reboot, Plain, "no reboot")
	trait(step.TryMode, Plain, "try mode: undoes itself if it cuts the link")
	trait(step.Irreversible && step.TryMode, Red, "the reboot cannot undo itself")
	trait(step.Irreversible && !step.TryMode, Red, "cannot undo itself")
	trait(step.Canary, Plain, "canary: the others wait for it")
	trait(step.QuorumMargin != nil && margin >= 0, Plain, fmt.Sprintf("quorum margin %d", margin))
	trait(margin < 0, Red, fmt.Sprintf("quorum margin %d: etcd stops meanwhile", margin))
	return append(lines, strings.Join(traits, "; "))
}

func (plan ClusterPlan) summary() string {
	machines, reboots, wipes := map[string]bool{}, 0, 0
	for _, step := range plan.Steps {
		machines[step.Machine] = true
		if step.Reboot {
			reboots++
		}
		if step.Wipes != "" {
			wipes++
		}
	}
	text := describe.Count(len(plan.Apply.Changes), "resource change")
	switch {
	case plan.Empty():
		text = "nothing to do"
	case len(plan.Steps) == 0:
		text += ", no steps on machines"
	default:
		text += fmt.Sprintf(", %s on %s, %s, %s", describe.Count(len(plan.Steps), "step"), describe.Count(len(machines), "machine"), describe.Count(reboots, "reboot"), describe.Count(wipes, "wipe"))
	}
	if len(plan.Tasks) > 0 {
		text += ", " + describe.Count(len(plan.Tasks), "task")
	}
	if count := len(plan.Apply.Deletions); count > 0 {
		text += ", " + describe.Count(count, "Kubernetes object") + " to delete"
	}
	if len(plan.Waits) > 0 {
		text += "; " + describe.Count(len(plan.Waits), "wait") + " would remain"
	}
	return fmt.Sprintf("Plan for cluster %s: %s.", plan.Cluster, text)
}

type changeJSON struct {
	Cluster string `json:"cluster"`
	Action  string `json:"action"`
	Type    string `json:"type"`
	ID      string `json:"id"`
	Diff    string `json:"diff"`
	// GoesWith is set for a removal that follows from another.
	GoesWith *refJSON `json:"goes_with,omitempty"`
}

type refJSON struct {
	Type string `json:"type"`
	ID   string `json:"id"`
}

type deletionJSON struct {
	Cluster       string `json:"cluster"`
	Object        string `json:"object"`
	ManifestGroup string `json:"manifest_group"`
	Loses         string `json:"loses"`
	NeedsConsent  bool   `json:"needs_consent"`
}

type stepJSON struct {
	Cluster       string `json:"cluster"`
	Machine       string `json:"machine"`
	Hostname      string `json:"hostname"`
	MachineSet    string `json:"machine_set"`
	Action        string `json:"action"`
	Detail        string `json:"detail"`
	AllocatedFrom string `json:"allocated_from"`
	Reboot        bool   `json:"reboot"`
	Wipes         string `json:"wipes"`
	InstallDisk   string `json:"install_disk"`
	TryMode       bool   `json:"try_mode"`
	Irreversible  bool   `json:"irreversible"`
	Canary        bool   `json:"canary"`
	QuorumMargin  *int32 `json:"quorum_margin"`
	UnderWay      bool   `json:"under_way"`
	Diff          string `json:"diff"`
}

type remarkJSON struct {
	Cluster string `json:"cluster"`
	Text    string `json:"text"`
}

type planJSON struct {
	Changes   []changeJSON   `json:"changes"`
	Steps     []stepJSON     `json:"steps"`
	Tasks     []remarkJSON   `json:"tasks"`
	Deletions []deletionJSON `json:"deletions"`
	Waits     []waitJSON     `json:"waits"`
	Warnings  []remarkJSON   `json:"warnings"`
}

// PlansJSON writes any number of plans as one object, without secrets. No list is null, and every
// entry names its cluster.
func PlansJSON(w io.Writer, plans []ClusterPlan) error {
	out := planJSON{[]changeJSON{}, []stepJSON{}, []remarkJSON{}, []deletionJSON{}, []waitJSON{}, []remarkJSON{}}
	for _, plan := range plans {
		for _, change := range plan.Apply.Changes {
			diff, err := describe.RedactedDiff(change)
			if err != nil {
				return err
			}
			entry := changeJSON{Cluster: plan.Cluster, Action: string(change.Action), Type: change.Ref().Type, ID: change.Ref().ID, Diff: diff}
			if holder := change.GoesWith; holder.ID != "" {
				entry.GoesWith = &refJSON{holder.Type, holder.ID}
			}
			out.Changes = append(out.Changes, entry)
		}
		for _, d := range plan.Apply.Deletions {
			out.Deletions = append(out.Deletions, deletionJSON{plan.Cluster, d.Object, d.ManifestGroup, d.Loses, d.NeedsConsent})
		}
		for _, s := range plan.Steps {
			out.Steps = append(out.Steps, stepJSON{
				Cluster: plan.Cluster, Machine: s.Machine, Hostname: s.Hostname, MachineSet: s.MachineSet, Action: s.Action, Detail: s.Detail,
				AllocatedFrom: s.AllocatedFrom, Reboot: s.Reboot, Wipes: s.Wipes, InstallDisk: s.InstallDisk,
				TryMode: s.TryMode, Irreversible: s.Irreversible,
				Canary: s.Canary, QuorumMargin: s.QuorumMargin, UnderWay: s.UnderWay, Diff: s.Diff,
			})
		}
		for _, task := range plan.Tasks {
			out.Tasks = append(out.Tasks, remarkJSON{plan.Cluster, task})
		}
		out.Waits = append(out.Waits, waitsJSON(plan.Cluster, plan.Waits)...)
		for _, warning := range plan.Apply.Warnings {
			out.Warnings = append(out.Warnings, remarkJSON{plan.Cluster, warning.String()})
		}
		for _, warning := range plan.Warnings {
			out.Warnings = append(out.Warnings, remarkJSON{plan.Cluster, warning})
		}
	}
	return jsonEncoder(w).Encode(out)
}
