package fleet

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/version"
)

// Member is a cluster's claim on a machine. It outlives the MachineSetNode that caused it, and
// ends only after a confirmed reset or a forced removal.
type Member struct {
	Machine      string    `json:"machine"`
	Cluster      string    `json:"cluster"`
	Set          string    `json:"set"`
	ControlPlane bool      `json:"controlPlane,omitempty"`
	Since        time.Time `json:"since"`
	// Touched means that a config may have reached the machine, so it needs a reset to leave.
	Touched bool `json:"touched,omitempty"`
	// Joined means that the machine has been seen installed and running the cluster's config.
	Joined bool `json:"joined,omitempty"`
	// Reinstall is someone's consent to install a member again that came back blank.
	Reinstall bool `json:"reinstall,omitempty"`
	// Disk is the install disk, pinned when the install starts.
	Disk DiskRef `json:"disk,omitzero"`
	// StateKey is pinned when the install starts. SealedFor is the registry whose installers the
	// TPM accepts, while it alone opens a system volume.
	StateKey  StateKey `json:"stateKey,omitempty"`
	SealedFor string   `json:"sealedFor,omitempty"`
	// Installer is the schematic that Roost last installed. It holds the way home. It is empty
	// while the disk is as the machine brought it.
	Installer string         `json:"installer,omitempty"`
	Imported  *ImportedImage `json:"imported,omitempty"`
	// HoldsJoinToken means that its config, and the image that Roost installed, have the join token
	// where newer ones have the home token. They stay so until it needs another image anyway.
	HoldsJoinToken bool `json:"holdsJoinToken,omitempty"`
	// StagedOn is the boot during which an upgrade may have written the disk. Until that boot
	// ends, the image that runs says nothing of the one that starts next.
	StagedOn string `json:"stagedOn,omitempty"`
	// ImageLacksArgs means that the image on its disk booted without a kernel argument that it needs
	// to come home, and is to be written again.
	ImageLacksArgs bool `json:"imageLacksArgs,omitempty"`
	// InstallFailedOn is the boot on which the machine reported that its first install had failed.
	// Its unique token, which was only in memory, ends with that boot.
	InstallFailedOn string `json:"installFailedOn,omitempty"`
	// UnprovenOn is the boot during which it saved a config that it has not dialled home with.
	UnprovenOn string `json:"unprovenOn,omitempty"`
	// RebootOwedOn is the boot during which it saved a change that takes effect only at the next.
	RebootOwedOn string `json:"rebootOwedOn,omitempty"`
	// OnTrial has the suspects that it has saved as a canary, until it is seen to work with them.
	OnTrial []PatchRef `json:"onTrial,omitempty"`
	// Unsettled means that a control plane has yet to be seen healthy with its last change in force.
	Unsettled bool `json:"unsettled,omitempty"`
	// TriedOn is the boot during which it was last sent a config in try mode.
	TriedOn string `json:"triedOn,omitempty"`
	// Detached means that it has been given the config that it leaves Roost with.
	Detached bool `json:"detached,omitempty"`
	// Patches are those of the last config that was seen to work.
	Patches []PatchRef `json:"patches,omitempty"`
	// Changed is when the last operation ended.
	Changed time.Time `json:"changed,omitzero"`
	// EtcdID and NodeName are remembered so that a dead machine can be cleaned up.
	EtcdID   uint64 `json:"etcdID,omitempty"`
	NodeName string `json:"nodeName,omitempty"`
	// EtcdMinor is the etcd that it was last seen to run, 6 for 3.6.
	EtcdMinor int `json:"etcdMinor,omitempty"`
	// OldEtcd is set by a recovery, and Wipe is how the machine is rid of it.
	OldEtcd OldEtcd  `json:"oldEtcd,omitempty"`
	Wipe    EtcdWipe `json:"wipe,omitempty"`
	// Reseed is set instead on the survivor that a recovery starts etcd on.
	Reseed Reseed `json:"reseed,omitempty"`
	// FormerNodes are the names that it had before, whose Nodes are yet to be deleted.
	FormerNodes []string `json:"formerNodes,omitempty"`
	// Cordoned means that Roost may have cordoned the Node, and owes it an uncordon.
	Cordoned  bool       `json:"cordoned,omitempty"`
	Operation *Operation `json:"operation,omitempty"`
	Failure   *Failure   `json:"setback,omitempty"`
	Reboot    Reboot     `json:"reboot,omitzero"`
}

// DiskRef identifies a disk by the most stable name that it has.
type DiskRef struct {
	Path   string `json:"path"`
	Serial string `json:"serial,omitempty"`
	WWID   string `json:"wwid,omitempty"`
}

// Action is a kind of change to one machine.
type Action string

// The actions. Each is one journalled Operation.
const (
	ActionInstall   Action = "install"
	ActionBootstrap Action = "bootstrap"
	ActionConfigure Action = "configure"
	ActionUpgrade   Action = "upgrade"
	ActionRemove    Action = "remove"
	// ActionPruneEtcd has a control plane remove an etcd member that belongs to no machine.
	ActionPruneEtcd Action = "prune-etcd"
)

// Call is one request to a machine or to its cluster, made for an Operation.
type Call string

// The calls.
const (
	CallInstall      Call = "install"
	CallBootstrap    Call = "bootstrap"
	CallApply        Call = "apply"
	CallApplyReboot  Call = "apply-and-reboot"
	CallTry          Call = "try"
	CallConfirm      Call = "confirm"
	CallUpgrade      Call = "upgrade"
	CallReboot       Call = "reboot"
	CallDrain        Call = "drain"
	CallUncordon     Call = "uncordon"
	CallForfeit      Call = "hand-over-leadership"
	CallLeaveEtcd    Call = "leave-etcd"
	CallRemoveMember Call = "remove-etcd-member"
	CallReset        Call = "reset"
	CallDeleteNode   Call = "delete-node"
	// CallStage saves a config for the next boot, and changes nothing until then.
	CallStage Call = "stage"
	// CallRestoreVariables takes back the proxy variables that a failed try has set.
	CallRestoreVariables Call = "restore-variables"
)

// Outcome is what is known of a call.
type Outcome string

// The outcomes. Only observation says whether an accepted call had its effect.
const (
	// OutcomeUnknown covers a call under way, a lost reply, and a crash.
	OutcomeUnknown  Outcome = ""
	OutcomeAccepted Outcome = "accepted"
	// OutcomeFailed had no effect, and may work another time.
	OutcomeFailed Outcome = "failed"
	// OutcomeRefused is a config that the machine will never take.
	OutcomeRefused Outcome = "refused"
	// OutcomeNeedsReboot refuses a config that cannot take effect on a running machine.
	OutcomeNeedsReboot Outcome = "needs-reboot"
)

// Health is how well a member works. More is better.
type Health int

// The levels of health.
const (
	HealthDown Health = iota
	// HealthUp lacks only a ready Node, as in a cluster with no CNI.
	HealthUp
	HealthReady
)

// Target is the state that an operation aims for.
type Target struct {
	Config    string          `json:"config,omitempty"`
	Talos     version.Version `json:"talos,omitzero"`
	Schematic string          `json:"schematic,omitempty"`
}

// Operation is a change under way. It is stored before each call, so that after a crash or a
// lost reply the next observation can settle it. While open it uses up the disruption budget.
type Operation struct {
	Action  Action    `json:"action"`
	Target  Target    `json:"target,omitzero"`
	Started time.Time `json:"started"`
	// Note says what it is for, as in the history.
	Note string `json:"note"`
	// Boot is the machine's boot when the latest call was made.
	Boot    string `json:"boot"`
	Reboots bool   `json:"reboots,omitempty"`
	// Risky means that the change could cut the link.
	Risky bool `json:"risky,omitempty"`
	// ProveAfterBoot means that some of what is risky is felt only at boot.
	ProveAfterBoot bool `json:"proveAfterBoot,omitempty"`
	// Suspects are the parts of the change that go to one machine first.
	Suspects []PatchRef `json:"suspects,omitempty"`
	// Proven are those of them that other machines had shown to be safe when it began.
	Proven []PatchRef `json:"proven,omitempty"`
	Soak   Soak       `json:"soak,omitzero"`
	// Image is the installer of an upgrade.
	Image string `json:"image,omitempty"`
	// Health is what the machine had before. The operation lasts until it has that again.
	Health  Health `json:"health,omitempty"`
	Drained bool   `json:"drained,omitempty"`
	// Committed means that a call may have had its effect, so the operation must run its course.
	Committed bool `json:"committed,omitempty"`
	// Landed is when the change itself was seen.
	Landed time.Time `json:"landed,omitzero"`
	// Forced means that the removal was forced before the reset was sent.
	Forced bool `json:"forced,omitempty"`
	// LeftEtcd is the boot on which the machine was taken out of etcd. After a reboot it rejoins.
	LeftEtcd string `json:"leftEtcd,omitempty"`
	// TriedAt is when a config was sent in try mode.
	TriedAt time.Time `json:"triedAt,omitzero"`
	Trial   Trial     `json:"trial,omitzero"`

	// The latest call. At is when it ended, or when it began if Roost never saw it end.
	Call     Call      `json:"call,omitempty"`
	Attempts int       `json:"attempts,omitempty"`
	Outcome  Outcome   `json:"outcome,omitempty"`
	Error    string    `json:"error,omitempty"`
	At       time.Time `json:"at,omitzero"`
	// Blocker is the kind of the error, if the call was a drain.
	Blocker Blocker `json:"blocker,omitempty"`
}

// OnTrial returns the suspects that this machine is the first to get.
func (op *Operation) OnTrial() []PatchRef {
	return slices.DeleteFunc(slices.Clone(op.Suspects), func(suspect PatchRef) bool { return slices.Contains(op.Proven, suspect) })
}

// Canary reports whether there are any.
func (op *Operation) Canary() bool { return len(op.Suspects) > len(op.Proven) }

// Failure is a change that failed on a machine. It stops the cluster's rollout for as long as
// the same target is wanted, or until someone asks for another try.
type Failure struct {
	Action  Action    `json:"action"`
	Target  Target    `json:"target"`
	Code    WaitCode  `json:"code"`
	Message string    `json:"message"`
	At      time.Time `json:"at"`
}
