package hosts

import (
	"context"
	"fmt"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// giveToken sees to it that a site has a join token of its own.
func (c *Controller) giveToken(ctx context.Context, site string) error {
	if intent.BootToken(c.Store.Snapshot(), site, "") != "" {
		return nil
	}
	err := c.Store.Update(ctx, func(tx *store.Tx) error {
		intent.GiveSiteToken(tx, site, time.Now())
		return nil
	})
	if err != nil {
		return fmt.Errorf("no join token can be made for %s: %w", siteName(site), err)
	}
	return nil
}

// giveTokens does so ahead of the first boot, so that a backup which has the hosts also has the
// token that their machines will join with.
func (c *Controller) giveTokens() {
	for _, declared := range store.Resources(resource.Hosts.Type).All(c.Store.Snapshot()) {
		if c.giveToken(c.running.Context, resource.Hosts.Spec(declared).GetSite()) != nil {
			return // the boot that needs it tries again, and shows the error
		}
	}
}
