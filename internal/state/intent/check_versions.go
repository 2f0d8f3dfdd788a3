package intent

import (
	"fmt"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
)

// checkTalosStep measures the step from what machines run, so that an unfinished upgrade cannot
// be stacked on, and can always be taken back.
func (e *Edit) checkTalosStep(r *resource.Resource, state *fleet.Cluster, declared string, want version.Version) {
	if want.Minor < state.InitialTalos.Minor {
		e.refuse(r, fmt.Sprintf("Talos %s is older than %s, on which the cluster was created, and cannot read its configs", want, state.InitialTalos),
			fmt.Sprintf("use 1.%d or later", state.InitialTalos.Minor))
		return
	}
	var running []version.Version
	for _, member := range store.Members.By(e.tx, r.ID) {
		if hardware := store.Hardware.Get(e.tx, member.Machine); member.Installer != "" && hardware != nil {
			running = append(running, hardware.Talos)
		}
	}
	if old, err := version.Parse(declared); err == nil && len(running) == 0 {
		running = append(running, old)
	}
	for _, have := range running {
		if gap := want.Minor - have.Minor; gap > 1 || gap < -1 {
			e.refuse(r, fmt.Sprintf("Talos cannot go from %s to %s in one step", have, want), legalPath(have, want))
			return
		}
	}
}

// CheckKubernetesStep says why a cluster cannot go to a Kubernetes version next, or returns nil.
func CheckKubernetesStep(state *fleet.Cluster, want version.Version) error {
	switch have := state.SettledKubernetes; {
	case want.Minor < have.Minor:
		return fmt.Errorf("there is no way back from Kubernetes %s to %s; use 1.%d or 1.%d", have, want, have.Minor, have.Minor+1)
	case want.Minor > have.Minor+1:
		return fmt.Errorf("the step from Kubernetes %s to %s is too long; %s", have, want, legalPath(have, want))
	}
	return nil
}

func legalPath(from, to version.Version) string {
	step := 1
	if to.Minor < from.Minor {
		step = -1
	}
	path := []string{from.String()}
	for minor := from.Minor + step; minor != to.Minor; minor += step {
		path = append(path, fmt.Sprintf("1.%d.x", minor))
	}
	return "go one minor at a time and let each finish: " + strings.Join(append(path, to.String()), " → ")
}
