package fleet

import (
	"time"

	"github.com/roostmetal/roost/internal/model/version"
)

// Software is what an upgrade changes the version of.
type Software string

// The two kinds of upgrade.
const (
	SoftwareTalos      Software = "Talos"
	SoftwareKubernetes Software = "Kubernetes"
)

// Upgrade is a cluster's move to a version.
type Upgrade struct {
	Of Software
	To version.Version
}

func (u Upgrade) String() string { return string(u.Of) + " " + u.To.String() }

// UpgradeOf returns the move to the version that is declared.
func (i *Intent) UpgradeOf(software Software) Upgrade {
	if software == SoftwareTalos {
		return Upgrade{software, i.Talos}
	}
	return Upgrade{software, i.Kubernetes}
}

// Clearance says that an upgrade need not wait for a snapshot of etcd: it has one, none can be
// had, or someone consented to go without.
type Clearance struct {
	To version.Version `json:"to"`
	At time.Time       `json:"at"`
}

// Clearances holds the latest of each kind of upgrade.
type Clearances struct {
	Talos      Clearance `json:"talos,omitzero"`
	Kubernetes Clearance `json:"kubernetes,omitzero"`
}

// Of returns the place of one kind's clearance.
func (c *Clearances) Of(software Software) *Clearance {
	if software == SoftwareTalos {
		return &c.Talos
	}
	return &c.Kubernetes
}
