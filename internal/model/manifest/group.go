package manifest

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
)

// Group returns what a KubernetesManifestGroup declares, without reading its objects.
func Group(r *resource.Resource) fleet.Manifest {
	spec := resource.KubernetesManifestGroups.Spec(r)
	return fleet.Manifest{
		ID: r.ID, Name: GroupName(r), Data: spec.Data, Revision: fleet.HashConfig([]byte(spec.Mode.String() + spec.Data)),
		Once: spec.Mode == omni.KubernetesManifestGroupSpec_ONE_TIME,
	}
}

var weight = regexp.MustCompile(`^\d+-`)

// GroupName returns a group's annotation "name", or else the end of its ID. Templates write that
// as WEIGHT-cluster-CLUSTER-NAME, and Terraform as WEIGHT-CLUSTER-NAME.
func GroupName(r *resource.Resource) string {
	cluster, rest := r.Labels[resource.LabelCluster], weight.ReplaceAllString(r.ID, "")
	name, byTemplate := strings.CutPrefix(rest, "cluster-"+cluster+"-")
	if !byTemplate {
		name = strings.TrimPrefix(rest, cluster+"-")
	}
	return cmp.Or(r.Annotations[resource.AnnotationName], name, r.ID)
}

// Resolve fills in the objects of a copy of each group. It fails rather than take a group for
// empty, since its objects would then be deleted.
func Resolve(groups []fleet.Manifest) ([]fleet.Manifest, error) {
	var resolved []fleet.Manifest
	for _, group := range groups {
		objects, err := Parse(group.ID, group.Data)
		if err != nil {
			return nil, err
		}
		group.Objects = Objects(objects)
		resolved = append(resolved, group)
	}
	return resolved, nil
}
