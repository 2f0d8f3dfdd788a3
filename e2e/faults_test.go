package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

const (
	nodeIDKey = "{slot: 0, nodeID: {}}"
	staticKey = "{slot: 1, static: {passphrase: second}}"
)

func encryptedEphemeral(keys ...string) string {
	return fmt.Sprintf("apiVersion: v1alpha1\nkind: VolumeConfig\nname: EPHEMERAL\nencryption: {provider: luks2, keys: [%s]}", strings.Join(keys, ", "))
}

// requireRefused checks that a plan and a sync both fail, and name a line of the template.
func (l *lab) requireRefused(c cluster, cause string) {
	l.t.Helper()
	for _, verb := range []string{"plan", "sync"} {
		require.Regexp(l.t, `\.yaml:\d+: .*`+cause, l.refused(l.templateCommand(verb, c)...))
	}
}

// powerCycle returns once a machine is ready again, and Roost has read its volumes on the new boot.
func (l *lab) powerCycle(id string, m *sim.Machine) {
	l.t.Helper()
	before := store.Machines.Get(l.server.Store().Snapshot(), id).Peer.Boot
	m.Reboot()
	l.until(id+" is back", func() bool {
		stored := l.server.Store().Snapshot()
		boot := store.Machines.Get(stored, id).Peer.Boot
		for _, volume := range store.Hardware.Get(stored, id).Volumes {
			if volume.Encrypted && volume.OpenedOn != boot {
				return false
			}
		}
		return boot != before && m.State().Ready
	})
	l.settle(name)
}

func TestWhatCanOnlyFailNeverReachesAMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 1)
	before := c.members().counts()
	for cause, content := range map[string]string{
		"EPHEMERAL is not encrypted":           encryptedEphemeral(nodeIDKey),
		"STATE is not encrypted":               "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [" + nodeIDKey + "]}}}",
		"would have the same host name":        "machine: {network: {hostname: shared}}",
		"validSubnets matches none":            "machine: {kubelet: {nodeIP: {validSubnets: [198.51.100.0/24]}}}",
		"advertisedSubnets matches none":       "cluster: {etcd: {advertisedSubnets: [198.51.100.0/24]}}",
		"4.0 MiB .* at most 4.0 MiB in mainte": "cluster: {inlineManifests: [{name: big, contents: " + strings.Repeat("x", 4<<20) + "}]}",
	} {
		faulty := c
		if faulty.onCluster = patch("bad", content); strings.Contains(content, "etcd") {
			faulty.onCluster, faulty.onControlPlane = "", faulty.onCluster
		}
		l.requireRefused(faulty, cause)
	}

	// One that an older release stored is held back, and its cluster can be mended.
	stored := resource.ConfigPatches.New("older", &omni.ConfigPatchSpec{Data: encryptedEphemeral(nodeIDKey)})
	stored.Labels[resource.LabelCluster] = name
	require.NoError(t, l.server.Store().Update(t.Context(), func(tx *store.Tx) error {
		store.Resources(stored.Type).Put(tx, stored.ID, stored)
		return nil
	}))
	require.Contains(t, l.awaitWait(name, fleet.WaitBadConfig).Message, `patch "older", line 4: EPHEMERAL is not encrypted`)
	l.roost("delete", "configpatch", "older")
	l.verify(c)
	require.Equal(t, before, c.members().counts())
}

func TestKeysChangeOnlyWithABootBetween(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.boot(1)[0]
	with := func(content string) cluster {
		return cluster{controlPlanes: machines{m}, onCluster: patch("luks", content)}
	}
	l.converge(with(encryptedEphemeral(nodeIDKey)))
	require.Contains(t, l.refused(l.templateCommand("sync", cluster{controlPlanes: machines{m}})...), `luks" encrypted it`)
	require.Contains(t, l.refused("delete", "configpatch", "200-cluster-prod-luks", "--force"), "EPHEMERAL is encrypted")

	l.requireRefused(with(encryptedEphemeral(staticKey)), "nothing would open it")

	l.converge(with(encryptedEphemeral(nodeIDKey, staticKey)))
	l.powerCycle(m.UUID(), m)
	l.converge(with("machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [" + staticKey + "]}}}"))
	l.powerCycle(m.UUID(), m)
}

func TestAUserVolumeOutlivesItsCluster(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const plain = "apiVersion: v1alpha1\nkind: UserVolumeConfig\nname: data\nprovisioning: {diskSelector: {match: system_disk}, maxSize: 1GiB}"
	c := cluster{controlPlanes: l.boot(1), onCluster: patch("data", plain)}
	l.converge(c)
	l.dissolve(name, c.members())

	// The reset has emptied EPHEMERAL, and not the user volume.
	c.onCluster = patch("data", plain+"\nencryption: {provider: luks2, keys: ["+nodeIDKey+"]}")
	l.requireRefused(c, "u-data is not encrypted")
	c.onCluster = patch("data", plain+"\n---\n"+encryptedEphemeral(nodeIDKey))
	l.converge(c)
}

func TestAUniformUUIDIsOverriddenForANodeIDKey(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	const id = "00000000-0000-0000-0000-3cecef123456"
	m := l.bootWith(sim.Options{UUID: id})[0]
	require.Equal(t, id, m.UUID(), "a machine in the pool is left as it is")

	c := cluster{onControlPlane: "machines: [" + id + "]\n" + stateByUUID, onCluster: encrypted}
	l.sync(c)
	l.settle(name)
	require.Equal(t, fleet.StandInUUID(id), m.UUID())
	l.powerCycle(id, m)

	// It is still known when it has only the override to show.
	node, err := talos.Over(l.server.Hub.Dial)(t.Context(), m.State().LinkAddress, store.SecretsOf(l.server.Store().Snapshot(), id))
	require.NoError(t, err)
	defer node.Close()
	_, err = machine.NewMachineServiceClient(node.Conn()).MetaDelete(t.Context(), &machine.MetaDeleteRequest{Key: resources.MetaUniqueToken})
	require.NoError(t, err)
	m.Reboot()
	l.awaitWait(name, fleet.WaitIdentity)
	l.roost("configure", "machine", id, "--reset-node-unique-token")
	l.until("it is ready", func() bool { return m.State().Ready })
	l.settle(name)
	require.Equal(t, []string{id}, l.idsOf(resource.MachineStatuses.Type))
}
