package nodeconfig

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Etcd holds the fields of `cluster.etcd` that the simulator acts on.
type Etcd struct {
	CA    KeyPair `yaml:"ca"`
	Image string  `yaml:"image"`
	// ExtraArgs have a text or, from Talos 1.13, a list as their value.
	ExtraArgs         map[string]yaml.Node `yaml:"extraArgs"`
	AdvertisedSubnets []string             `yaml:"advertisedSubnets"`
	ListenSubnets     []string             `yaml:"listenSubnets"`
	// Subnet is the older spelling of one advertised subnet.
	Subnet string `yaml:"subnet"`
}

var etcdTagPattern = regexp.MustCompile(`^v?3\.(\d{1,2})\.\d+`)

// Minor returns 6 for etcd 3.6: that of the image, or else of the etcd that this Talos ships.
func (e Etcd) Minor(talos Version) int {
	if match := etcdTagPattern.FindStringSubmatch(ImageTag(e.Image)); match != nil {
		minor, _ := strconv.Atoi(match[1])
		return minor
	}
	switch {
	case talos.Minor() >= 14:
		return 7
	case talos.Minor() >= 11:
		return 6
	default:
		return 5
	}
}

// ForcesNewCluster reports whether etcd is told to drop every other member when it starts.
func (e Etcd) ForcesNewCluster() bool { return e.ExtraArgs["force-new-cluster"].Value == "true" }

// MayUse reports whether the subnets let etcd advertise an address and listen on it.
func (e Etcd) MayUse(address netip.Addr) bool {
	advertised := e.AdvertisedSubnets
	if len(advertised) == 0 && e.Subnet != "" {
		advertised = []string{e.Subnet}
	}
	return etcdSubnetsAdmit(advertised, address) && etcdSubnetsAdmit(e.ListenSubnets, address)
}

// etcdSubnetsAdmit reads a list in which "!" excludes, and which includes everything unless it says what.
func etcdSubnetsAdmit(subnets []string, address netip.Addr) bool {
	admitted := !slices.ContainsFunc(subnets, func(subnet string) bool { return !strings.HasPrefix(subnet, "!") })
	for _, subnet := range subnets {
		text, excludes := strings.CutPrefix(subnet, "!")
		prefix, _ := netip.ParsePrefix(text) // a lone address is compared as text
		if prefix.Contains(address) || text == address.String() {
			if excludes {
				return false
			}
			admitted = true
		}
	}
	return admitted
}

// The flags of the etcd binary, by the minors that have them.
var (
	// reservedEtcdFlags are set by Talos, and extraArgs may not repeat them.
	reservedEtcdFlags = strings.Fields(`name auto-tls peer-auto-tls data-dir listen-peer-urls listen-client-urls client-cert-auth
		cert-file key-file trusted-ca-file peer-client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file`)

	commonEtcdFlags = strings.Fields(`advertise-client-urls auth-token auth-token-ttl auto-compaction-mode auto-compaction-retention
		backend-batch-interval backend-batch-limit backend-bbolt-freelist-type bcrypt-cost cipher-suites client-cert-allowed-hostname
		client-cert-file client-crl-file client-key-file config-file cors discovery discovery-fallback discovery-proxy discovery-srv
		discovery-srv-name election-timeout enable-grpc-gateway enable-log-rotation enable-pprof force-new-cluster
		grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout heartbeat-interval host-whitelist
		initial-advertise-peer-urls initial-cluster initial-cluster-state initial-cluster-token initial-election-tick-advance
		listen-client-http-urls listen-metrics-urls log-level log-outputs log-rotation-config-json logger max-concurrent-streams
		max-request-bytes max-snapshots max-txn-ops max-wals metrics peer-cert-allowed-cn peer-cert-allowed-hostname
		peer-client-cert-file peer-client-key-file peer-crl-file pre-vote quota-backend-bytes raft-read-timeout raft-write-timeout
		self-signed-cert-validity snapshot-count socket-reuse-address socket-reuse-port strict-reconfig-check tls-max-version
		tls-min-version unsafe-no-fsync v2-deprecation wal-dir`)

	etcdFlagsUntil35 = strings.Fields(`enable-v2 experimental-enable-v2v3 proxy proxy-dial-timeout proxy-failure-wait
		proxy-read-timeout proxy-refresh-interval proxy-write-timeout`)

	// graduatedEtcdFlags begin with "experimental-" until 3.6, and are also known without it from 3.6.
	graduatedEtcdFlags = strings.Fields(`bootstrap-defrag-threshold-megabytes compact-hash-check-time compaction-batch-limit
		compaction-sleep-interval corrupt-check-time distributed-tracing-address distributed-tracing-instance-id
		distributed-tracing-sampling-rate distributed-tracing-service-name downgrade-check-time enable-distributed-tracing memory-mlock
		peer-skip-client-san-verification snapshot-catchup-entries warning-apply-duration warning-unary-request-duration
		watch-progress-notify-interval`)

	// gatedEtcdFlags begin with "experimental-" until 3.6, and are only feature gates after it.
	gatedEtcdFlags = strings.Fields(`compact-hash-check-enabled enable-lease-checkpoint enable-lease-checkpoint-persist
		initial-corrupt-check stop-grpc-service-on-defrag txn-mode-write-with-shared-buffer`)

	etcdFlagsFrom36 = strings.Fields(`discovery-cacert discovery-cert discovery-dial-timeout discovery-endpoints
		discovery-insecure-skip-tls-verify discovery-insecure-transport discovery-keepalive-time discovery-keepalive-timeout
		discovery-key discovery-password discovery-request-timeout discovery-token discovery-user feature-gates log-format max-learners`)
)

func etcdHasFlag(minor int, flag string) bool {
	name, experimental := strings.CutPrefix(flag, "experimental-")
	wasExperimental := slices.Contains(graduatedEtcdFlags, name) || slices.Contains(gatedEtcdFlags, name)
	if experimental && minor <= 6 && wasExperimental {
		return true
	}
	if minor <= 5 {
		return slices.Contains(commonEtcdFlags, flag) || slices.Contains(etcdFlagsUntil35, flag)
	}
	return slices.Contains(commonEtcdFlags, flag) || slices.Contains(graduatedEtcdFlags, flag) || slices.Contains(etcdFlagsFrom36, flag)
}

// CheckFlags says why etcd does not start with Talos's own flags and the extra ones, or returns nil.
func (e Etcd) CheckFlags(talos Version) error {
	own := []string{"experimental-initial-corrupt-check", "experimental-watch-progress-notify-interval", "experimental-compact-hash-check-enabled"}
	if talos.Minor() >= 14 {
		own = []string{"feature-gates", "watch-progress-notify-interval"}
	}
	extra := slices.Sorted(maps.Keys(e.ExtraArgs))
	for _, flag := range extra {
		if slices.Contains(reservedEtcdFlags, flag) || slices.Contains(own, flag) {
			return fmt.Errorf("the extra argument %q is Talos's own to set", flag)
		}
	}
	for _, flag := range slices.Concat(own, extra) {
		if !etcdHasFlag(e.Minor(talos), flag) {
			return fmt.Errorf("flag provided but not defined: -%s", flag)
		}
	}
	return nil
}
