// Package simcmd is the `roost sim` command: simulated machines and a stand-in image factory.
// Both run until the command's context ends.
package simcmd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/provider"
	"github.com/roostmetal/roost/cmd/roost/simprovider"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
)

// Command returns `roost sim`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Run simulated Talos machines and a stand-in image factory",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(factoryCommand(), hostsCommand(), machinesCommand(), providerCommand())
	return cmd
}

func factoryCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:     "factory",
		Short:   "Serve a stand-in image factory over plain HTTP",
		Example: "  roost sim factory --listen 127.0.0.1:8080 &\n  roost serve --image-factory http://127.0.0.1:8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return fmt.Errorf("cannot use --listen %q; give a free HOST:PORT: %w", address, err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Image factory at http://%s\n", listener.Addr())
			server := &http.Server{Handler: factory.New(), ReadTimeout: time.Minute}
			defer context.AfterFunc(cmd.Context(), func() { _ = server.Close() })()
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8080", "`HOST:PORT` to serve on")
	return cmd
}

func machinesCommand() *cobra.Command {
	var options sim.Options
	var memory string
	cmd := &cobra.Command{
		Use:   "machines",
		Short: "Run machines that know only their kernel arguments",
		Long: "Run simulated Talos machines. They dial home over real WireGuard and refuse what real machines refuse.\n" +
			"Machines from several of these commands, run by one user, can form one cluster.",
		Example: `  roost sim machines --kernel-args "$(roost jointoken kernel-args)" --count 6
  roost sim machines --kernel-args "$(roost jointoken kernel-args --use-grpc-tunnel)" --firmware bios`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			// To sim.Start a zero means the default, which is not what someone who typed it meant.
			switch options.Memory, err = humanize.ParseBytes(memory); {
			case err != nil || options.Memory == 0:
				return fmt.Errorf("--memory must be a size such as 64GiB, not %q", memory)
			case options.Count < 1:
				return fmt.Errorf("--count must be at least 1, not %d", options.Count)
			case options.Speed <= 0:
				return fmt.Errorf("--speed must be above 0, not %v", options.Speed)
			}
			options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return runMachines(cmd, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.KernelArgs, "kernel-args", "", "kernel `ARGUMENTS` of the boot medium, separated by spaces or newlines (required)")
	flags.StringVar(&options.Schematic, "schematic", "", "boot from the schematic with this `ID` at --image-factory, in place of --kernel-args")
	flags.BoolVar(&options.Standalone, "standalone", false, "wait for talosctl on the node network, in place of --kernel-args")
	flags.IntVar(&options.Count, "count", 1, "number of machines")
	flags.StringVar(&options.StateDir, "state-dir", "", "`DIR` that keeps the machines, so that a restart is a power cycle")
	flags.StringVar(&options.TalosVersion, "talos-version", sim.DefaultTalosVersion, "`VERSION` of the boot medium, 1.9 to 1.14")
	FirmwareFlag(cmd, &options.Hardware)
	flags.StringVar(&memory, "memory", "8GiB", "`SIZE` of each machine's memory")
	flags.StringVar(&options.UUID, "uuid", "", "one `UUID` for all machines, as on badly made boards")
	flags.Float64Var(&options.Speed, "speed", 1, "divide install and boot times by `X`")
	flags.TextVar(&options.Hardware.Subnet, "subnet", sim.HostSubnet(), "`CIDR` of the node network; this host can reach one within 127.0.0.0/8")
	flags.StringVar(&options.KubeAPIServer, "kube-apiserver", "", "`PATH` of a kube-apiserver to run for each cluster instead of the light API")
	flags.StringVar(&options.Factory, "image-factory", "", "`URL` of a factory that machines may contact besides those on loopback")
	return cmd
}

func runMachines(cmd *cobra.Command, options sim.Options) error {
	fleet, err := sim.Start(cmd.Context(), options)
	if err != nil {
		return err
	}
	for _, m := range fleet.Machines() {
		fmt.Fprintln(cmd.OutOrStdout(), m.UUID())
	}
	<-cmd.Context().Done()
	for _, violation := range fleet.Network().Violations() {
		options.Logger.Error("VIOLATION: " + violation.String())
	}
	return fleet.Close()
}

// FirmwareFlag gives a command --firmware, which chooses how its simulated machines boot.
func FirmwareFlag(cmd *cobra.Command, hardware *sim.Hardware) {
	cmd.Flags().Var(firmware{hardware}, "firmware", "how the machines boot: uefi, bios for GRUB, or secureboot, which comes with a TPM")
}

type firmware struct{ *sim.Hardware }

func (firmware) Type() string { return "string" }

func (f firmware) String() string {
	switch {
	case f.BIOS:
		return "bios"
	case f.SecureBoot:
		return "secureboot"
	default:
		return "uefi"
	}
}

func (f firmware) Set(name string) error {
	if name != "uefi" && name != "bios" && name != "secureboot" {
		return errors.New("choose uefi or bios, or secureboot")
	}
	f.BIOS, f.SecureBoot, f.TPM = name == "bios", name == "secureboot", name == "secureboot"
	return nil
}

func providerCommand() *cobra.Command {
	var options sim.Options
	cmd := &cobra.Command{
		Use:   "provider",
		Short: "Run an infrastructure provider that makes simulated machines",
		Long: "Run an infrastructure provider that makes simulated machines.\n" +
			"Its key, in OMNI_SERVICE_ACCOUNT_KEY, says which provider it is. Of a class's providerdata it reads only memory, in MiB.",
		Example: `  env $(roost infraprovider create libvirt) roost sim provider`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Speed <= 0 {
				return fmt.Errorf("--speed must be above 0, not %v", options.Speed)
			}
			c, err := client.FromEnv()
			if err != nil {
				return err
			}
			defer c.Close()
			options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			machines, err := simprovider.New(cmd.Context(), options)
			if err != nil {
				return err
			}
			return errors.Join(provider.Run(cmd.Context(), c, machines, provider.Options{Logger: options.Logger}), machines.Close())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.StateDir, "state-dir", "", "`DIR` that keeps the machines, so that a restart is a power cycle and not their loss")
	flags.Float64Var(&options.Speed, "speed", 1, "divide install and boot times by `X`")
	flags.StringVar(&options.KubeAPIServer, "kube-apiserver", "", "`PATH` of a kube-apiserver to run for each cluster instead of the light API")
	flags.StringVar(&options.Factory, "image-factory", "", "`URL` of the server's image factory, if that is not on loopback")
	return cmd
}
