package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/hostfile"
	agent "github.com/roostmetal/roost/internal/driver/site"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

func (a *app) metalCommand() *cobra.Command {
	power := group("power", "Read or change a host's power through its BMC",
		a.powerCommand("status", "Print on or off", client.PowerStatus),
		a.powerCommand("on", "Power hosts on", client.PowerOn),
		a.powerCommand("off", "Cut the power of hosts at once", client.PowerOff),
		a.powerCommand("cycle", "Cut the power of hosts, and power them on", client.PowerCycle))
	return group("metal", "Work with physical hosts: BMCs, network boot and wipes",
		a.importHostsCommand(), power, a.disksCommand(), a.overwriteCommand(),
		a.reimageCommand(), a.decommissionCommand(), a.resumeHostCommand(), a.attachCommand(), a.agentCommand())
}

func (a *app) importHostsCommand() *cobra.Command {
	var paths []string
	var siteName string
	var flags changeFlags
	cmd := &cobra.Command{
		Use: "import -f FILE", Short: "Create or replace hosts from YAML, CSV, Metal3 or Tinkerbell files, all or none", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(paths) == 0 {
				return errors.New("--file is missing; name a file, a directory of YAML files, or - for standard input")
			}
			hosts, err := a.readHosts(paths)
			if err != nil {
				return nothingApplied(err)
			}
			var request client.ApplyRequest
			byName := map[string]hostfile.Host{}
			for _, host := range hosts {
				if spec := resource.Hosts.Spec(host.Resource); spec.Site == "" {
					spec.Site = siteName
				}
				request.Resources, byName[host.ID] = append(request.Resources, host.Resource), host
			}
			locate := func(_, id string, _ int) (string, int) { return byName[id].File, byName[id].Line }
			return a.connectAndChange(cmd.Context(), request, locate, flags)
		},
	}
	cmd.Flags().StringArrayVarP(&paths, "file", "f", nil, "file of hosts, directory of YAML files, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&siteName, "site", "", "provider whose agent reaches the hosts that name no site (default: the server itself)")
	flags.register(cmd)
	return cmd
}

func (a *app) readHosts(paths []string) ([]hostfile.Host, error) {
	var files []hostfile.File
	for _, path := range paths {
		names, err := resourceFiles(path)
		if err == nil && len(names) == 0 {
			err = yamlfile.Problem{File: path, Message: "the directory has no YAML files", Fix: "name a CSV file itself"}
		}
		if err != nil {
			return nil, yamlfile.AsProblems(path, err)
		}
		for _, name := range names {
			name, data, err := a.readInput(name)
			if err != nil {
				return nil, yamlfile.AsProblems(name, err)
			}
			files = append(files, hostfile.File{Name: name, Data: data})
		}
	}
	hosts, warnings, err := hostfile.Read(files, a.getenv)
	for _, warning := range warnings {
		a.warnf("%s", warning)
	}
	return hosts, err
}

func (a *app) powerCommand(name, short string, action client.PowerAction) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: name + " NAME...", Short: short, Args: arguments(1, math.MaxInt),
		RunE: a.connected(func(ctx context.Context, c *client.Client, names []string) error {
			var failures []error
			for _, host := range names {
				power, err := c.Metal().Power(ctx, host, action, force)
				switch {
				case err == nil && len(names) == 1:
					err = a.printf("%s\n", power)
				case err == nil:
					err = a.printf("%s: %s\n", host, power)
				case len(names) > 1:
					err = fmt.Errorf("%s: %w", host, err)
				}
				failures = append(failures, err)
			}
			return errors.Join(failures...)
		}),
	}
	if action == client.PowerOff || action == client.PowerCycle {
		cmd.Flags().BoolVar(&force, "force", false, "also cut the power of a cluster member, or in the middle of a wipe")
	}
	return cmd
}

func (a *app) attachCommand() *cobra.Command {
	var assume bool
	cmd := &cobra.Command{
		Use: "attach NAME MACHINE", Short: "Check that a host's BMC is a machine's, and record it; nothing is rebooted", Args: arguments(2, 2),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.printOutcome(c.Metal().Attach(ctx, args[0], machineID(args[1]), assume))
		}),
	}
	cmd.Flags().BoolVar(&assume, "assume", false, "accept a BMC that reports nothing which could show whose it is")
	return cmd
}

func (a *app) agentCommand() *cobra.Command {
	var options agent.BootOptions
	cmd := &cobra.Command{
		Use: "agent", Short: "Serve a site's BMCs and network boot, dialling out to Roost", Args: arguments(0, 0),
		Long: "Serve a site's BMCs and network boot, dialling out to Roost.\n\n" +
			"It takes OMNI_ENDPOINT and the OMNI_SERVICE_ACCOUNT_KEY that `roost infraprovider create SITE` prints,\n" +
			"and serves the hosts whose site is SITE.",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if options.Listen != "" && options.CacheDir == "" {
				dir, err := os.UserCacheDir()
				if err != nil {
					return fmt.Errorf("--netboot-cache-dir is needed: %w", err)
				}
				options.CacheDir = filepath.Join(dir, "roost", "boot-images")
			}
			return agent.RunAgent(ctx, c.Conn(), options, slog.New(slog.NewTextHandler(a.stderr, nil)))
		}),
	}
	options.AddFlags(cmd.Flags())
	cmd.Flags().StringVar(&options.CacheDir, "netboot-cache-dir", "", "`directory` of the image cache (default: in the user's cache directory)")
	return cmd
}

func (a *app) powerOnMachineCommand() *cobra.Command {
	return &cobra.Command{
		Use: "power-on ID", Short: "Power a machine on through its host's BMC", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			id := machineID(args[0])
			return a.printOutcome("machine "+id+" is on", c.Metal().PowerOnMachine(ctx, id))
		}),
	}
}

func (a *app) shutdownCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "shutdown ID", Short: "Drain a machine and shut it down", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			id := machineID(args[0])
			power, err := c.Metal().ShutDownMachine(ctx, id, force)
			if power == "shutting-down" {
				power = "shutting down"
			}
			return a.printOutcome("machine "+id+" is "+power, err)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "go on even if etcd loses its quorum, or no BMC could power it on again")
	return cmd
}

func (a *app) explainHostCommand() *cobra.Command {
	return a.explainSubjectCommand("host NAME|MAC", "Explain a host, or what a network card was told to boot",
		func(ctx context.Context, c *client.Client, name string) (*client.Explanation, error) {
			return c.Metal().Explain(ctx, name)
		})
}
