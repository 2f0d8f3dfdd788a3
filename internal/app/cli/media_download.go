package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/download"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	formatPXE   = "pxe"
	outputUsage = "`FILE` to write, or a directory to put it in"
)

var (
	formatSuffixes = map[string]string{"iso": "iso", "raw": "raw.xz", "qcow2": "qcow2"}
	unsafeInName   = regexp.MustCompile(`[^\w.-]+`)
)

// mediaTarget says which of a preset's images is wanted, and where.
type mediaTarget struct{ name, format, output string }

func (a *app) downloadPresetCommand() *cobra.Command {
	var flags mediaFlags
	var target mediaTarget
	cmd := &cobra.Command{
		Use: "download PRESET", Short: "Download a preset's image, or print its PXE URL", Args: arguments(1, 1),
		Long: "Download a preset's image, or print its PXE URL. Flags replace the preset's settings for this download only.\n" +
			"An interrupted download resumes when the command is run again.",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			stored, err := c.Resources().Get(ctx, resource.InstallationMediaConfigs.Ref(args[0]))
			if err != nil {
				return presetError(args[0], err)
			}
			target.name = args[0]
			return a.downloadMedia(ctx, c, &flags, resource.InstallationMediaConfigs.Spec(stored), target)
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&target.output, "output", ".", outputUsage)
	cmd.Flags().StringVar(&target.format, "format", "", "iso, raw, qcow2 or pxe (default: iso, raw for a board, or a cloud's own)")
	return cmd
}

func (a *app) downloadCommand() *cobra.Command {
	var flags mediaFlags
	var target mediaTarget
	var pxe bool
	cmd := &cobra.Command{
		Use: "download IMAGE", Short: "Download boot media without a preset", Args: arguments(1, 1),
		Long: "Download boot media without a preset. IMAGE is iso, raw, qcow2, a cloud platform such as aws, or a board such as rpi_generic.\n" +
			"To keep the options for next time, see `roost media preset create`.",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			image, clouds := strings.ToLower(args[0]), media.Clouds()
			target.name = "roost"
			switch cloud := slices.IndexFunc(clouds, func(name string) bool { return strings.EqualFold(name, image) }); {
			case image == media.Metal:
				target.format = "raw"
			case formatSuffixes[image] != "":
				target.format = image
			case cloud >= 0:
				flags.platform = clouds[cloud]
			case unsafeInName.MatchString(image):
				return fmt.Errorf("there is no image %q; use iso, raw, qcow2, a cloud platform such as aws, or a board such as rpi_generic", args[0])
			default:
				flags.overlay, target.name = image, image
			}
			if pxe {
				target.format = formatPXE
			}
			return a.downloadMedia(ctx, c, &flags, &client.Preset{Architecture: omni.InstallationMediaConfigSpec_AMD64}, target)
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&target.output, "output", ".", outputUsage)
	cmd.Flags().BoolVar(&pxe, "pxe", false, "print the PXE URL instead")
	return cmd
}

func (a *app) downloadMedia(ctx context.Context, c *client.Client, flags *mediaFlags, preset *client.Preset, target mediaTarget) error {
	if err := a.applyMediaFlags(ctx, c, flags, preset); err != nil {
		return err
	}
	profile, err := media.ProfileOf(preset)
	if err != nil {
		return err
	}
	suffix, err := imageSuffix(preset, profile, target.format)
	if err != nil {
		return err
	}
	if suffix == "" && flags.set.Changed("output") {
		a.warnf("--output has no effect: the PXE URL is printed, and nothing is downloaded")
	}
	order, err := a.checkPreset(ctx, c, preset)
	if err != nil {
		return err
	}
	talos := order.Talos
	if talos.IsZero() {
		if talos, err = latestTalos(ctx, c); err != nil {
			return err
		}
		preset.TalosVersion = talos.String()
	}
	schematic, err := c.Management().CreateSchematic(ctx, preset, nil)
	if err != nil {
		return err
	}
	if suffix == "" {
		return a.printf("%s\n", schematic.PXEURL)
	}
	factory, err := a.imageFactory(ctx, c)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s-%s-%s.%s", strings.TrimLeft(unsafeInName.ReplaceAllString(target.name, "_"), ".-"), talos.Tag(), profile, suffix)
	path, err := prepareOutput(target.output, name)
	if err != nil {
		return err
	}
	a.notef("downloading %s; the factory may take some minutes to build it", filepath.Base(path))
	meter := &meter{out: a.stderr}
	err = download.File(ctx, factory.ImageURL(schematic.ID, talos, profile, suffix), path, meter)
	meter.end()
	if err != nil {
		return err
	}
	return a.printf("%s\n", path)
}

// imageSuffix returns the suffix of the file to download, or "" for PXE.
func imageSuffix(preset *client.Preset, profile media.Profile, format string) (string, error) {
	format = strings.ToLower(format)
	switch {
	case format != "" && format != formatPXE && formatSuffixes[format] == "":
		return "", fmt.Errorf("--format must be iso, raw, qcow2 or pxe, not %q", format)
	case preset.Sbc != nil && cmp.Or(format, "raw") != "raw":
		return "", errors.New("a single-board computer boots only from a raw disk image; leave the format out")
	case preset.Sbc != nil:
		return formatSuffixes["raw"], nil
	case preset.Cloud != nil && format == "":
		return profile.CloudSuffix(), nil
	}
	return formatSuffixes[cmp.Or(format, "iso")], nil
}

func latestTalos(ctx context.Context, c *client.Client) (version.Version, error) {
	listed, err := c.Resources().List(ctx, client.Query{Type: resource.TalosVersions.Type})
	if err != nil {
		return version.Version{}, err
	}
	var releases []version.Version
	for _, item := range listed {
		if release, err := version.Parse(item.ID); err == nil {
			releases = append(releases, release)
		}
	}
	return factory.Latest(releases)
}

// prepareOutput takes output as a directory if it is one or ends like one, and makes what is missing.
func prepareOutput(output, name string) (string, error) {
	if output == "" || output == "-" {
		return "", errors.New("--output must name a file or a directory")
	}
	output = fileIn(output, name)
	return output, os.MkdirAll(filepath.Dir(output), 0o755)
}

const (
	meterRedraw = 100 * time.Millisecond
	// meterStep is the distance between lines in a pipe while the size is unknown.
	meterStep   = 64 << 20
	maxBarWidth = 40
)

// meter shows a download: as a bar on a terminal, and in a pipe as a line for each tenth.
type meter struct {
	out output.Terminal
	// drawn is zero while no bar is on the current line.
	drawn time.Time
	step  int64
}

func (m *meter) Progress(done, total int64) {
	text, step := humanize.IBytes(uint64(done)), done/meterStep
	if total > 0 {
		done = min(done, total)
		text, step = fmt.Sprintf("%3d%%  %s of %s", 100*done/total, text, humanize.IBytes(uint64(total))), 10*done/total
	}
	moved := step != m.step
	m.step = step
	due := moved || time.Since(m.drawn) >= meterRedraw
	switch {
	case m.out.Size == nil && moved && step > 0:
		fmt.Fprintln(m.out, text)
	case m.out.Size != nil && due:
		m.draw(text, done, total)
	}
}

// draw stays short of the last column, where a line would wrap and could not be redrawn.
func (m *meter) draw(text string, done, total int64) {
	const textWidth = len(" 100%  1023 MiB of 1023 MiB ")
	columns, _ := m.out.Size()
	text = text[:max(0, min(len(text), columns-1))]
	if width := min(maxBarWidth, columns-textWidth); width > 0 && total > 0 {
		filled := int(int64(width) * done / total)
		text = m.out.Paint(output.Green, strings.Repeat("█", filled)) + strings.Repeat("░", width-filled) + " " + text
	}
	fmt.Fprintf(m.out, "\r%s\x1b[K", text)
	m.drawn = time.Now()
}

func (m *meter) Note(text string) {
	m.end()
	fmt.Fprintln(m.out, describe.OneLine(text))
}

// end leaves the bar's line.
func (m *meter) end() {
	if !m.drawn.IsZero() {
		fmt.Fprintln(m.out)
		m.drawn = time.Time{}
	}
}
