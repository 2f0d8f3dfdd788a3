package store

import (
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/manifest"
)

// nameManifests gives the record of each manifest group what format 1 lacks: the group's name,
// which of its objects hold data, and the objects that a one-time group has applied.
func nameManifests(tx *Tx) {
	table := Resources(resource.KubernetesManifestGroups.Type)
	for _, stored := range Clusters.All(tx) {
		if len(stored.Manifests) == 0 {
			continue
		}
		var groups []fleet.Manifest
		declared := map[fleet.ObjectRef]fleet.Object{}
		for _, r := range table.By(tx, InCluster(stored.Name)) {
			group := manifest.Group(r)
			if objects, err := manifest.Parse(group.ID, group.Data); err == nil { // else its sync says what is wrong
				group.Objects = manifest.Objects(objects)
			}
			for _, object := range group.Objects {
				declared[object.ObjectRef] = object
			}
			groups = append(groups, group)
		}
		next := *stored
		next.Manifests = map[string]fleet.AppliedManifest{}
		for id, record := range stored.Manifests {
			r := table.Get(tx, id)
			if r == nil { // the group has gone or moved, and the cluster has not been synced since
				r = resource.KubernetesManifestGroups.New(id, nil)
				r.Labels[resource.LabelCluster] = stored.Name
			}
			record.Name, record.Objects = manifest.GroupName(r), slices.Clone(record.Objects)
			for i, object := range record.Objects {
				ref := manifest.Plain(object.ObjectRef)
				record.Objects[i] = fleet.Object{ObjectRef: ref, DeletesClaims: declared[ref].DeletesClaims}
			}
			next.Manifests[id] = record
		}
		next.FollowManifests(groups)
		for _, group := range groups {
			if group.Once && !next.Manifests[group.ID].Due(group) {
				next.Seed(group.Objects)
			}
		}
		Clusters.Put(tx, next.Name, &next)
	}
}
