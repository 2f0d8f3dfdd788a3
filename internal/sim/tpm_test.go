package sim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

func TestATPMKeyNeedsATPMAndASignedImage(t *testing.T) {
	for failure, hardware := range map[string]sim.Hardware{
		"/dev/tpm0":               {Installed: true, SecureBoot: true},
		"tpm2-pcr-public-key.pem": {Installed: true, TPM: true},
	} {
		t.Run(failure, func(t *testing.T) {
			n := newLab(t).fresh(sim.Options{Hardware: hardware})
			n.configure(encrypting("{slot: 0, tpm: {}}"))
			n.awaitLockedVolume(failure)
		})
	}
}

func TestAKeyThatCannotBeMadeLeavesTheOthersToOpenAVolume(t *testing.T) {
	n := newLab(t).configured(1, sim.Options{}, encrypting(nodeIDKey+", {slot: 1, tpm: {}}"))[0]
	var status res.VolumeStatusSpec
	require.NoError(t, n.admin().get(res.NamespaceRuntime, res.TypeVolumeStatus, res.IDVolumeEphemeral, &status))
	require.Equal(t, []string{"nodeID", "tpm"}, status.ConfiguredEncryptionKeys)
	require.Len(t, status.EncryptionFailedSyncs, 1)
}
