package simcmd

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/redfish"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

const maxDisks = 64

func hostsCommand() *cobra.Command {
	var options sim.RackOptions
	var output, prefix string
	var quirks []string
	var disks int
	var inUse bool
	cmd := &cobra.Command{
		Use:   "hosts",
		Short: "Run blank, powered-off hosts with Redfish BMCs",
		Long: "Run blank, powered-off hosts, each with a Redfish BMC on loopback, and write the file that `roost metal import` reads.\n" +
			"They boot from virtual media, or with --boot-server from the network.",
		Example: "  roost sim hosts --count 10 --output hosts.yaml &\n  roost metal import -f hosts.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			server, err := url.Parse(options.BootServer)
			isHTTP := err == nil && server.Scheme == "http" && server.Host != ""
			switch {
			case options.BootServer != "" && !isHTTP:
				return fmt.Errorf("--boot-server must be http:// and the address of --netboot-listen, not %q", options.BootServer)
			case options.Count < 1 || options.Speed <= 0:
				return errors.New("--count and --speed must be above 0")
			case disks < 1 || disks > maxDisks:
				return fmt.Errorf("--disks must be between 1 and %d, not %d", maxDisks, disks)
			}
			for _, name := range quirks {
				quirk, err := redfish.ParseQuirk(name)
				if err != nil {
					return err
				}
				options.Quirks = append(options.Quirks, quirk)
			}
			options.Hardware.Disks, options.Logger = make([]sim.Disk, disks), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			if inUse {
				options.Hardware.Contents = []sim.Contents{sim.OldLinux}
			}
			return runHosts(cmd, options, prefix, output)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&options.Count, "count", 1, "number of hosts")
	flags.StringVarP(&output, "output", "o", "", "`FILE` to write the hosts to (default: standard output)")
	flags.StringVar(&prefix, "name", "host", "`PREFIX` of the hosts' names")
	flags.StringVar(&options.BootServer, "boot-server", "", "`URL` of the site's network boot, such as http://127.0.0.1:8081")
	flags.StringVar(&options.Password, "password", "", "`PASSWORD` of each BMC's user admin (default: a random one)")
	flags.StringSliceVar(&quirks, "quirk", nil, "`NAME` of a way in which the BMCs misbehave, such as require-etag; may be repeated")
	flags.IntVar(&disks, "disks", 1, "number of disks in each host")
	flags.BoolVar(&inUse, "in-use", false, "put another operating system on each host's first disk")
	flags.Float64Var(&options.Speed, "speed", 1, "divide install and boot times by `X`")
	flags.StringVar(&options.Factory, "image-factory", "", "`URL` of a factory that hosts may contact besides those on loopback")
	return cmd
}

func runHosts(cmd *cobra.Command, options sim.RackOptions, prefix, output string) error {
	rack, err := sim.StartRack(cmd.Context(), options)
	if err != nil {
		return err
	}
	if output == "" {
		_, err = fmt.Fprint(cmd.OutOrStdout(), rack.Declaration(prefix))
	} else {
		err = atomicfile.Write(output, []byte(rack.Declaration(prefix)), 0o600)
	}
	if err == nil {
		options.Logger.Info("the hosts are off, and their BMCs answer", "count", options.Count)
		<-cmd.Context().Done()
	}
	for _, violation := range rack.Network().Violations() {
		options.Logger.Error("VIOLATION: " + violation.String())
	}
	return errors.Join(err, rack.Close())
}
