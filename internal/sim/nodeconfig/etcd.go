package nodeconfig

// Etcd holds the fields of `cluster.etcd` that the simulator acts on.
type Etcd struct {
	CA KeyPair `yaml:"ca"`
}
