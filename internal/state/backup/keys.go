package backup

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"net/netip"
	"sync"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// keySum stands for all the keys in a store. It is the XOR of one hash for each row that holds
// some, so a commit costs only its own rows.
type keySum [sha256.Size]byte

// keyWatch follows a store's keySum.
type keyWatch struct {
	mu  sync.Mutex
	sum keySum
}

// watchKeys calls changed after each commit that makes, changes or revokes a key.
func watchKeys(s *store.Store, changed func()) *keyWatch {
	w := &keyWatch{sum: sha256.Sum256([]byte(s.Keys()[0].ID()))}
	s.Subscribe(func(commit store.Commit) {
		difference := keyChanges(commit)
		if difference == (keySum{}) {
			return
		}
		w.mu.Lock()
		w.sum.toggle(difference)
		w.mu.Unlock()
		changed()
	})
	return w
}

func (w *keyWatch) current() keySum {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sum
}

func (s *keySum) toggle(other keySum) { subtle.XORBytes(s[:], s[:], other[:]) }

// keyChanges is the one list of what counts as a key: whatever a machine, a cluster or a person
// could not get in without, and that no template brings back.
func keyChanges(commit store.Commit) (sum keySum) {
	for _, part := range []keySum{
		changesIn(commit, "installation", store.Installations, wholeRow),
		changesIn(commit, "cluster", store.Clusters, clusterKeysOf),
		changesIn(commit, "machine", store.Machines, machineKeysOf),
		changesIn(commit, "request", store.MachineRequests, func(r *fleet.MachineRequest) string { return r.JoinToken }),
		changesIn(commit, "secret", store.SecretValues, wholeRow),
		changesIn(commit, "BMC password", store.HostPasswords, wholeRow),
		changesIn(commit, "service account", store.ServiceAccounts, wholeRow),
		changesIn(commit, "kubeconfig token", store.KubeTokens, wholeRow),
		changesIn(commit, "user", store.Users, userKeysOf),
		changesIn(commit, "join token", store.Resources(resource.JoinTokens.Type), versionOf),
		changesIn(commit, "bucket", store.Resources(resource.EtcdBackupS3Configs.Type), versionOf),
	} {
		sum.toggle(part)
	}
	return sum
}

// changesIn sums up a commit's writes to one table. Those that leave a row's keys alone cancel out.
func changesIn[Row, Keys any](commit store.Commit, label string, table store.Table[Row], keysOf func(*Row) Keys) (sum keySum) {
	for change := range table.Changes(commit) {
		for _, row := range []*Row{change.Before, change.After} {
			if row != nil {
				keys, _ := json.Marshal(keysOf(row)) // the store has just encoded the same values
				sum.toggle(sha256.Sum256(append([]byte(label+"\x00"+change.ID+"\x00"), keys...)))
			}
		}
	}
	return sum
}

func wholeRow[Row any](row *Row) *Row { return row }

func versionOf(r *resource.Resource) uint64 { return r.Version }

// clusterKeys has the rotation, since its stage says which CAs the machines trust.
type clusterKeys struct {
	Secrets  *config.Secrets
	Rotation *fleet.Rotation
}

func clusterKeysOf(c *fleet.Cluster) clusterKeys { return clusterKeys{c.Secrets, c.Rotation} }

// machineKeys lacks the link's key, which is new at each boot.
type machineKeys struct {
	Address                netip.Addr
	JoinToken, UniqueToken string
}

func machineKeysOf(m *fleet.Machine) machineKeys {
	return machineKeys{m.Peer.Address, m.JoinToken, m.UniqueToken}
}

// userKeys lacks sessions and signing keys, which any login makes anew.
type userKeys struct{ ID, PasswordHash, TOTPSecret string }

func userKeysOf(u *fleet.User) userKeys { return userKeys{u.ID, u.PasswordHash, u.TOTPSecret} }
