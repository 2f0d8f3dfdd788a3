package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/cosi"
)

const selectorHelp = "label selector, such as 'omni.sidero.dev/available, omni.sidero.dev/cores >= 8'"

// selection is the resources that a command's arguments and flags pick.
type selection struct {
	namespace string
	query     client.Query

	// These are set by resolve.
	def       *cosi.ResourceDefinitionSpec
	resources client.Resources
}

// resolve takes TYPE [ID] and asks the server what the type is.
func (s *selection) resolve(ctx context.Context, c *client.Client, args []string) (err error) {
	if len(args) > 1 {
		if s.query.Selector != "" || s.query.IDRegexp != "" {
			return errors.New("an ID cannot be combined with --selector or --id-match-regexp; give one or the other")
		}
		s.query.ID = args[1]
	}
	if s.def, err = resolveType(ctx, c, args[0]); err != nil {
		return err
	}
	s.query.Type = s.def.ResourceType
	s.resources = c.Resources().InNamespace(cmp.Or(s.namespace, s.def.DefaultNamespace))
	return nil
}

// list fails for an ID that does not exist.
func (s *selection) list(ctx context.Context) ([]*resource.Resource, error) {
	if s.query.ID == "" {
		return s.resources.List(ctx, s.query)
	}
	item, err := s.resources.Get(ctx, resource.Ref{Type: s.query.Type, ID: s.query.ID})
	return []*resource.Resource{item}, err
}

func resolveType(ctx context.Context, c *client.Client, name string) (*cosi.ResourceDefinitionSpec, error) {
	list, err := c.Resources().List(ctx, client.Query{Type: resource.ResourceDefinitions.Type})
	if err != nil {
		return nil, err
	}
	var found *cosi.ResourceDefinitionSpec
	var matches, spellings []string
	for _, item := range list {
		def := resource.ResourceDefinitions.Spec(item)
		plural, _, _ := strings.Cut(item.ID, ".")
		spellings = append(spellings, plural, strings.ToLower(def.DisplayType))
		if strings.EqualFold(item.ID, name) || slices.Contains(def.AllAliases, strings.ToLower(name)) {
			found, matches = def, append(matches, plural)
		}
	}
	switch short, _, _ := strings.Cut(name, "."); {
	case len(matches) == 1:
		return found, nil
	case len(matches) > 1:
		return nil, fmt.Errorf("resource type %q is ambiguous; use one of %s", name, strings.Join(matches, ", "))
	case yamlfile.Suggest(short, spellings) != "":
		return nil, fmt.Errorf("unknown resource type %q; did you mean %q?", name, yamlfile.Suggest(short, spellings))
	}
	return nil, fmt.Errorf("unknown resource type %q; `roost get resourcedefinitions` lists the types", name)
}

func (a *app) getCommand() *cobra.Command {
	var picked selection
	var format string
	var watch bool
	cmd := &cobra.Command{
		Use: "get TYPE [ID]", Aliases: []string{"g"}, Short: "Show or watch resources", Args: arguments(1, 2),
		Example: `  roost get machinestatus -l omni.sidero.dev/available
  roost get cluster demo -o yaml
  roost get resourcedefinitions`,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := picked.resolve(ctx, c, args); err != nil {
				return err
			}
			printer, err := output.NewPrinter(a.stdout, format, picked.def, watch)
			if err != nil {
				return err
			}
			if watch {
				return a.printEvents(ctx, &picked, printer)
			}
			list, err := picked.list(ctx)
			if err != nil {
				return err
			}
			for _, item := range list {
				if err := printer.Print(item, ""); err != nil {
					return err
				}
			}
			return printer.Flush()
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&picked.namespace, "namespace", "n", "", "namespace (default: the type's own)")
	flags.StringVarP(&format, "output", "o", "table", "table, yaml, json or jsonpath=EXPRESSION")
	flags.StringVarP(&picked.query.Selector, "selector", "l", "", selectorHelp)
	flags.StringVar(&picked.query.IDRegexp, "id-match-regexp", "", "regular expression that IDs must match")
	flags.BoolVarP(&watch, "watch", "w", false, "keep printing changes")
	return cmd
}

func (a *app) printEvents(ctx context.Context, picked *selection, printer output.Printer) error {
	synced := false
	for event, err := range picked.resources.Watch(ctx, picked.query) {
		switch {
		case errors.Is(err, context.Canceled):
			return nil // the usual way to end a watch
		case err != nil:
		case event.Type == client.Interrupted:
			a.warnf("the watch was interrupted and will resume by itself: %v", event.Cause)
		case event.Type == client.Synced:
			synced = true
		default:
			err = printer.Print(event.Resource, event.Type)
		}
		// The first contents are flushed together, so that a table's columns line up.
		if err == nil && synced {
			err = printer.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
