package inventory

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

func TestAKeyCountsOnceAVolumeIsOpenedWithIt(t *testing.T) {
	const old, both = "{slot: 0, nodeID: {}}", "{slot: 0, nodeID: {}}, {slot: 1, tpm: {}}"
	open := config.Volume{ID: "STATE", Encrypted: true, Open: true}
	var last *fleet.Hardware
	for _, reading := range []struct {
		what, boot, keys string
		volume           config.Volume
		enrolled         int
	}{
		{"the first boot", "1", old, open, 1},
		{"a key added on that boot", "1", both, open, 1},
		{"a boot that has yet to open it", "2", both, config.Volume{ID: "STATE", Encrypted: true}, 1},
		{"one that could not enrol the key", "2", both, config.Volume{ID: "STATE", Encrypted: true, Open: true, SyncFailed: true}, 1},
		{"one that could", "3", both, open, 2},
	} {
		hardware := &fleet.Hardware{Talos: version.MustParse("1.12.6"), Volumes: []config.Volume{reading.volume}}
		noteKeys(hardware.Volumes, last, reading.boot, []byte("machine: {systemDiskEncryption: {state: {keys: ["+reading.keys+"]}}}"))
		require.Len(t, hardware.Volumes[0].Keys, reading.enrolled, reading.what)
		last = hardware
	}
}

func TestStateEnrolsAKeyAtTheSecondBootBeforeTalos111(t *testing.T) {
	const old, both = "{slot: 0, nodeID: {}}", "{slot: 0, nodeID: {}}, {slot: 1, tpm: {}}"
	var last *fleet.Hardware
	for boot, reading := range []struct {
		keys     string
		enrolled int
	}{{old, 1}, {both, 1}, {both, 2}} {
		hardware := &fleet.Hardware{Talos: version.MustParse("1.9.6"), Volumes: []config.Volume{{ID: "STATE", Encrypted: true, Open: true}}}
		noteKeys(hardware.Volumes, last, fmt.Sprint(boot), []byte("machine: {systemDiskEncryption: {state: {keys: ["+reading.keys+"]}}}"))
		require.Len(t, hardware.Volumes[0].Keys, reading.enrolled, boot)
		last = hardware
	}
}
