package fleet

import "time"

// Event is something that happened to a cluster. Its history, the server's log and the API show
// the same events. The text is for people, and programs go by the type.
type Event struct {
	Cluster  string `json:"cluster"`
	Sequence uint64 `json:"sequence"`
	// Type is empty for an event that was stored in format 1.
	Type EventType `json:"type,omitempty"`
	// Machine is empty for an event of the whole cluster.
	Machine string    `json:"machine,omitempty"`
	Text    string    `json:"text"`
	At      time.Time `json:"at"`
}

// EventType is the stable name of a kind of event: a noun, a dot and a verb.
type EventType string

// Milestone is a point that any operation may reach.
type Milestone string

// The milestones. An operation that is put off starts again later, and one that is cancelled does not.
const (
	Started   Milestone = "started"
	Finished  Milestone = "finished"
	Failed    Milestone = "failed"
	PutOff    Milestone = "deferred"
	CalledOff Milestone = "cancelled"
)

// Event returns the type of an operation's event, such as upgrade.failed.
func (a Action) Event(reached Milestone) EventType {
	return EventType(string(a) + "." + string(reached))
}

// The types of the events that are no milestone of an operation.
const (
	EventMachineReleased    EventType = "machine.released"
	EventMachineQuarantined EventType = "machine.quarantined"
	EventReinstallAccepted  EventType = "reinstall.accepted"
	EventRebootExpired      EventType = "reboot.expired"
	EventClusterResumed     EventType = "cluster.resumed"
	EventEtcdStarted        EventType = "etcd.started"
	EventEtcdReseeded       EventType = "etcd.reseeded"
	EventKubernetesAdvanced EventType = "kubernetes.advanced"
	EventKubernetesReverted EventType = "kubernetes.reverted"
	EventKubernetesSettled  EventType = "kubernetes.settled"
	EventRotationAdvanced   EventType = "rotation.advanced"
	EventRotationFinished   EventType = "rotation.finished"
	EventRecoveryStarted    EventType = "recovery.started"
	EventRecoveryAborted    EventType = "recovery.aborted"
	EventRecoveryFinished   EventType = "recovery.finished"
	EventSnapshotTaken      EventType = "snapshot.taken"
	EventSnapshotFailed     EventType = "snapshot.failed"
	EventSnapshotSkipped    EventType = "snapshot.skipped"
)
