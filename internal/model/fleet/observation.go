package fleet

import (
	"time"

	"github.com/roostmetal/roost/internal/model/version"
)

// Stage is where Talos is in its life.
type Stage string

// The stages of Talos. The empty stage is unknown.
const (
	StageBooting      Stage = "booting"
	StageInstalling   Stage = "installing"
	StageMaintenance  Stage = "maintenance"
	StageRunning      Stage = "running"
	StageRebooting    Stage = "rebooting"
	StageShuttingDown Stage = "shutting-down"
	StageResetting    Stage = "resetting"
	StageUpgrading    Stage = "upgrading"
)

// Status is Talos's own verdict on a machine. Ready means something only while it is running.
type Status struct {
	Stage Stage
	Ready bool
	Unmet []Condition
}

// Condition is a reason why Talos does not call a machine ready.
type Condition struct {
	Name   string
	Reason string
}

// Observation is the latest that Roost has seen of one machine.
type Observation struct {
	// Connected means that the link is up. A machine that died looks connected for about a minute.
	Connected bool
	// Since is when Connected or Reachable last changed, or when Roost started.
	Since time.Time
	// Reachable means that the Talos API answered on this boot and has not failed since. Without
	// it, only Connected, Status and the fields below Failure can be relied on.
	Reachable bool
	// Boot is the boot that was read.
	Boot string
	// At is when the last complete reading began, so all of it is at least that new.
	At time.Time
	// Status also follows the machine's events, which arrive while its API is down.
	Status Status
	// Reading is what a cluster member runs.
	Reading
	// Failure is the last error that Talos reported in an event. It outlives the boot.
	Failure   string
	FailureAt time.Time
	// InstallFailedAt is when Talos last reported that a first install had failed.
	InstallFailedAt time.Time
	// Error says why the machine is not reachable.
	Error string
	// Foreign means that the machine runs a config that is not Roost's.
	Foreign bool
	// Hardware is the last known, and nil for a machine that was never read.
	Hardware *Hardware
}

// InMaintenance reports whether the machine is known to be waiting for a config.
func (o *Observation) InMaintenance() bool { return o.Reachable && o.Status.Stage == StageMaintenance }

// Reading is what a configured machine runs.
type Reading struct {
	// Config is the active config. It holds secrets.
	Config     []byte
	ConfigHash string
	// SavedHash is of the config that the next boot will use. It is empty on Talos 1.9.
	SavedHash string
	NodeName  string
	// Kubelet is the service as Talos runs it. Its Node stays Ready for most of a minute after it dies.
	Kubelet Service
	// Etcd is nil on a worker, and on a control plane that has not joined.
	Etcd *Etcd
	// Pods are the control plane's static pods, by component name.
	Pods map[string]StaticPod
}

// Service is the state of one of Talos's services.
type Service struct {
	// Healthy means that it runs, and that its latest check passed. One not checked yet is not healthy.
	Healthy bool
	// Changed is the machine's own time of its last change of state or health. It is only compared
	// with itself: two readings that agree on it had no restart between them.
	Changed time.Time
	// Message is the last thing that Talos said of it.
	Message string
}

// Etcd is a control plane's view of its etcd.
type Etcd struct {
	MemberID uint64
	// Minor is 6 for etcd 3.6, and zero if the member does not answer.
	Minor int
	// Healthy means that this member runs, votes, follows a leader and reports no errors.
	Healthy bool
	Leader  bool
	// Members is empty without a leader.
	Members []EtcdMember
}

// EtcdMember is one entry of etcd's member list.
type EtcdMember struct {
	ID       uint64
	Hostname string
	Learner  bool
}

// StaticPod is a Kubernetes component as it actually runs.
type StaticPod struct {
	Version version.Version
	Ready   bool
	// Settings counts the changes to the component's settings. Talos reports the count that the pod
	// should have, and Kubernetes the one that it has.
	Settings string
	// Keys does the same for its certificates.
	Keys string
}

// Kubernetes is the latest that Roost has seen of a cluster's API.
type Kubernetes struct {
	Ready bool
	Error string
	At    time.Time
	// Nodes are by name.
	Nodes map[string]Node
}

// Node is a Kubernetes Node.
type Node struct {
	Ready   bool
	Kubelet version.Version
	// Pods are a control plane's static pods, by component name.
	Pods map[string]StaticPod
}
