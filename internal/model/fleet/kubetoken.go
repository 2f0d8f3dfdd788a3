package fleet

import "time"

// KubeToken lets automation into one cluster through the Kubernetes proxy.
type KubeToken struct {
	ID string `json:"id"`
	// Hash is the SHA-256 of the whole token, which is not kept.
	Hash    []byte `json:"hash"`
	Cluster string `json:"cluster"`
	// ClusterUUID tells the cluster from a later one of the same name.
	ClusterUUID string    `json:"clusterUUID"`
	User        string    `json:"user"`
	Groups      []string  `json:"groups,omitempty"`
	Maker       Maker     `json:"maker"`
	Created     time.Time `json:"created"`
	Expires     time.Time `json:"expires"`
}

// Maker is the user or service account that answers for a token.
type Maker struct {
	Name   string `json:"name"`
	Person bool   `json:"person,omitempty"`
	// ID tells it from a later one of the same name.
	ID string `json:"id"`
}
