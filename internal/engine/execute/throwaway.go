package execute

import (
	"context"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
)

// discardThrowaways deletes the snapshots of the throwaway clusters that a commit has ended. They
// hold those clusters' keys, and nobody will look for them.
func (e *Engine) discardThrowaways(commit store.Commit) {
	throwaway := map[string]bool{}
	for change := range store.Resources(resource.Clusters.Type).Changes(commit) {
		throwaway[change.ID] = change.After == nil && change.Before.Annotations.Has(resource.AnnotationThrowaway)
	}
	for change := range store.Clusters.Changes(commit) {
		if change.After != nil || !throwaway[change.ID] || e.Snapshots == nil {
			continue
		}
		e.running.Go(func() {
			ctx, cancel := context.WithTimeout(e.ctx, listTimeout)
			defer cancel()
			if err := e.Snapshots.Discard(ctx, change.ID, change.Before.UUID); err != nil {
				e.Logger.Warn("cannot delete the snapshots of a throwaway cluster", "cluster", change.ID, "uuid", change.Before.UUID, "error", err)
			}
		})
	}
}
