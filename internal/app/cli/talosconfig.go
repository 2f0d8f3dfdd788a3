package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/configfile"
)

func (a *app) talosconfigCommand() *cobra.Command {
	var options client.TalosconfigOptions
	var force, merge bool
	cmd := &cobra.Command{
		Use: "talosconfig [PATH]", Short: "Set up talosctl to reach machines through Roost", Args: arguments(0, 1),
		Long: `Set up talosctl to reach machines through Roost.

The context is merged into PATH, $TALOSCONFIG or ~/.talos/config. With --merge=false it is
written to PATH or ./talosconfig. A PATH of - prints it.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			throughRoost := !options.BreakGlass && !options.Raw
			unusable := options.Lifetime <= 0 || throughRoost
			if cmd.Flags().Changed("ttl") && unusable {
				return errors.New("--ttl must be above zero, and needs --break-glass or --raw")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			path, err := a.talosconfigPath(args, merge)
			if err != nil {
				return err
			}
			if options.Cluster != "" {
				if _, err := getCluster(ctx, c, options.Cluster); err != nil {
					return err
				}
			}
			config, err := c.Management().Talosconfig(ctx, options)
			if expires, direct := configfile.CertificateExpiry(config); direct {
				a.notef("%s", breakGlassNote(expires))
			}
			switch {
			case err != nil:
				return err
			case path == "-" || isStream(path):
				return a.writeResult(path, config, true)
			case !merge:
				return a.writeResult(path, config, force)
			}
			return a.mergeContext(path, func(old []byte) ([]byte, string, error) {
				return configfile.MergeTalosconfig(path, old, config, force)
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&options.Cluster, "cluster", "c", "", "cluster to address; without one, talosctl can name any machine")
	flags.BoolVarP(&force, "force", "f", false, "replace a context of the same name, or with --merge=false the whole file")
	flags.BoolVarP(&merge, "merge", "m", true, "merge into the existing file")
	flags.BoolVar(&options.BreakGlass, "break-glass", false, "get an os:operator certificate that bypasses Roost, if the server allows it")
	flags.BoolVar(&options.Raw, "raw", false, "like --break-glass, but as os:admin")
	flags.DurationVar(&options.Lifetime, "ttl", 0, "lifetime of that certificate (default: the server's limit)")
	return cmd
}

func (a *app) talosconfigPath(args []string, merge bool) (string, error) {
	return a.toolConfigPath("talosconfig", args, merge, a.getenv("TALOSCONFIG"), ".talos")
}

// toolConfigPath chooses the file for another tool's config: the argument, or else a file of that
// name here if nothing is merged, or else the one that the tool's variable names, or else the one
// in the tool's directory below the home directory.
func (a *app) toolConfigPath(name string, args []string, merge bool, fromVariable, toolDir string) (string, error) {
	switch {
	case len(args) > 0:
		return fileIn(args[0], name), nil
	case !merge:
		return name, nil
	case fromVariable != "":
		return fromVariable, nil
	case a.home() == "":
		return "", fmt.Errorf("there is no home directory to keep the %s in; give a path, or set %s", name, strings.ToUpper(name))
	}
	return filepath.Join(a.home(), toolDir, "config"), nil
}

func (a *app) home() string { return cmp.Or(a.getenv("HOME"), a.getenv("USERPROFILE")) }

// mergeContext updates a file with merge, which returns the name of the context that it made current.
func (a *app) mergeContext(path string, merge func(old []byte) (merged []byte, name string, err error)) error {
	var name string
	if err := configfile.Update(path, func(old []byte) (merged []byte, err error) {
		merged, name, err = merge(old)
		return merged, err
	}); err != nil {
		return err
	}
	a.notef("context %q is now current in %s", name, path)
	return nil
}

// writeResult writes to a file, or for - to standard output.
func (a *app) writeResult(path string, data []byte, overwrite bool) error {
	if path == "-" {
		return a.printf("%s", data)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !overwrite {
		return fmt.Errorf("%s already exists; pass --force to replace it", path)
	}
	return configfile.Write(path, data)
}

// isStream reports whether path is a pipe or a device, which has no content to merge with.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeDevice) != 0
}
