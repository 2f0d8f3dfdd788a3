package api

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/manifest"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	// maxChangeBytes is the room for whole resources in a reply. The rest of a message is for the
	// names of the others, and for a plan's diffs.
	maxChangeBytes = 38 << 20
	// maxDoubledBytes is how much of the specs may come in their YAML form too.
	maxDoubledBytes = 1 << 20
)

// applyResponse describes an edit. It is also called after a commit, so whatever the edit's size,
// it must fit in a message. planned is a cluster whose deletions are wanted in any case.
func (s *service) applyResponse(ctx context.Context, result intent.Result, planned string) (*roost.ApplyResponse, error) {
	surplus, cascade := s.foreseeShrinking(result)
	changes := pairMoves(slices.Concat(result.Changes, cascade))
	response := &roost.ApplyResponse{Warnings: wireProblems(result.Warnings), Departures: departures(slices.Concat(result.Changes, surplus))}
	room, specBytes, withManifests := maxChangeBytes, 0, []string{planned}
	for _, change := range changes {
		specBytes += specSize(change.Before) + specSize(change.After)
	}
	encode := (*resource.Resource).Reply
	if specBytes > maxDoubledBytes {
		encode = (*resource.Resource).LeanReply
	}
	for _, change := range changes {
		wire, err := wireChange(ctx, change, encode)
		if err == nil && proto.Size(wire) > room {
			change.Before, change.After = abridged(change.Before), abridged(change.After)
			if wire, err = wireChange(ctx, change, (*resource.Resource).Proto); err == nil {
				wire.Abridged = true
			}
		}
		if err != nil {
			return nil, err
		}
		room -= proto.Size(wire)
		response.Changes = append(response.Changes, wire)
		if r := change.Subject(); r.Type == resource.KubernetesManifestGroups.Type {
			withManifests = append(withManifests, r.Labels[resource.LabelCluster])
		}
	}
	slices.Sort(withManifests)
	for _, cluster := range slices.Compact(withManifests) {
		deletions, err := intent.Deletions(result.State, cluster)
		if err != nil {
			response.Warnings = append(response.Warnings, wireProblems(intent.Problems{{
				Resource: resource.Clusters.Ref(cluster), Message: "nothing is deleted from it while a manifest group cannot be read: " + err.Error(),
			}})...)
		}
		response.Deletions = append(response.Deletions, wireDeletions(cluster, deletions)...)
	}
	return response, nil
}

func specSize(r *resource.Resource) int {
	if r == nil {
		return 0
	}
	return proto.Size(r.Spec)
}

// abridged keeps what names a resource, and says where it belongs.
func abridged(r *resource.Resource) *resource.Resource {
	if r == nil {
		return nil
	}
	short := &resource.Resource{Metadata: r.Metadata, Spec: r.Spec.ProtoReflect().New().Interface()}
	short.Labels, short.Annotations, short.Finalizers = resource.Labels{}, nil, nil
	if r.Labels.Has(resource.LabelCluster) {
		short.Labels[resource.LabelCluster] = r.Labels[resource.LabelCluster]
	}
	return short
}

func wireChange(ctx context.Context, change intent.Change, encode func(*resource.Resource) (*cosi.Resource, error)) (wire *roost.Change, err error) {
	wire = &roost.Change{Action: roost.Change_UPDATE}
	if change.Before == nil {
		wire.Action = roost.Change_CREATE
	} else if change.After == nil {
		wire.Action = roost.Change_REMOVE
	}
	if holder := change.GoesWith; holder.ID != "" {
		wire.GoesWith = &roost.ResourceRef{Type: holder.Type, Id: holder.ID}
	}
	if wire.Old, err = replyAs(ctx, change.Before, encode); err != nil {
		return nil, err
	}
	wire.New, err = replyAs(ctx, change.After, encode)
	return wire, err
}

// departures lists the machines whose nodes these changes begin to remove.
func departures(changes []intent.Change) (leaving []*roost.Departure) {
	for _, change := range changes {
		if node := change.Before; change.After == nil && node.Type == resource.MachineSetNodes.Type && node.Phase == resource.Running {
			leaving = append(leaving, &roost.Departure{Machine: node.ID, MachineSet: node.Labels[resource.LabelMachineSet]})
		}
	}
	slices.SortFunc(leaving, func(a, b *roost.Departure) int { return strings.Compare(a.Machine, b.Machine) })
	return leaving
}

// foreseeShrinking returns the nodes that the allocator would take out of the sets that an edit
// makes smaller, and what goes with them.
func (s *service) foreseeShrinking(result intent.Result) (surplus, cascade []intent.Change) {
	resized := map[string]bool{}
	for _, change := range result.Changes {
		if change.Before != nil && resource.MachineSets.Spec(change.After).GetMachineAllocation() != nil {
			resized[change.After.ID] = true
		}
	}
	if len(resized) == 0 {
		return nil, nil
	}
	listed := map[resource.Ref]bool{}
	for _, change := range result.Changes {
		listed[change.Subject().Ref()] = change.After == nil
	}
	surplus = s.Engine.Surplus(result.State, resized)
	cascade = intent.Cascade(result.State, surplus)
	return surplus, slices.DeleteFunc(cascade, func(change intent.Change) bool { return listed[change.Before.Ref()] })
}

// pairMoves shows a manifest group that goes, and comes back by the same name with another ID, as
// the one update that it is to its cluster.
func pairMoves(changes []intent.Change) []intent.Change {
	type key struct{ cluster, name string }
	keyOf := func(r *resource.Resource) key { return key{r.Labels[resource.LabelCluster], manifest.GroupName(r)} }
	isGroup := func(change intent.Change) bool {
		return change.Subject().Type == resource.KubernetesManifestGroups.Type
	}
	removed, moved := map[key]*resource.Resource{}, map[*resource.Resource]bool{}
	for _, change := range changes {
		if isGroup(change) && change.After == nil {
			removed[keyOf(change.Before)] = change.Before
		}
	}
	for i, change := range changes {
		if isGroup(change) && change.Before == nil {
			if old := removed[keyOf(change.After)]; old != nil && !moved[old] {
				changes[i].Before, moved[old] = old, true
			}
		}
	}
	return slices.DeleteFunc(changes, func(change intent.Change) bool { return change.After == nil && moved[change.Before] })
}

func wireDeletions(cluster string, deletions []fleet.Deletion) (wire []*roost.Deletion) {
	for _, deletion := range deletions {
		wire = append(wire, &roost.Deletion{
			Cluster: cluster, Object: deletion.String(), ManifestGroup: deletion.From, Loses: deletion.Loses(), NeedsConsent: deletion.Held(),
		})
	}
	return wire
}
