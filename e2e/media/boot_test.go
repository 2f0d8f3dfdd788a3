package media

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

const inPool = resource.LabelAvailable + "," + resource.LabelReadyToUse + "," + resource.LabelConnected

// sync declares a cluster of one machine.
func (s *site) sync(m *sim.Machine, talos, more string) {
	s.t.Helper()
	s.roost("cluster", "template", "sync", "-f", s.file(fmt.Sprintf(
		"kind: Cluster\nname: edge\ntalos: {version: %s}\nkubernetes: {version: v1.32.4}\n%s\n---\nkind: ControlPlane\nmachines: [%s]\n", talos, more, m.UUID())))
}

func (s *site) settle() {
	s.t.Helper()
	s.roost("cluster", "status", "edge", "--wait", "2m")
}

func TestWhatTheMediaHoldSurvivesInstallUpgradeAndReset(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		from, to string
		hardware sim.Hardware
		flags    []string
	}{
		"UKI":                  {from: "v1.12.6", to: "v1.13.9"},
		"Secure Boot":          {"v1.12.6", "v1.13.9", sim.Hardware{SecureBoot: true}, []string{"--secureboot"}},
		"GRUB":                 {from: "v1.12.6", to: "v1.13.9", hardware: sim.Hardware{BIOS: true}},
		"GRUB before 1.12":     {from: "v1.10.9", to: "v1.11.6", hardware: sim.Hardware{BIOS: true}},
		"GRUB on a disk image": {"v1.11.6", "v1.12.6", sim.Hardware{BIOS: true, Installed: true}, []string{"--format", "raw"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.roost("media", "preset", "create", "edge", "--talos-version", tt.from, "--use-siderolink-grpc-tunnel",
				"--proxy", s.proxy, "--machine-subnets", sim.DefaultSubnet.String(), "--extra-kernel-args", "console=ttyS0,115200",
				"--extensions", "iscsi-tools", "--initial-labels", "site=berlin,gpu")
			want := strings.Fields(resource.InstallationMediaConfigs.Spec(s.preset("edge")).KernelArgs)
			require.Len(t, want, 3)
			// The link goes past this proxy, so its password moves to the config.
			want = slices.DeleteFunc(want, func(arg string) bool { return strings.Contains(arg, password) })
			m := s.boot(s.download(append([]string{"media", "download", "edge"}, tt.flags...)...), tt.hardware)
			requireMedia := func(when, talos string) {
				t.Helper()
				state := m.State()
				assert.Equal(t, talos, state.Version, when)
				assert.True(t, state.Tunnel, when)
				assert.Subset(t, state.KernelArgs, want, when)
				assert.Equal(t, []string{"siderolabs/iscsi-tools"}, state.Extensions, when)
				s.AwaitMachines("site=berlin,gpu", 1)
			}

			s.AwaitMachines(inPool, 1)
			require.Regexp(t, m.UUID()+`.* true`, s.roost("get", "machines"))
			requireMedia("on the media", tt.from)

			s.sync(m, tt.from, "")
			s.settle()
			require.NotNil(t, m.State().InstalledDisk)
			requireMedia("installed", tt.from)

			s.sync(m, tt.to, "")
			s.settle()
			requireMedia("upgraded", tt.to)
			require.NotContains(t, strings.Join(m.State().KernelArgs, " "), password)
			require.Contains(t, string(m.State().ActiveConfig), "https_proxy: "+s.proxy)
			require.NotContains(t, strings.Join(m.State().KernelArgs, " "), "INSTALLER_META", "an upgrade would write META again")
			require.NotContains(t, s.as("Reader").roost("get", "machinestatus", "-o", "yaml"), password)

			s.roost("cluster", "delete", "edge")
			s.AwaitMachines(inPool, 1)
			require.Equal(t, 1, m.State().Resets)
			requireMedia("reset", tt.to)

			// In the pool it has no proxy to pull an installer through, so its config comes first.
			upgrades := m.State().Upgrades
			s.sync(m, tt.to, "systemExtensions: [siderolabs/zfs]")
			s.Await("its config", func() bool {
				state := m.State()
				configured := strings.Contains(string(state.PersistedConfig), "https_proxy: "+s.proxy)
				require.True(t, configured || state.Upgrades == upgrades)
				return configured
			})
			s.settle()
			require.Equal(t, []string{"siderolabs/zfs"}, m.State().Extensions)
		})
	}
}

func TestOnlyNewSchematicsWaitForTheFactory(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	m := s.boot(s.download("download", "iso", "--talos-version", "1.12.6"), sim.Hardware{})
	s.AwaitMachines(inPool, 1)
	s.sync(m, "v1.12.6", "")
	s.settle()

	s.factoryDown.Store(true)
	s.Restart() // nothing may depend on what the server had in memory
	const patch = "patches: [{name: rack, inline: {machine: {nodeLabels: {rack: seven}}}}]\n"
	s.sync(m, "v1.12.6", patch)
	s.Await("the patch", func() bool { return strings.Contains(string(m.State().ActiveConfig), "rack: seven") })
	s.settle()

	s.sync(m, "v1.12.6", patch+"systemExtensions: [siderolabs/zfs]")
	s.Await("the reason for the wait", func() bool {
		report, _ := s.Admin.Resources().Get(t.Context(), resource.ClusterReports.Ref("edge"))
		for _, wait := range resource.ClusterReports.Spec(report).GetWaits() {
			if wait.Code == string(fleet.WaitFactory) && strings.Contains(wait.Message, "503") {
				return true
			}
		}
		return false
	})
	require.Contains(t, s.roost("explain", "cluster", "edge"), "down for maintenance")
	require.Zero(t, m.State().Upgrades)

	created := s.run("media", "preset", "create", "later", "--talos-version", "1.12.6", "--extensions", "zfs")
	require.Zero(t, created.status, created.stderr)
	require.Contains(t, created.stderr, "will be checked at download")
	require.Contains(t, s.refused("media", "download", "later", "--output", t.TempDir()), "until the image factory is back")

	s.factoryDown.Store(false)
	s.settle()
	require.Equal(t, []string{"siderolabs/zfs"}, m.State().Extensions)
}
