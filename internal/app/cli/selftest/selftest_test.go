package selftest

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestTheUpgradeIsOneThatExists(t *testing.T) {
	releases := []string{"1.11.6", "1.12.10", "1.12.6", "1.12.9", "1.13.0", "1.13.1-beta.0", "1.14.0", "1.14.0-rc.1", "1.14.0-rc.2"}
	for _, tt := range []struct{ from, asked, want, refusal string }{
		{from: "1.12.6", want: "1.12.9"},
		{from: "1.12.9", want: "1.12.10"},
		{from: "1.12.10", want: KernelArgument},
		{from: "1.13.0", want: KernelArgument},
		{from: "1.14.0-rc.1", want: "1.14.0"},
		{from: "1.12.6", asked: KernelArgument, want: KernelArgument},
		{from: "1.12.6", asked: "1.13.0", want: "1.13.0"},
		{from: "1.12.6", asked: "1.12.7", refusal: "has no Talos 1.12.7"},
		{from: "1.12.6", asked: "1.12.6", refusal: "no upgrade"},
		{from: "1.12.6", asked: "1.11.6", refusal: "no upgrade"},
		{from: "1.12.6", asked: "1.14.0", refusal: "no upgrade"},
	} {
		got, err := chooseUpgrade(tt.from, tt.asked, releases)
		assert.Equal(t, tt.want, got, "%+v", tt)
		if tt.refusal == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, tt.refusal)
		}
	}
}

func TestADiskIsNamedByWhatItAloneHas(t *testing.T) {
	for want, disks := range map[install][]*disk{
		{DiskSelector: diskSelector{Serial: "A"}}:          {{Serial: "A", Wwid: "naa.1"}, {Serial: "B"}},
		{DiskSelector: diskSelector{WWID: "naa.1"}}:        {{Serial: "same", Wwid: "naa.1"}, {Serial: "same", Wwid: "naa.2"}},
		{DiskSelector: diskSelector{WWID: "t10.ATA  SSD"}}: {{Serial: "A,B", Wwid: "t10.ATA  SSD"}},
		{Disk: "/dev/vda"}:                                 {{LinuxName: "/dev/vda"}},
	} {
		assert.Equal(t, want, (&machine{disk: disks[0], disks: disks}).install())
	}
}

func TestTalosctlAcceptsThePatchThatCutsTheLink(t *testing.T) {
	talosctl, config := testtool.Program(t, "talosctl"), filepath.Join(t.TempDir(), "worker.yaml")
	patch := cutPatch(netip.MustParseAddr("fdae:41e4:649b:9303:1:2:3:4"))
	require.Contains(t, patch, "fdae:41e4:649b:9303::1/128")
	for _, args := range [][]string{
		{"gen", "config", "lab", "https://192.0.2.1:6443", "--output-types", "worker", "--output", config, "--config-patch", patch},
		{"validate", "--mode", "metal", "--strict", "--config", config},
	} {
		output, err := exec.CommandContext(t.Context(), talosctl, args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	text, err := os.ReadFile(config)
	require.NoError(t, err)
	require.Contains(t, string(text), dummyLink)
}
