package selftest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/template"
)

// KernelArgument is the Options.UpgradeTo that means the same Talos with one more kernel argument.
// To Roost and to Talos that is the same operation as a new release.
const KernelArgument = "kernel-argument"

func (t *Test) chooseVersions(ctx context.Context, free []*machine) error {
	t.cluster.talos = cmp.Or(bare(t.options.Talos), commonestTalos(free))
	suitable, err := template.DefaultKubernetes(t.cluster.talos)
	if err != nil {
		return fmt.Errorf("--talos-version: %w", err)
	}
	t.cluster.kubernetes = cmp.Or(bare(t.options.Kubernetes), suitable)

	listed, err := t.client.Resources().List(ctx, client.Query{Type: resource.TalosVersions.Type})
	if err != nil {
		return err
	}
	releases := make([]string, len(listed))
	for i, release := range listed {
		releases[i] = release.ID
	}
	if !slices.Contains(releases, t.cluster.talos) {
		return fmt.Errorf("the image factory has no Talos %s; choose a --talos-version from `roost get talosversions`", t.cluster.talos)
	}
	if t.upgradeTo, err = chooseUpgrade(t.cluster.talos, bare(t.options.UpgradeTo), releases); err != nil || t.upgradeTo == KernelArgument {
		return err
	}
	// An upgrade that does not suit this Kubernetes is better refused now than after the install.
	upgraded := t.cluster
	upgraded.talos, upgraded.members = t.upgradeTo, nil
	_, err = upgraded.request()
	return err
}

func commonestTalos(machines []*machine) string {
	count := map[string]int{}
	for _, m := range machines {
		count[m.talos]++
	}
	return slices.MaxFunc(machines, func(a, b *machine) int { return cmp.Compare(count[a.talos], count[b.talos]) }).talos
}

// chooseUpgrade returns one of the factory's releases, or KernelArgument.
func chooseUpgrade(from, asked string, releases []string) (string, error) {
	start := parseRelease(from)
	switch {
	case asked == "":
		return cmp.Or(nextPatch(start, releases), KernelArgument), nil
	case asked == KernelArgument:
		return asked, nil
	case !slices.Contains(releases, asked):
		return "", fmt.Errorf("--upgrade-to: the image factory has no Talos %s; choose one from `roost get talosversions`, or %s", asked, KernelArgument)
	}
	if minors := parseRelease(asked).Minor - start.Minor; asked == from || minors < 0 || minors > 1 {
		return "", fmt.Errorf("--upgrade-to: there is no upgrade from Talos %s to %s; choose another release of 1.%d, one of 1.%d, or %s",
			from, asked, start.Minor, start.Minor+1, KernelArgument)
	}
	return asked, nil
}

// nextPatch returns the first stable release after start within its minor, or "".
func nextPatch(start version.Version, releases []string) string {
	later := slices.DeleteFunc(slices.Clone(releases), func(text string) bool {
		release := parseRelease(text)
		return release.Pre != "" || release.Minor != start.Minor || release.Compare(start) <= 0
	})
	if len(later) == 0 {
		return ""
	}
	return slices.MinFunc(later, func(a, b string) int { return parseRelease(a).Compare(parseRelease(b)) })
}

func parseRelease(text string) version.Version {
	release, _ := version.Parse(text) // the server lists only those that are well formed
	return release
}

// bare returns a version as resources hold it, without a v.
func bare(text string) string { return strings.TrimPrefix(text, "v") }

func (t *Test) describeUpgrade() string {
	if t.upgradeTo == KernelArgument {
		return "be upgraded to an image with one more kernel argument"
	}
	return "be upgraded to Talos " + t.upgradeTo
}
