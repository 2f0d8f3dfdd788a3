package join_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// rebootAll reboots machines together, and requires each to return to its own record. Before an
// install, that loses the unique token and the UUID that Roost gave.
func (l lab) rebootAll(machines []*sim.Machine) {
	l.t.Helper()
	var records []*fleet.Machine
	for _, m := range machines {
		records = append(records, l.record(m.UUID()))
		m.Reboot()
	}
	for i, m := range machines {
		l.awaitNewBoot(records[i])
		require.Equal(l.t, records[i].ID, m.UUID())
		require.NotEqual(l.t, records[i].UniqueToken, l.record(m.UUID()).UniqueToken)
	}
}

// bootTwins boots a machine, and returns a way to boot another with the same UUID, MAC and disks.
func (l lab) bootTwins() (*sim.Machine, func() *sim.Machine) {
	l.t.Helper()
	original, copied := l.t.TempDir(), l.t.TempDir()
	m := l.Boot(sim.Options{StateDir: original})[0]
	l.AwaitMachines(ready, 1)
	saved, err := os.ReadFile(filepath.Join(original, "machine-1.json"))
	require.NoError(l.t, err)
	require.NoError(l.t, os.WriteFile(filepath.Join(copied, "machine-1.json"), saved, 0o600))
	return m, func() *sim.Machine { return l.Boot(sim.Options{StateDir: copied})[0] }
}

func TestFiftyMachinesWithOneUUID(t *testing.T) {
	l := start(t)
	shared := uuid.NewString()
	linkHistory := l.followLink(shared)
	machines := l.Boot(sim.Options{Count: 50, UUID: shared})
	l.AwaitMachines(ready, 50)
	at := slices.IndexFunc(machines, func(m *sim.Machine) bool { return m.UUID() == shared })
	require.GreaterOrEqual(t, at, 0, "one machine keeps the firmware's UUID")
	first := l.record(shared).Peer
	l.rebootAll(slices.Delete(slices.Clone(machines), at, at+1))
	l.AwaitMachines(ready, 50)

	history := linkHistory()
	up := slices.IndexFunc(history, (*omni.SiderolinkSpec).GetConnected)
	require.GreaterOrEqual(t, up, 0)
	for i, state := range history {
		require.Equal(t, i >= up, state.Connected, "the first machine never drops")
		require.Equal(t, first.Boot, state.NodePublicKey)
		require.Equal(t, first.Address.String()+"/64", state.NodeSubnet)
	}
	require.Equal(t, first.Address, machines[at].State().LinkAddress)

	l.rebootAll(machines)
	require.Len(t, store.Machines.All(l.Store().Snapshot()), 50)
}

// followLink returns a way to read every state that a Link which does not exist yet has had.
func (l lab) followLink(id string) func() []*omni.SiderolinkSpec {
	l.t.Helper()
	stream, err := cosi.NewStateClient(l.Admin.Conn()).Watch(l.t.Context(), &cosi.WatchRequest{
		Namespace: resource.DefaultNamespace, Type: resource.Links.Type, Id: &id, ApiVersion: 1,
	})
	require.NoError(l.t, err)
	for range 2 { // the watch is in place, and the tombstone
		_, err := stream.Recv()
		require.NoError(l.t, err)
	}
	return func() (history []*omni.SiderolinkSpec) {
		last, err := l.Admin.Resources().Get(l.t.Context(), resource.Links.Ref(id))
		require.NoError(l.t, err)
		for len(history) < int(last.Version) {
			reply, err := stream.Recv()
			require.NoError(l.t, err)
			r, err := resource.FromReply(reply.Event[0].Resource)
			require.NoError(l.t, err)
			history = append(history, resource.Links.Spec(r))
			require.EqualValues(l.t, len(history), r.Version, "no state is left out")
		}
		return history
	}
}

func TestBlankUUIDsGiveStableRecords(t *testing.T) {
	l := start(t)
	machines := slices.Concat(l.Boot(sim.Options{Count: 3, UUID: uuid.Nil.String()}), l.Boot(sim.Options{Count: 3, UUID: uuid.Max.String()}))
	installed := l.Boot(sim.Options{UUID: uuid.Max.String(), Hardware: sim.Hardware{Installed: true}})[0]
	l.AwaitMachines(ready, 7)
	require.Nil(t, l.record(uuid.Nil.String()))
	require.Nil(t, l.record(uuid.Max.String()))
	l.rebootAll(machines)

	before := l.record(installed.UUID())
	l.reboot(installed)
	require.Equal(t, before.UniqueToken, l.record(installed.UUID()).UniqueToken)
	require.Len(t, store.Machines.All(l.Store().Snapshot()), 7)
}

func TestAJoinTokenAloneDisplacesNobody(t *testing.T) {
	l := start(t)
	m := l.Boot(sim.Options{})[0]
	l.AwaitMachines(ready, 1)
	known := l.record(m.UUID())

	for key, code := range map[string]codes.Code{
		known.Peer.Boot: codes.PermissionDenied, "junk": codes.InvalidArgument, l.Hub.PublicKey().String(): codes.InvalidArgument,
	} {
		_, err := l.provision(known.ID, key, l.token(), "")
		require.Equal(t, code, status.Code(err))
	}
	_, err := l.provision(uuid.NewString(), newKey(), "", known.UniqueToken)
	require.Equal(t, codes.PermissionDenied, status.Code(err), "a cloned disk is not the machine")

	key := newKey()
	first, err := l.provision(known.ID, key, l.token(), "")
	require.NoError(t, err)
	require.NotEqual(t, known.Peer.Address.String()+"/64", first.NodeAddressPrefix)
	again, err := l.provision(known.ID, key, l.token(), "")
	require.NoError(t, err)
	require.Equal(t, first.NodeAddressPrefix, again.NodeAddressPrefix)

	t.Log("other hardware with the UUID of a machine that is switched off")
	m.PowerOff()
	other := l.Boot(sim.Options{UUID: known.ID})[0]
	l.Await("its own record", func() bool { r := l.record(other.UUID()); return r != nil && r.ID != known.ID && r.Proven })
	require.Same(t, known, l.record(known.ID))
}

func TestHardwareMatchesOnlyARecordThatIsOffline(t *testing.T) {
	l := start(t)
	m, bootTwin := l.bootTwins()
	known := l.record(m.UUID())
	bootTwin()
	require.Contains(t, l.awaitFailure("duplicate").Message, known.ID)
	require.Same(t, known, l.record(known.ID))

	m.PowerOff()
	l.awaitNewBoot(known)
	require.Len(t, store.Machines.All(l.Store().Snapshot()), 1)
	l.awaitNoFailure()
}

func TestAMembersConfigGoesToNobodyElse(t *testing.T) {
	l := start(t)
	m, bootTwin := l.bootTwins()
	l.claim(m.UUID(), "")
	l.awaitCluster()
	known := l.record(m.UUID())
	m.PowerOff()

	twin, namesake := bootTwin(), l.Boot(sim.Options{UUID: known.ID})[0]
	l.awaitFailure("member-held")
	l.AwaitMachines(ready+","+resource.LabelAvailable, 1)
	require.Equal(t, known.Peer, l.record(known.ID).Peer)

	m.PowerOn()
	l.awaitNewBoot(known)
	l.awaitCluster()
	require.Equal(t, known.UniqueToken, l.record(known.ID).UniqueToken)
	secret := store.Clusters.Get(l.Store().Snapshot(), "c").Secrets.MachineToken()
	require.Contains(t, string(m.State().ActiveConfig), secret)
	require.NotContains(t, string(twin.State().ActiveConfig)+string(namesake.State().ActiveConfig), secret)
}

func TestAMembersRecordNeedsAnAdministrator(t *testing.T) {
	l := start(t)
	m := l.Boot(sim.Options{})[0]
	l.AwaitMachines(ready, 1)
	l.claim(m.UUID(), "serial=none")
	claimed := l.AwaitMachines(resource.LabelCluster+"=c", 1)[0]
	require.True(t, claimed.Labels.Has(resource.LabelControlPlane) && !claimed.Labels.Has(resource.LabelAvailable))
	require.Equal(t, "c-control-planes", claimed.Labels[resource.LabelMachineSet])

	for range 2 { // the consent is good for one return
		before := l.record(m.UUID())
		m.Reboot()
		l.Await("the knock", func() bool { return l.record(before.ID).AwaitsReadmission })
		require.Equal(t, before.Peer, l.record(before.ID).Peer)
		require.Contains(t, l.awaitFailure("member-held").Message, "roost configure machine "+before.ID+" --reset-node-unique-token")
		require.NoError(t, l.Admin.Management().ResetNodeUniqueToken(t.Context(), before.ID))
		l.awaitNewBoot(before)
		l.awaitNoFailure()
	}
	require.Len(t, store.Machines.All(l.Store().Snapshot()), 1)
}

func TestAMemberThatKeptItsConfigAndLostItsTokenComesBack(t *testing.T) {
	l := start(t)
	m := l.Boot(sim.Options{})[0]
	l.AwaitMachines(ready, 1)
	l.claim(m.UUID(), "")
	l.awaitCluster()
	before, done := l.record(m.UUID()), m.State().Counts
	node, err := talos.Over(l.Hub.Dial)(t.Context(), before.Peer.Address, store.SecretsOf(l.Store().Snapshot(), before.ID))
	require.NoError(t, err)
	defer node.Close()
	_, err = machine.NewMachineServiceClient(node.Conn()).MetaDelete(t.Context(), &machine.MetaDeleteRequest{Key: resources.MetaUniqueToken})
	require.NoError(t, err)

	m.Reboot()
	l.Await("it to be placed", func() bool {
		return l.record(before.ID).AwaitsReadmission || len(store.Machines.All(l.Store().Snapshot())) > 1
	})
	require.Len(t, store.Machines.All(l.Store().Snapshot()), 1, "it is not taken for a stranger")
	require.Equal(t, before.Peer, l.record(before.ID).Peer)
	require.NoError(t, l.Admin.Management().ResetNodeUniqueToken(t.Context(), before.ID))
	l.awaitNewBoot(before)
	l.awaitCluster()
	require.Equal(t, before.Origin, l.record(before.ID).Origin)
	done.Boots++
	require.Equal(t, done, m.State().Counts, "nothing is done to it")
}

func TestAnApprovalGoesWithTheUniqueToken(t *testing.T) {
	for name, required := range map[string]bool{"required": true, "optional": false} {
		t.Run(name, func(t *testing.T) {
			l := start(t, func(c *server.Config) { c.RequireApproval = required })
			blank, installed := l.Boot(sim.Options{})[0], l.Boot(sim.Options{Hardware: sim.Hardware{Installed: true}})[0]
			l.Await("both machines", func() bool {
				a, b := l.record(blank.UUID()), l.record(installed.UUID())
				return a != nil && b != nil && a.Proven && b.Proven
			})
			expect := func(m *sim.Machine, approved bool) {
				t.Helper()
				require.Equal(t, approved, l.record(m.UUID()).Approved)
				require.Equal(t, required && !approved, l.record(m.UUID()).AwaitingApproval)
			}
			manage := l.Admin.Management()
			require.Equal(t, codes.NotFound, status.Code(manage.ApproveMachines(t.Context(), blank.UUID(), uuid.NewString())))
			expect(blank, false)
			require.NoError(t, manage.ApproveMachines(t.Context(), blank.UUID(), installed.UUID()))
			l.reboot(installed)
			expect(installed, true)

			require.NoError(t, manage.ResetNodeUniqueToken(t.Context(), blank.UUID()))
			l.reboot(blank)
			expect(blank, true)
			l.reboot(blank)
			expect(blank, false)
		})
	}
}

func TestAClusterWaitsForApproval(t *testing.T) {
	l := start(t, func(c *server.Config) { c.RequireApproval = true })
	m := l.Boot(sim.Options{})[0]
	l.AwaitMachines(resource.LabelAwaitingApproval+","+resource.LabelConnected, 1)
	l.claim(m.UUID(), "")
	l.Await("the wait for approval", func() bool {
		explained, err := l.Admin.Management().ExplainCluster(t.Context(), "c")
		return err == nil && slices.ContainsFunc(explained.Waits, func(w *client.Wait) bool { return w.Code == string(fleet.WaitApproval) })
	})
	require.Nil(t, store.Members.Get(l.Store().Snapshot(), m.UUID()))
	require.NoError(t, l.Admin.Management().ApproveMachines(t.Context(), m.UUID()))
	l.awaitCluster()
}
