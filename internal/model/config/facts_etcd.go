package config

import "strconv"

// NewEtcdFlag makes etcd drop its other members, each time that it starts.
const NewEtcdFlag = "force-new-cluster"

// newEtcdFlag returns where a control plane's config switches that flag on, or nil.
func newEtcdFlag(main *value) *origin {
	flag := main.at("cluster", "etcd", "extraArgs", NewEtcdFlag)
	on, err := strconv.ParseBool(flag.plain())
	if off := err == nil && !on; off || !flag.present() || !isControlPlane(main) {
		return nil
	}
	return &flag.origin
}

func (f *Facts) etcdFaults(m Machine) []Fault {
	if f.newEtcd == nil || m.StartsNewEtcd {
		return nil
	}
	return []Fault{f.newEtcd.fault(Cause{Rule: RuleNewEtcd},
		NewEtcdFlag+" makes etcd drop its other members each time that it starts, which splits the cluster",
		"remove it; `roost cluster recover` rebuilds an etcd that has lost its quorum")}
}
