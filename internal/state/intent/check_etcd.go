package intent

import (
	"maps"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
)

// checkEtcd refuses an edit that gives a control plane an etcd which would not start. What was so
// before the edit is let through, so that such a cluster can still be worked on.
func (e *Edit) checkEtcd(name string) {
	if !e.thorough {
		return
	}
	problems := e.etcdProblems(e.tx, name)
	if len(problems) == 0 {
		return
	}
	known := e.etcdProblems(e.editor.Store.Snapshot(), name)
	for _, problem := range problems {
		if !slices.ContainsFunc(known, func(old Problem) bool { return old.Message == problem.Message }) {
			e.problems = appendOnce(e.problems, problem)
		}
	}
}

func (e *Edit) etcdProblems(r store.Reader, name string) (problems Problems) {
	in := Load(r, name)
	if in == nil || in.Deleting {
		return nil
	}
	if _, _, managed := version.KubernetesRange(in.Talos); !managed {
		return nil
	}
	set := in.Set(resource.ControlPlanesID(name))
	if set == nil || set.Deleting {
		return nil
	}
	start := fleet.EtcdStart{Talos: in.Talos, Data: fleet.EtcdData(store.Members.By(r, name))}
	if start.Data == 0 {
		start.Data, start.FromSnapshot = e.etcdToRestore(store.Clusters.Get(r, name), in), true
	}
	for _, list := range controlPlanePatches(in, set) {
		subject := resource.Clusters.Ref(name)
		image, patch := config.PinnedEtcd(e.parsable(list))
		if start.PinnedImage = image; patches.Get(r, patch) != nil {
			subject = resource.ConfigPatches.Ref(patch)
		}
		if obstacle := start.Obstacle(); obstacle != nil {
			problems = appendOnce(problems, Problem{Resource: subject, Message: obstacle.Message, Fix: obstacle.Remedy})
		}
	}
	return problems
}

// controlPlanePatches returns the patches of each control plane, and of any that a class may add.
func controlPlanePatches(in *fleet.Intent, set *fleet.Set) (lists [][]fleet.Patch) {
	for _, id := range slices.Sorted(maps.Keys(in.Nodes)) {
		if node := in.Nodes[id]; node.Set == set.ID && !node.Deleting {
			lists = append(lists, node.Patches)
		}
	}
	if set.Class != "" {
		lists = append(lists, set.Patches)
	}
	return lists
}

// parsable leaves out the patches that another check refuses.
func (e *Edit) parsable(list []fleet.Patch) (parsed []*config.Patch) {
	for _, patch := range list {
		if one, err := e.editor.Configs.Patch(patch); err == nil {
			parsed = append(parsed, one)
		}
	}
	return parsed
}

// etcdToRestore returns the version of the snapshot that a new cluster has yet to start from, or zero.
func (e *Edit) etcdToRestore(state *fleet.Cluster, in *fleet.Intent) version.Etcd {
	bootstrapped := state != nil && state.Bootstrapped
	if in.Restore == nil || e.editor.Snapshots == nil || bootstrapped {
		return 0
	}
	header, err := e.editor.Snapshots.Checked(*in.Restore)
	if err != nil {
		return 0 // checkBootstrapSpec reads it when it is named, and reports a failure
	}
	return header.Etcd
}
