package fleet

import (
	"time"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/version"
)

// Cluster is what Roost has decided about a cluster. It is made with the Cluster resource and
// goes with it.
type Cluster struct {
	Name    string          `json:"name"`
	UUID    string          `json:"uuid"`
	Secrets *config.Secrets `json:"secrets"`
	// Generation counts edits of the cluster's intent. A plan made before one is not acted on.
	Generation uint64 `json:"generation"`
	// Port is the relay's. It is part of the service account issuer, so it never changes.
	Port uint16 `json:"port"`
	// Contract and Renderer are pinned, so that a newer Roost or Talos changes no config.
	Contract     int             `json:"contract"`
	Renderer     int             `json:"renderer"`
	InitialTalos version.Version `json:"initialTalos"`
	// UUIDKeys lets a machine with no better key protect STATE with its UUID. Only a cluster that
	// was stored in format 1 has it.
	UUIDKeys bool `json:"uuidKeys,omitempty"`
	// BootstrapNode is the only machine that may be told to start etcd.
	BootstrapNode string `json:"bootstrapNode,omitempty"`
	// BootstrapTried outlives a BootstrapNode that was removed.
	BootstrapTried bool `json:"bootstrapTried,omitempty"`
	// Bootstrapped means that etcd has been seen running.
	Bootstrapped bool `json:"bootstrapped,omitempty"`
	// Kubernetes is what configs ask for now. An upgrade moves one component at a time.
	Kubernetes Components `json:"kubernetes"`
	// SettledKubernetes is the last version that was fully rolled out, manifests included.
	SettledKubernetes version.Version `json:"settledKubernetes"`
	// Cleared has the upgrades that need not wait for a snapshot of etcd.
	Cleared Clearances `json:"cleared,omitzero"`
	// QuietUntil holds back new work while a client may still be writing related resources.
	QuietUntil time.Time `json:"quietUntil,omitzero"`
	// Restored holds every change, from a restore of Roost until the machines are seen to match.
	Restored bool `json:"restored,omitempty"`
	// PlannedRecovery lasts until a recovery is about to change its first machine, and Recovery from then on.
	PlannedRecovery *PlannedRecovery `json:"plannedRecovery,omitempty"`
	// Recovery is the snapshot that etcd is being rebuilt from, until it runs again.
	Recovery *SnapshotRef `json:"recovery,omitempty"`
	// Endpoint and TalosName are what an imported cluster has in its configs.
	Endpoint  string `json:"endpoint,omitempty"`
	TalosName string `json:"talosName,omitempty"`
	// Importing lasts until the cluster is first unlocked.
	Importing bool      `json:"importing,omitempty"`
	Exit      *Exit     `json:"exit,omitempty"`
	Rotation  *Rotation `json:"rotation,omitempty"`
	// Manifests are by group ID.
	Manifests map[string]AppliedManifest `json:"manifests,omitempty"`
	// Seeded are the objects that one-time groups have applied. They outlive their groups.
	Seeded []ObjectRef `json:"seeded,omitempty"`
	// Leaving are the objects that have left their groups, until they are deleted.
	Leaving       []Deletion     `json:"leaving,omitempty"`
	OrphanedNodes []OrphanedNode `json:"strays,omitempty"`
}

// OrphanedNode is a machine that left a cluster without a reset, and so can register its Node again.
type OrphanedNode struct {
	Machine string `json:"machine"`
	Node    string `json:"node"`
}

// Components holds the version of each part of Kubernetes.
type Components struct {
	APIServer         version.Version `json:"apiServer"`
	ControllerManager version.Version `json:"controllerManager"`
	Scheduler         version.Version `json:"scheduler"`
	Proxy             version.Version `json:"proxy"`
	Kubelet           version.Version `json:"kubelet"`
}

// AllComponents returns every component at one version.
func AllComponents(v version.Version) Components { return Components{v, v, v, v, v} }
