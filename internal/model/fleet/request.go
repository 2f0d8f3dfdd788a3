package fleet

import "time"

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
