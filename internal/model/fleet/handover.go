package fleet

import (
	"time"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/version"
)

// ImportedImage is what a machine ran when it was imported. It has no way home without a config.
type ImportedImage struct {
	Talos version.Version `json:"talos"`
	// Schematic is empty for an image that no factory made.
	Schematic string `json:"schematic,omitempty"`
	// Installer is the one that its config named.
	Installer string `json:"installer"`
}

// ExitStage is how far a cluster is on its way out.
type ExitStage string

// The stages. Only the first two can be called off.
const (
	ExitMoving  ExitStage = "moving"
	ExitMoved   ExitStage = "moved"
	ExitLeaving ExitStage = "leaving"
	// ExitDone is never stored: the cluster is forgotten in the same transaction.
	ExitDone ExitStage = "done"
)

// DiscoveryOff is the Exit.Discovery of a cluster that goes on without discovery.
const DiscoveryOff = "off"

// Exit is the decision to let a cluster go with its machines running.
type Exit struct {
	Stage ExitStage `json:"stage"`
	// Endpoint and Discovery replace the cluster's, unless they are empty.
	Endpoint  string `json:"endpoint,omitempty"`
	Discovery string `json:"discovery,omitempty"`
	// KeepIssuer pins the issuer of service account tokens to the old endpoint.
	KeepIssuer bool `json:"keepIssuer,omitempty"`
	// Abort undoes an import, so its machines may join again.
	Abort bool `json:"abort,omitempty"`
	// Force gives up on machines that are offline.
	Force bool `json:"force,omitempty"`
}

// Ejection is all that is kept of a machine that left with its cluster. It gets no link.
type Ejection struct {
	Cluster string    `json:"cluster"`
	At      time.Time `json:"at"`
}

// RotationStage is how far the replacement of a CA has come.
type RotationStage string

// The stages, in order.
const (
	// RotationAccept has the old CA issue, and the new one trusted.
	RotationAccept RotationStage = "accept"
	// RotationSwitch has the new CA issue, and the old one trusted.
	RotationSwitch RotationStage = "switch"
	// RotationRenew has workers trust the new CA alone, while control planes still admit the old.
	// Only that makes a kubelet ask for a new certificate. The Talos CA has no such stage.
	RotationRenew RotationStage = "renew"
	// RotationDrop has the new CA alone.
	RotationDrop RotationStage = "drop"
)

// Rotation is the replacement of one CA. The cluster's secrets always are those of its stage.
type Rotation struct {
	CA      config.CA     `json:"ca"`
	Stage   RotationStage `json:"stage"`
	Started time.Time     `json:"started"`
}

// Next returns the following stage with its secrets. After the last, the rotation is nil.
func (r Rotation) Next(secrets *config.Secrets) (*Rotation, *config.Secrets) {
	switch {
	case r.Stage == RotationAccept:
		r.Stage = RotationSwitch
		return &r, secrets.Switched(r.CA)
	case r.Stage == RotationSwitch && r.CA == config.CAKubernetes:
		r.Stage = RotationRenew
		return &r, secrets
	case r.Stage == RotationDrop:
		return nil, secrets
	default:
		r.Stage = RotationDrop
		return &r, secrets.WithoutStandby(r.CA)
	}
}

// Trial returns the secrets that must work on the members before the stage may end: a client of the
// new CA, and then also one that trusts no other. It returns nil for a stage that has no trial.
func (r Rotation) Trial(secrets *config.Secrets) *config.Secrets {
	switch r.Stage {
	case RotationAccept:
		return secrets.Switched(r.CA)
	case RotationSwitch:
		return secrets.WithoutStandby(r.CA)
	default:
		return nil
	}
}
