package output

import "io"

type changeJSON struct {
	Cluster string `json:"cluster"`
	Action  string `json:"action"`
	Type    string `json:"type"`
	ID      string `json:"id"`
	Diff    string `json:"diff"`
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
	Changes  []changeJSON `json:"changes"`
	Steps    []stepJSON   `json:"steps"`
	Tasks    []remarkJSON `json:"tasks"`
	Waits    []waitJSON   `json:"waits"`
	Warnings []remarkJSON `json:"warnings"`
}

// PlansJSON writes any number of plans as one object, without secrets. No list is null, and every
// entry names its cluster.
func PlansJSON(w io.Writer, plans []ClusterPlan) error {
	out := planJSON{[]changeJSON{}, []stepJSON{}, []remarkJSON{}, []waitJSON{}, []remarkJSON{}}
	for _, plan := range plans {
		for _, change := range plan.Apply.Changes {
			diff, err := RedactedDiff(change)
			if err != nil {
				return err
			}
			out.Changes = append(out.Changes, changeJSON{plan.Cluster, string(change.Action), change.Ref().Type, change.Ref().ID, diff})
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
