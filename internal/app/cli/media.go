package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	// catalogueTimeout is short because a preset can be stored without the factory.
	catalogueTimeout = 10 * time.Second
	// factoryAuthVariable holds USER:PASSWORD for a factory that wants them.
	factoryAuthVariable = "ROOST_FACTORY_AUTH"
)

func (a *app) mediaCommand() *cobra.Command {
	return group("media installation-media im", "Make boot media whose machines join this Roost",
		group("preset", "Keep named sets of media options", a.createPresetCommand(), a.listPresetsCommand(), a.deletePresetCommand()),
		a.downloadPresetCommand())
}

func (a *app) createPresetCommand() *cobra.Command {
	var flags mediaFlags
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Store a preset", Args: arguments(1, 1),
		Example: "  roost media preset create site-a --use-siderolink-grpc-tunnel \\\n" +
			"    --proxy http://proxy.example.com:3128 --machine-subnets 192.168.1.0/24 --initial-labels site=a",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			preset := &client.Preset{Architecture: omni.InstallationMediaConfigSpec_AMD64}
			if err := a.applyMediaFlags(ctx, c, &flags, preset); err != nil {
				return err
			}
			order, err := a.checkPreset(ctx, c, preset)
			if err != nil {
				return err
			}
			if err := a.checkCatalogue(ctx, c, order); err != nil {
				return err
			}
			_, err = c.Resources().Create(ctx, resource.InstallationMediaConfigs.New(args[0], preset))
			if client.IsAlreadyExists(err) {
				return fmt.Errorf("there is a preset %q already; delete it first, or change it with `roost edit installationmediaconfig %s`", args[0], args[0])
			} else if err != nil {
				return err
			}
			return a.printf("created preset %s\n", args[0])
		}),
	}
	flags.register(cmd)
	flags.registerMachineKind()
	return cmd
}

// checkPreset checks a preset with the server's own arguments, and prints the warnings.
func (a *app) checkPreset(ctx context.Context, c *client.Client, preset *client.Preset) (media.Order, error) {
	stored, err := c.Resources().Get(ctx, resource.ConnectionParams.Ref(resource.SiderolinkConfigID))
	if err != nil {
		return media.Order{}, err
	}
	order, warnings, err := media.CheckPreset(preset, resource.ConnectionParams.Spec(stored))
	a.warnOfEach(warnings)
	return order, err
}

func (a *app) checkCatalogue(ctx context.Context, c *client.Client, order media.Order) error {
	if order.Talos.IsZero() && len(order.Extensions) == 0 && order.Overlay.Name == "" {
		return nil
	}
	images, err := a.imageFactory(ctx, c)
	if err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, catalogueTimeout)
	defer cancel()
	if _, err = images.Resolve(brief, order); errors.Is(err, factory.ErrUnavailable) && ctx.Err() == nil {
		a.warnf("the version, extensions and overlay will be checked at download, since %v", err)
		return nil
	}
	return err
}

// imageFactory returns a client of the server's factory. The server keeps its own password.
func (a *app) imageFactory(ctx context.Context, c *client.Client) (*factory.Factory, error) {
	features, err := c.Resources().Get(ctx, resource.FeaturesConfigs.Ref(resource.FeaturesConfigID))
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(resource.FeaturesConfigs.Spec(features).ImageFactoryBaseUrl)
	if err != nil {
		return nil, errors.New("the server's image factory is not a URL")
	}
	address.User = nil
	if user, password, ok := strings.Cut(a.getenv(factoryAuthVariable), ":"); ok {
		address.User = url.UserPassword(user, password)
	}
	return factory.New(address.String())
}

func (a *app) listPresetsCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the presets", Args: arguments(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			headings := []string{"NAME", "ARCH", "TALOS VERSION", "TYPE", "PLATFORM/OVERLAY"}
			if format == "wide" {
				headings = append(headings, "SECURE BOOT", "EXTENSIONS", "LABELS", "BOOTLOADER", "GRPC TUNNEL", "KERNEL ARGS", "EMBEDDED CONFIG")
			} else if format != "" {
				return fmt.Errorf("--output takes only wide, not %q; for YAML run `roost get installationmediaconfigs -o yaml`", format)
			}
			presets, err := c.Resources().List(ctx, client.Query{Type: resource.InstallationMediaConfigs.Type})
			if err != nil {
				return err
			}
			table := output.NewTable(a.stdout, headings...)
			for _, preset := range presets {
				table.Add(presetRow(preset.ID, resource.InstallationMediaConfigs.Spec(preset))[:len(headings)]...)
			}
			return table.Flush()
		}),
	}
	cmd.Flags().StringVarP(&format, "output", "o", "", "wide shows every setting")
	return cmd
}

// presetRow masks passwords even for an Admin: a list is what gets pasted into a chat.
func presetRow(name string, preset *client.Preset) []string {
	kind := media.Metal
	if preset.Cloud != nil {
		kind = "cloud"
	} else if preset.Sbc != nil {
		kind = "sbc"
	}
	row := []string{
		name, strings.ToLower(preset.Architecture.String()), cmp.Or(preset.TalosVersion, "latest"), kind,
		cmp.Or(preset.Cloud.GetPlatform(), preset.Sbc.GetOverlay()), strconv.FormatBool(preset.SecureBoot),
		strings.Join(preset.InstallExtensions, ","), formatLabels(preset.MachineLabels), bootloaderNames[preset.Bootloader],
		strings.Replace(strings.ToLower(preset.GrpcTunnel.String()), "unset", "auto", 1),
		preset.KernelArgs, strconv.FormatBool(preset.EmbeddedMachineConfig != ""),
	}
	for i, cell := range row {
		row[i] = cmp.Or(redact.String(redact.Credentials, cell), "-")
	}
	return row
}

func (a *app) deletePresetCommand() *cobra.Command {
	return overrideFlag(&cobra.Command{
		Use: "delete NAME", Short: "Delete a preset; media made from it keep working", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Resources().TeardownAndDestroy(ctx, resource.InstallationMediaConfigs.Ref(args[0])); err != nil {
				return presetError(args[0], err)
			}
			return a.printf("deleted preset %s\n", args[0])
		}),
	})
}

func presetError(name string, err error) error {
	if client.IsNotFound(err) {
		return fmt.Errorf("there is no preset %q; `roost media preset list` shows them", name)
	}
	return err
}
