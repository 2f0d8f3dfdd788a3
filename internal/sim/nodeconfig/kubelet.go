package nodeconfig

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// kubeletFlags are those that kubelet 1.34 lists in its help, and a few that earlier ones had.
var kubeletFlags = strings.Fields(`
	address allowed-unsafe-sysctls anonymous-auth application-metrics-count-limit authentication-token-webhook
	authentication-token-webhook-cache-ttl authorization-mode authorization-webhook-cache-authorized-ttl
	authorization-webhook-cache-unauthorized-ttl boot-id-file bootstrap-kubeconfig cert-dir cgroup-driver cgroup-root
	cgroups-per-qos client-ca-file cloud-config cloud-provider cluster-dns cluster-domain config config-dir container-hints
	container-log-max-files container-log-max-size container-runtime-endpoint containerd containerd-namespace
	contention-profiling cpu-cfs-quota cpu-cfs-quota-period cpu-manager-policy cpu-manager-policy-options
	cpu-manager-reconcile-period enable-controller-attach-detach enable-debugging-handlers enable-load-reader enable-server
	enforce-node-allocatable event-burst event-qps event-storage-age-limit event-storage-event-limit eviction-hard
	eviction-max-pod-grace-period eviction-minimum-reclaim eviction-pressure-transition-period eviction-soft
	eviction-soft-grace-period exit-on-lock-contention experimental-allocatable-ignore-eviction experimental-mounter-path
	fail-cgroupv1 fail-swap-on feature-gates file-check-frequency global-housekeeping-interval hairpin-mode
	healthz-bind-address healthz-port hostname-override housekeeping-interval http-check-frequency
	image-credential-provider-bin-dir image-credential-provider-config image-gc-high-threshold image-gc-low-threshold
	image-service-endpoint iptables-drop-bit iptables-masquerade-bit keep-terminated-pod-volumes kernel-memcg-notification
	kube-api-burst kube-api-content-type kube-api-qps kube-reserved kube-reserved-cgroup kubeconfig kubelet-cgroups
	local-storage-capacity-isolation lock-file log-cadvisor-usage log-flush-frequency log-json-info-buffer-size
	log-json-split-stream log-text-info-buffer-size log-text-split-stream logging-format machine-id-file
	make-iptables-util-chains manifest-url manifest-url-header max-open-files max-pods maximum-dead-containers
	maximum-dead-containers-per-container memory-manager-policy minimum-container-ttl-duration minimum-image-ttl-duration
	node-ip node-labels node-status-max-images node-status-update-frequency oom-score-adj pod-cidr pod-infra-container-image
	pod-manifest-path pod-max-pids pods-per-core port protect-kernel-defaults provider-id qos-reserved read-only-port
	register-node register-schedulable register-with-taints registry-burst registry-qps reserved-cpus reserved-memory
	resolv-conf root-dir rotate-certificates rotate-server-certificates runonce runtime-cgroups runtime-request-timeout
	seccomp-default serialize-image-pulls storage-driver-buffer-duration storage-driver-db storage-driver-host
	storage-driver-password storage-driver-secure storage-driver-table storage-driver-user streaming-connection-idle-timeout
	sync-frequency system-cgroups system-reserved system-reserved-cgroup tls-cert-file tls-cipher-suites tls-min-version
	tls-private-key-file topology-manager-policy topology-manager-policy-options topology-manager-scope v vmodule
	volume-plugin-dir volume-stats-agg-period`)

// UnknownKubeletFlag returns a flag that makes the kubelet exit at once, or "". Talos passes any flag on.
func (m *Machine) UnknownKubeletFlag() string {
	for _, flag := range slices.Sorted(maps.Keys(m.Kubelet.ExtraArgs)) {
		// The kubelet reads an underscore as a dash.
		if !slices.Contains(kubeletFlags, strings.ReplaceAll(flag, "_", "-")) {
			return flag
		}
	}
	return ""
}

// NodeIP picks the kubelet's address. It returns false if nodeIP.validSubnets leaves none.
// The entries count in order: a subnet adds the addresses in it, and one after a "!" takes them out.
func (m *Machine) NodeIP(addresses []netip.Addr) (netip.Addr, bool) {
	var chosen []netip.Addr
	if len(m.Kubelet.NodeIP.ValidSubnets) == 0 {
		chosen = addresses
	}
	for _, entry := range m.Kubelet.NodeIP.ValidSubnets {
		subnet, excluded := strings.CutPrefix(entry, "!")
		matches := func(address netip.Addr) bool { return inSubnet(subnet, address) || subnet == address.String() }
		if excluded {
			chosen = slices.DeleteFunc(chosen, matches)
			continue
		}
		for _, address := range addresses {
			if matches(address) {
				chosen = append(chosen, address)
			}
		}
	}
	if len(chosen) == 0 {
		return netip.Addr{}, false
	}
	return chosen[0], true
}
