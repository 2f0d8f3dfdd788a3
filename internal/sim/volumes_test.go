package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/internal/sim"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

const (
	nodeIDKey = "{slot: 0, nodeID: {}}"
	secondKey = "{slot: 1, static: {passphrase: second}}"
)

// encrypting returns a config with these keys for EPHEMERAL, which is plain without any.
func encrypting(keys string) spec {
	if keys == "" {
		return spec{}
	}
	return spec{documents: "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, encryption: {provider: luks2, keys: [" + keys + "]}}"}
}

func (n node) awaitLockedVolume(cause string) {
	n.l.eventually("a volume to fail with "+cause, func() (logged bool) {
		n.l.with(func() {
			logged = slices.ContainsFunc(n.l.logs, func(line string) bool { return strings.Contains(line, cause) })
		})
		return logged
	})
}

func TestVolumesAreOpenedOnlyAtBoot(t *testing.T) {
	for name, tt := range map[string]struct {
		installed string
		applied   []string
		failure   string
	}{
		"encryption switched on":              {"", []string{nodeIDKey}, "xfs != luks"},
		"encryption switched off":             {nodeIDKey, []string{""}, "luks != xfs"},
		"a key replaced with no boot between": {nodeIDKey, []string{nodeIDKey + "," + secondKey, secondKey}, "does not open"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			n := l.configured(1, sim.Options{}, encrypting(tt.installed))[0]
			for _, keys := range tt.applied {
				require.NoError(t, n.admin().apply(l.config(encrypting(keys)), noReboot))
			}
			var status res.VolumeStatusSpec
			require.NoError(t, n.admin().get(res.NamespaceRuntime, res.TypeVolumeStatus, res.IDVolumeEphemeral, &status))
			require.Equal(t, tt.installed != "", status.EncryptionProvider == res.EncryptionProvider_ENCRYPTION_PROVIDER_LUKS2)
			n.Reboot()
			n.awaitLockedVolume(tt.failure)
		})
	}
}

func TestABootEnrolsANewKey(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{}, encrypting(nodeIDKey))[0]
	for i, keys := range []string{nodeIDKey + "," + secondKey, secondKey} {
		require.NoError(t, n.admin().apply(l.config(encrypting(keys)), noReboot))
		n.Reboot()
		n.awaitBoot(i+2, sim.StageBooting)
	}
	n.admin() // the API starts only once the volumes are open
}

func TestANodeIDKeyNeedsAVariedUUID(t *testing.T) {
	l := newLab(t)
	options := sim.Options{UUID: "03000200-0400-0500-0006-000700080009"}
	n := l.fresh(options)
	n.configure(encrypting(nodeIDKey))
	n.awaitLockedVolume("too predictable")
	require.NotNil(t, n.State().InstalledDisk, "the disk is overwritten by then")

	n.PowerOff()

	n = l.fresh(options)
	must(n.insecure().MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: res.MetaUUIDOverride, Value: []byte("5c1f9a52-7d3e-4b86-a0c4-e29b61f7d830")}))
	n.configure(encrypting(nodeIDKey))
	n.admin()
}

func TestMaintenanceModeTakesSmallerConfigs(t *testing.T) {
	for version, want := range map[string]codes.Code{"1.12.6": codes.ResourceExhausted, "1.13.9": codes.OK} {
		t.Run(version, func(t *testing.T) {
			l := newLab(t)
			large := l.trustDocument() + "# " + strings.Repeat("x", 4<<20) + "\n"
			requireCode(t, want, l.fresh(sim.Options{TalosVersion: version}).insecure().apply(large, auto))
		})
	}
}
