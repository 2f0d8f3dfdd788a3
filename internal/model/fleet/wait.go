package fleet

import "time"

// WaitCode is the stable name of a reason to wait. docs/waits.md explains each.
type WaitCode string

// Waits for machines to come or to answer.
const (
	WaitNoControlPlane WaitCode = "no-control-plane"
	WaitNoMachines     WaitCode = "no-machines"
	WaitNoProvider     WaitCode = "no-provider"
	WaitNotJoined      WaitCode = "machine-not-joined"
	WaitUnavailable    WaitCode = "machine-unavailable"
	WaitOffline        WaitCode = "machine-offline"
	WaitSiteDark       WaitCode = "site-dark"
	WaitUnreachable    WaitCode = "machine-unreachable"
	WaitIdentity       WaitCode = "identity-lost"
	WaitBlank          WaitCode = "machine-blank"
	WaitApproval       WaitCode = "awaiting-approval"
	WaitQuarantined    WaitCode = "quarantined"
)

// The waits of hosts, and of their machines.
const (
	WaitHostHeld     WaitCode = "host-held"
	WaitHostStarting WaitCode = "host-starting"
	WaitHostParked   WaitCode = "host-parked"
	WaitHostIdentity WaitCode = "host-identity"
	WaitBMC          WaitCode = "bmc"
)

// Waits for an infrastructure provider.
const (
	WaitProvisioning   WaitCode = "provisioning"
	WaitProviderFailed WaitCode = "provider-failed"
)

// Waits for something that a change needs.
const (
	WaitQuiet        WaitCode = "settling"
	WaitDisk         WaitCode = "install-disk"
	WaitDiskInUse    WaitCode = "disk-in-use"
	WaitSnapshot     WaitCode = "snapshot"
	WaitFactory      WaitCode = "image-factory"
	WaitBadConfig    WaitCode = "config-invalid"
	WaitFirewall     WaitCode = "firewall"
	WaitVersion      WaitCode = "version-gap"
	WaitEtcdVersion  WaitCode = "etcd-version"
	WaitLocked       WaitCode = "locked"
	WaitRestored     WaitCode = "restored"
	WaitTurn         WaitCode = "waiting-turn"
	WaitCanary       WaitCode = "canary"
	WaitQuorum       WaitCode = "quorum"
	WaitGrowFirst    WaitCode = "grow-first"
	WaitDrain        WaitCode = "drain-blocked"
	WaitNoWayHome    WaitCode = "no-way-home"
	WaitHealthCheck  WaitCode = "health-check"
	WaitPrecheck     WaitCode = "kubernetes-precheck"
	WaitManifests    WaitCode = "manifests"
	WaitDeletion     WaitCode = "deletion-consent"
	WaitRolloutStops WaitCode = "rollout-stopped"
)

// Waits for a change under way.
const (
	WaitWorking    WaitCode = "in-progress"
	WaitSoak       WaitCode = "soaking"
	WaitCallFailed WaitCode = "call-failed"
	WaitBootstrap  WaitCode = "bootstrap"
	WaitRecovery   WaitCode = "recovery"
	WaitEtcd       WaitCode = "etcd"
	WaitKubernetes WaitCode = "kubernetes-api"
	WaitCNI        WaitCode = "no-cni"
	WaitNotReady   WaitCode = "not-ready"
)

// The waits of a cluster that is coming, going or changing a CA.
const (
	WaitImport   WaitCode = "importing"
	WaitEject    WaitCode = "ejecting"
	WaitRotation WaitCode = "rotating"
)

// Waits that follow a failure.
const (
	WaitInstallFailed WaitCode = "install-failed"
	WaitRefused       WaitCode = "config-refused"
	WaitReverted      WaitCode = "config-reverted"
	WaitUpgradeFailed WaitCode = "upgrade-failed"
)

// WaitFault is a cluster that a bug in Roost keeps from being planned.
const WaitFault WaitCode = "internal-error"

// Severity says what a wait asks of people.
type Severity string

// The severities, from the least to the most pressing.
const (
	// SeverityRoutine ends by itself.
	SeverityRoutine Severity = "routine"
	// SeverityHeld lasts for as long as someone wants it to, as a lock does.
	SeverityHeld Severity = "held"
	// SeverityBlocked needs a person.
	SeverityBlocked Severity = "blocked"
	// SeverityFailed follows a change that went wrong.
	SeverityFailed Severity = "failed"
)

// Wait says why something does not move, and what would move it.
type Wait struct {
	Code WaitCode
	// Machine or Set is what waits. Both are empty when the whole cluster does.
	Machine string
	Set     string
	Message string
	// Remedy is empty when the wait ends by itself.
	Remedy string
	Since  time.Time
}

// TwoControlPlanes is the warning for a cluster with exactly two.
const TwoControlPlanes = "two control planes are less available than one: etcd stops when either does, " +
	"so neither can be rebooted or upgraded; use one or three"
