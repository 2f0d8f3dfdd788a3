package fleet

import (
	"fmt"
	"strings"
)

// ObjectRef names a Kubernetes object.
type ObjectRef struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String is how people name the object: KIND/NAME, or KIND/NAMESPACE/NAME outside the default namespace.
func (r ObjectRef) String() string {
	if r.Namespace == "" {
		return r.Kind + "/" + r.Name
	}
	return r.Kind + "/" + r.Namespace + "/" + r.Name
}

// NameObjects lists objects in a line of bounded length.
func NameObjects(refs []ObjectRef) string {
	var names []string
	for _, ref := range refs[:min(len(refs), mostNamed)] {
		names = append(names, ref.String())
	}
	if more := len(refs) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

// mostNamed is how many objects a wait or an event names.
const mostNamed = 10

// ObjectSet is a set of Kubernetes objects.
type ObjectSet map[ObjectRef]bool

// NewObjectSet returns the set of these objects.
func NewObjectSet(refs []ObjectRef) ObjectSet {
	set := ObjectSet{}
	for _, ref := range refs {
		set[ref] = true
	}
	return set
}

// Has reports whether an object is in the set.
func (s ObjectSet) Has(ref ObjectRef) bool { return s[ref] }

// Object is a Kubernetes object that a manifest group declares.
type Object struct {
	ObjectRef
	// DeletesClaims marks a StatefulSet whose PersistentVolumeClaims go when it does.
	DeletesClaims bool `json:"deletesClaims,omitempty"`
}

// lostWith says, by API group and kind, what else is lost with an object.
var lostWith = map[[2]string]string{
	{"", "Namespace"}:                                    "everything in it",
	{"", "PersistentVolumeClaim"}:                        "the data on its volume",
	{"", "PersistentVolume"}:                             "its data",
	{"apiextensions.k8s.io", "CustomResourceDefinition"}: "every object of its kind",
	{"snapshot.storage.k8s.io", "VolumeSnapshot"}:        "its data",
	{"snapshot.storage.k8s.io", "VolumeSnapshotContent"}: "its data",
}

// Loses says what a deletion would lose that no manifest can bring back. Unless that is nothing,
// the deletion needs consent.
func (o Object) Loses() string {
	if o.DeletesClaims {
		return "the data on its pods' volumes"
	}
	return lostWith[[2]string{o.Group, o.Kind}]
}

// Deletion is an object that has left a manifest group, and is to be deleted.
type Deletion struct {
	Object
	// From is the name of that group.
	From      string `json:"from"`
	Consented bool   `json:"consented,omitempty"`
}

// Held reports whether the deletion waits for consent.
func (d Deletion) Held() bool { return d.Loses() != "" && !d.Consented }

// DeletionWait is the wait of a cluster for consent to these deletions.
func DeletionWait(cluster string, held []Deletion) Wait {
	var names, losses []string
	for _, deletion := range held[:min(len(held), mostNamed)] {
		names = append(names, deletion.String())
		losses = append(losses, fmt.Sprintf("%s with %s", deletion, deletion.Loses()))
	}
	decide := RemedyDecideDeletions.On(cluster)
	if more := len(held) - len(names); more > 0 {
		losses = append(losses, fmt.Sprintf("and %d more", more))
	} else if list := strings.Join(names, ","); strings.Trim(list, plainInShell) == "" {
		decide.Arguments = "--confirm " + list
	}
	wait := Wait{Code: WaitDeletion, Message: "no manifest has these any more, and they stay until their deletion is confirmed: " + strings.Join(losses, "; ")}
	wait.Offer(decide)
	return wait
}

// plainInShell has what the names of real objects are made of. A manifest may hold any other.
const plainInShell = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-./,"
