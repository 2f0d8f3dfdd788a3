package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
)

func (a *app) deleteCommand() *cobra.Command {
	var picked selection
	var all bool
	cmd := &cobra.Command{
		Use: "delete TYPE [ID...]", Aliases: []string{"d"}, Short: "Delete resources and wait until they are gone",
		Args: arguments(1, math.MaxInt),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			ids, bySelector := args[1:], strings.TrimSpace(picked.query.Selector) != ""
			byID, byBoth := len(ids) > 0, all && bySelector
			if byID == (all || bySelector) || byBoth {
				return errors.New("say what to delete with exactly one of IDs, --all and --selector")
			}
			if err := picked.resolve(ctx, c, args[:1]); err != nil {
				return err
			}
			items, err := picked.listIDs(ctx, ids)
			if err != nil {
				return err
			}
			switch {
			case len(items) == 0:
				a.notef("no %s matches; nothing was deleted", picked.def.DisplayType)
				return nil
			case !resource.HoldsMachines(picked.query.Type):
				return a.destroy(ctx, picked.resources, items)
			}
			if err := a.release(ctx, c, items, clusterDeleteFlags{}); err != nil {
				return err
			}
			for _, item := range items {
				a.notef("destroyed %s %s", item.Type, item.ID)
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&picked.namespace, "namespace", "n", "", "namespace (default: the type's own)")
	flags.BoolVar(&all, "all", false, "delete every resource of the type")
	flags.StringVarP(&picked.query.Selector, "selector", "l", "", selectorHelp)
	return overrideFlag(cmd)
}

// listIDs gets every named resource, so that one wrong ID stops a command before it starts.
// Without IDs it lists the selection.
func (s *selection) listIDs(ctx context.Context, ids []string) ([]*resource.Resource, error) {
	if len(ids) == 0 {
		return s.list(ctx)
	}
	list := make([]*resource.Resource, len(ids))
	for i, id := range ids {
		var err error
		if list[i], err = s.resources.Get(ctx, resource.Ref{Type: s.query.Type, ID: id}); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func (a *app) destroy(ctx context.Context, resources client.Resources, items []*resource.Resource) error {
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	var mu sync.Mutex
	var failures []error
	for _, item := range items {
		group.Go(func() error {
			err := resources.TeardownAndDestroy(ctx, item.Ref())
			mu.Lock()
			defer mu.Unlock()
			if err == nil || client.IsNotFound(err) {
				a.notef("destroyed %s %s", item.Type, item.ID)
			} else {
				failures = append(failures, fmt.Errorf("delete %s: %w", item.Ref(), err))
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%w; deletions that had started continue on the server", err)
	}
	return errors.Join(failures...)
}
