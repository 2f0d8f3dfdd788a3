package simcmd

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/provider"
	"github.com/roostmetal/roost/cmd/roost/simprovider"
	"github.com/roostmetal/roost/internal/sim"
)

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
