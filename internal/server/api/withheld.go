package api

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"weak"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// shownSpec returns a resource's spec without the secrets that people wrote into it, unless the
// caller may write it. The result must not be changed.
func shownSpec(ctx context.Context, r *resource.Resource) proto.Message {
	if intent.KindOf(r.Type).Withhold == nil || access.CallerOf(ctx).MayWrite(r) {
		return r.Spec
	}
	return withheldSpec(r)
}

// withheldSpecs has a func() proto.Message for each weak.Pointer to a resource that has been shown.
// A stored resource never changes, so each version is parsed once, and is forgotten with it.
var withheldSpecs sync.Map

// withheldSpec returns r.Spec itself if it holds no secret.
func withheldSpec(r *resource.Resource) proto.Message {
	key, original, hide := weak.Make(r), r.Spec, intent.KindOf(r.Type).Withhold
	spec, known := withheldSpecs.LoadOrStore(key, sync.OnceValue(func() proto.Message {
		shown := proto.Clone(original)
		if hide(shown); proto.Equal(shown, original) {
			return original
		}
		return shown
	}))
	if !known {
		runtime.AddCleanup(r, func(key weak.Pointer[resource.Resource]) { withheldSpecs.Delete(key) }, key)
	}
	return spec.(func() proto.Message)()
}

// rationed is for a preview. It charges and audits one that could test a guess at a hidden secret,
// and says where a change would otherwise not show.
func rationed(ctx context.Context, run func(*intent.Edit) error) func(*intent.Edit) error {
	return func(edit *intent.Edit) error {
		if err := access.SpendGuesses(ctx); err != nil {
			return err
		}
		failure := run(edit)
		guessed := map[string]*resource.Resource{}
		for _, change := range edit.Changes {
			for _, cluster := range guessedIn(ctx, edit.Stored(), change) {
				guessed[cluster] = change.After
			}
			if differsOnlyInSecrets(ctx, change) && len(edit.Warnings) < maxHiddenChanges {
				edit.Warnings = append(edit.Warnings, intent.Problem{Resource: change.After.Ref(), Message: "changes only in secrets, comments or layout, which this role is not shown"})
			}
		}
		clusters := slices.Sorted(maps.Keys(guessed))
		if err := access.SpendGuesses(ctx, clusters...); err != nil {
			return err
		}
		for _, cluster := range clusters {
			access.Describe(ctx, access.Target{Cluster: cluster, Type: guessed[cluster].Type, ID: guessed[cluster].ID, Detail: "previewed a change to hidden secrets"})
		}
		if len(clusters) > 0 {
			access.AuditRead(ctx)
		}
		return failure
	}
}

// maxHiddenChanges leaves room among an edit's warnings for those of its checks.
const maxHiddenChanges = 50

// guessedIn returns the clusters whose stored secrets a change could be compared with: by replacing
// a resource, or by overriding it in a machine's config. "" stands for the resources of no cluster.
func guessedIn(ctx context.Context, stored store.Reader, change intent.Change) (clusters []string) {
	caller := access.CallerOf(ctx)
	if caller.Role >= access.Operator || change.After == nil || intent.KindOf(change.After.Type).Withhold == nil || withheldSpec(change.After) == change.After.Spec {
		return nil
	}
	if change.Before != nil && !caller.MayWrite(change.Before) {
		clusters = append(clusters, intent.ClusterAffectedBy(stored, change.Before))
	}
	if cluster := intent.ClusterAffectedBy(stored, change.After); store.Clusters.Get(stored, cluster) != nil && !caller.MayWrite(change.After) {
		clusters = append(clusters, cluster)
	}
	return clusters
}

func differsOnlyInSecrets(ctx context.Context, change intent.Change) bool {
	before, after := change.Before, change.After
	return before != nil && after != nil && !proto.Equal(before.Spec, after.Spec) && proto.Equal(shownSpec(ctx, before), shownSpec(ctx, after))
}
