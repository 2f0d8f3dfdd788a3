package sim_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

func TestOnlyTheOlderUpgradeCallPassesExtraKernelArgs(t *testing.T) {
	l := newLab(t)
	install := fmt.Sprintf("disk: /dev/sda, image: %q, extraKernelArgs: [hugepages=64]", l.installer("v1.13.9"))
	n := l.configured(1, sim.Options{TalosVersion: "v1.13.9", Hardware: sim.Hardware{BIOS: true}}, spec{worker: true, install: install})[0]
	n.upgradeTo("v1.13.10")
	require.Contains(t, n.State().KernelArgs, "hugepages=64")

	c, containerd := n.admin(), &common.ContainerdInstance{Namespace: common.ContainerdNamespace_NS_SYSTEM}
	must(drain(pb.NewImageServiceClient(c.conn).Pull(l.ctx, &pb.ImageServicePullRequest{Containerd: containerd, ImageRef: l.installer("v1.14.0")})))
	must(drain(pb.NewLifecycleServiceClient(c.conn).Upgrade(l.ctx, &pb.LifecycleServiceUpgradeRequest{
		Containerd: containerd, Source: &pb.InstallArtifactsSource{ImageName: l.installer("v1.14.0")},
	})))
	n.powerCycle()
	line := strings.Join(n.State().KernelArgs, " ")
	require.Contains(t, line, "siderolink.api=")
	require.NotContains(t, line, "hugepages")
}

func TestAnInstallAsksAgainForItsImage(t *testing.T) {
	for name, tt := range map[string]struct {
		talos  string
		answer int
		// asks is zero for a pull that goes on until the image is there.
		asks int32
	}{
		"a registry that is down":      {"v1.12.6", http.StatusServiceUnavailable, 0},
		"an image that is not found":   {"v1.12.6", http.StatusNotFound, 6},
		"not found, before Talos 1.10": {"v1.9.6", http.StatusNotFound, 1},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			var asked atomic.Int32
			registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if asked.Add(1) <= 6 {
					w.WriteHeader(tt.answer)
				}
			}))
			defer registry.Close()
			image := strings.Replace(l.installer(tt.talos), l.factory, registry.Listener.Addr().String(), 1)
			n := l.fresh(sim.Options{TalosVersion: tt.talos, TimerSpeed: 50})
			n.configure(spec{install: fmt.Sprintf("disk: /dev/sda, image: %q", image)})
			if tt.asks == 0 {
				n.await("the install", func(s sim.State) bool { return s.InstalledDisk != nil })
				require.Empty(t, l.failures(common.Code_FATAL))
				return
			}
			l.awaitFailure(common.Code_FATAL, "not found")
			require.Equal(t, tt.asks, asked.Load())
		})
	}
}
