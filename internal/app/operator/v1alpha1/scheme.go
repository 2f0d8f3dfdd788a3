package v1alpha1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API of these types.
var GroupVersion = schema.GroupVersion{Group: "omni.gitops.dev", Version: "v1alpha1"}

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) {
	scheme.AddKnownTypes(GroupVersion, &OmniCluster{}, &OmniClusterList{}, &Machine{}, &MachineList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
}

// OmniClusterList is a list of OmniClusters.
type OmniClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []OmniCluster `json:"items"`
}

// MachineList is a list of Machines.
type MachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Machine `json:"items"`
}

// DeepCopy returns a copy that shares nothing.
func (c *OmniCluster) DeepCopy() *OmniCluster { return clone(c) }

// DeepCopy returns a copy that shares nothing.
func (m *Machine) DeepCopy() *Machine { return clone(m) }

// DeepCopyObject implements runtime.Object.
func (c *OmniCluster) DeepCopyObject() runtime.Object { return clone(c) }

// DeepCopyObject implements runtime.Object.
func (m *Machine) DeepCopyObject() runtime.Object { return clone(m) }

// DeepCopyObject implements runtime.Object.
func (l *OmniClusterList) DeepCopyObject() runtime.Object { return clone(l) }

// DeepCopyObject implements runtime.Object.
func (l *MachineList) DeepCopyObject() runtime.Object { return clone(l) }

// clone copies through JSON, so that no generator is needed and no new field can be forgotten.
// The objects came from JSON, so it cannot fail.
func clone[T any](object *T) *T {
	copied := new(T)
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, copied)
	}
	if err != nil {
		panic(err)
	}
	return copied
}
