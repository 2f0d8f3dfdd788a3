package fleet

import (
	"net/netip"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/model/config"
)

// Peer is one end of the link.
type Peer struct {
	Address netip.Addr `json:"address"`
	// Boot is the machine's WireGuard public key. Talos makes a new one on every boot, so it
	// also tells one boot from the next.
	Boot string `json:"boot"`
	// Endpoint is where UDP last came from, kept so that Roost can call back after a restart.
	Endpoint netip.AddrPort `json:"endpoint,omitzero"`
	// Tunnel is the peer's virtual address when WireGuard travels over gRPC.
	Tunnel netip.AddrPort `json:"tunnel,omitzero"`
}

// Arrival is a caller that showed a join token, or the home token, and is not yet known to be a new
// machine or one that lost its unique token. It gets a link and nothing else.
type Arrival struct {
	Peer      Peer   `json:"peer"`
	UUID      string `json:"uuid"`
	JoinToken string `json:"joinToken"`
	// Sealed means that the join token came out of a unique token, and is good only for this UUID.
	Sealed bool      `json:"sealed,omitempty"`
	Since  time.Time `json:"since"`
}

// Machine is the identity of one physical or virtual machine.
type Machine struct {
	// ID is the firmware's UUID, or one that Roost made when that was blank or taken.
	ID           string `json:"id"`
	FirmwareUUID string `json:"firmwareUUID"`
	Peer         Peer   `json:"peer"`
	JoinToken    string `json:"joinToken"`
	UniqueToken  string `json:"uniqueToken"`
	// Proven means that the machine has presented its unique token, so it holds it.
	Proven bool   `json:"proven,omitempty"`
	Redial Redial `json:"redial,omitzero"`
	// JoinTokenName outlives the token.
	JoinTokenName string `json:"joinTokenName,omitempty"`
	// ByExposedToken means that some cluster could read the join token when the machine used it.
	ByExposedToken bool `json:"byExposedToken,omitempty"`
	// AwaitingApproval keeps the machine out of every cluster until it is Approved.
	AwaitingApproval bool `json:"awaitingApproval,omitempty"`
	Approved         bool `json:"approved,omitempty"`
	// MayBeReadmitted lets a cluster member that lost its token be recognised by its hardware, once.
	MayBeReadmitted bool `json:"rematch,omitempty"`
	// TPM is what its kernel log last said.
	TPM TPM `json:"tpm,omitempty"`
	// AwaitsReadmission means that matching hardware without the token is waiting for that consent.
	AwaitsReadmission bool        `json:"knocking,omitempty"`
	Origin            Origin      `json:"origin"`
	Quarantine        *Quarantine `json:"quarantine,omitempty"`
	Since             time.Time   `json:"since"`
}

// Origin is what a machine first booted from. Every installer made for it starts from here, so
// that it keeps its drivers and its way home.
type Origin struct {
	// KernelArgs bring the machine home: the link's, the trust root, proxy and network settings.
	KernelArgs []string `json:"kernelArgs"`
	// HomeToken is the installation's. It replaces the join token in what is made from this origin.
	HomeToken string `json:"homeToken,omitempty"`
	// TrustRoot is the PEM that the machine must trust to reach Roost, if not a public CA.
	TrustRoot string `json:"trustRoot,omitempty"`
	// Documents are the config documents in its kernel arguments or image, other than the link's own.
	Documents string    `json:"documents,omitempty"`
	Schematic Schematic `json:"schematic,omitzero"`
	Talos     string    `json:"talos,omitempty"`
}

// Quarantine keeps a machine out of the pool after it left a cluster without being reset: its
// disk still holds that cluster's keys and data.
type Quarantine struct {
	Cluster string `json:"cluster"`
	// Secrets are the cluster's, kept so that the machine can still be reset from afar.
	Secrets *config.Secrets `json:"secrets"`
	Since   time.Time       `json:"since"`
	// Wipe is someone's consent to reset the machine, after which it returns to the pool.
	Wipe bool `json:"wipe,omitempty"`
}

// standInNamespace is in the META of machines, through the UUIDs made from it. It never changes.
var standInNamespace = uuid.MustParse("8f6b1c0e-52d7-4a39-9c14-7be03a5d26f8")

// StandInUUID returns the UUID that a machine is given, in META, if its ID is too uniform for a
// disk key that it needs. For any other ID it returns the ID. The machine keeps its ID in Roost.
//
// It is derived and not stored, so that a backup from before the install knows the machine too.
func StandInUUID(id string) string {
	for config.TooUniformForNodeID(id) {
		id = uuid.NewSHA1(standInNamespace, []byte(id)).String()
	}
	return id
}

// GoesBy reports whether the machine may state this UUID.
func (m *Machine) GoesBy(stated string) bool {
	return stated == m.ID || stated == m.FirmwareUUID || stated == StandInUUID(m.ID)
}

// MachineRequest is one machine that a set asks of an infrastructure provider. It lasts until the
// provider has destroyed that machine, which may be long after the cluster has gone.
type MachineRequest struct {
	ID          string `json:"id"`
	Provider    string `json:"provider"`
	Cluster     string `json:"cluster"`
	ClusterUUID string `json:"clusterUUID"`
	Set         string `json:"set"`
	// Spec is an encoded MachineRequestSpec, fixed when the request was made.
	Spec []byte `json:"spec"`
	// JoinToken is the request's own. It is how Roost knows the machine, whatever that says of itself.
	JoinToken string    `json:"joinToken"`
	Created   time.Time `json:"created"`

	// Taken means that the provider has been told of it, so a machine may exist.
	Taken bool `json:"taken,omitempty"`
	// Provisioned means that the provider says that the machine exists.
	Provisioned bool `json:"provisioned,omitempty"`
	// Machine is set when one is put into the set.
	Machine string `json:"machine,omitempty"`
	// Ending is the decision to have the machine destroyed. It is never taken back.
	Ending bool `json:"ending,omitempty"`
	// Error is why the provider's latest attempt failed.
	Error string `json:"error,omitempty"`
}

// Pending reports whether the request is still on its way to its set.
func (r *MachineRequest) Pending() bool { return r.Machine == "" && !r.Ending }
