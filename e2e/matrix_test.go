package e2e

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/template"
)

var fullMatrix = flag.Bool("full-matrix", false, "try every Talos version on each firmware and transport, not a sample")

// platform is what a machine boots, and how it dials home.
type platform struct {
	talos        string
	bios, tunnel bool
}

// samplePlatforms has each version once, and each firmware with each transport.
var samplePlatforms = []platform{
	{talos: "v1.9.6", bios: true},
	{talos: "v1.10.9", tunnel: true},
	{talos: "v1.11.6", bios: true},
	{talos: "v1.12.6"},
	{talos: "v1.13.9", bios: true, tunnel: true},
	{talos: "v1.14.0", tunnel: true},
}

func (p platform) String() string {
	firmware, transport := "uefi", "udp"
	if p.bios {
		firmware = "bios"
	}
	if p.tunnel {
		transport = "tunnel"
	}
	return fmt.Sprintf("%s-%s-%s", p.talos, firmware, transport)
}

func onEachPlatform(t *testing.T, test func(*testing.T, platform)) {
	platforms := samplePlatforms
	if *fullMatrix {
		platforms = nil
		for _, sample := range samplePlatforms {
			for _, bios := range []bool{false, true} {
				platforms = append(platforms, platform{sample.talos, bios, false}, platform{sample.talos, bios, true})
			}
		}
	}
	for _, p := range platforms {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

func (l *lab) bootOn(p platform, options sim.Options) machines {
	l.t.Helper()
	options.TalosVersion, options.Hardware.BIOS, options.KernelArgs = p.talos, p.bios, l.server.KernelArgs(p.tunnel)
	return l.bootWith(options)
}

func TestMatrixSelftest(t *testing.T) {
	t.Parallel()
	onEachPlatform(t, func(t *testing.T, p platform) {
		l := newLab(t)
		ms := l.bootOn(p, sim.Options{Count: 4})
		// Both kinds of upgrade are covered, on each firmware.
		var run selftestRun
		if p.tunnel {
			run.flags = []string{"--upgrade-to", "kernel-argument"}
		}
		require.Equal(t, selftestStages, passedStages(l.succeeded(l.selftest(run)).stdout))

		l.requireReleased(ms...)
		require.Empty(t, l.idsOf(resource.KernelArgs.Type))
		for _, m := range ms {
			s := m.State()
			require.Equal(t, 1, s.Upgrades)
			require.Equal(t, p.tunnel, s.Tunnel)
			require.Equal(t, p.tunnel, s.Version == p.talos, "it runs %s", s.Version)
		}
	})
}

func TestMatrixTemplate(t *testing.T) {
	t.Parallel()
	onEachPlatform(t, func(t *testing.T, p platform) {
		kubernetes, err := template.DefaultKubernetes(p.talos)
		require.NoError(t, err)
		c := cluster{
			name: "prod-bm", talos: p.talos, kubernetes: kubernetes,
			onControlPlane: fromClass("bare-metal-cp", 3), onWorkers: fromClass("bare-metal-workers", "unlimited"),
		}
		requireClusterFromClasses(t, p, c.String(), p.talos)
	})
	if *fullMatrix {
		t.Run("from an article", func(t *testing.T) {
			text := articleTemplate(t)
			t.Parallel()
			onEachPlatform(t, func(t *testing.T, p platform) { requireClusterFromClasses(t, p, text, "v1.10.3") })
		})
	}
}

// requireClusterFromClasses syncs a template of three control planes and unlimited workers, each from a class.
func requireClusterFromClasses(t *testing.T, p platform, text, talos string) {
	l := newLab(t)
	controlPlanes, workers := l.bootOn(p, sim.Options{Count: 3}), l.bootOn(p, sim.Options{Memory: 64 << 30})
	l.class("bare-metal-cp", "omni.sidero.dev/mem < 32GiB")
	l.class("bare-metal-workers", "omni.sidero.dev/mem >= 32GiB")
	l.roost("cluster", "template", "sync", "-f", l.file(text))
	l.settle("prod-bm")
	l.requireCluster("prod-bm", controlPlanes, workers)
	for _, m := range l.all {
		require.Equal(t, talos, m.State().Version)
		require.Equal(t, p.tunnel, m.State().Tunnel)
	}
}
