package nodeconfig

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDocumentsBesideTheMainOne(t *testing.T) {
	for _, tt := range []struct {
		version                 Version
		machine, document, want string
	}{
		{"v1.14.0", "features: {hostDNS: {enabled: true}}", "ResolverConfig\nnameservers: [{address: 10.0.0.1}]", ""},
		{"v1.14.0", "features: {hostDNS: {enabled: true}}", "ResolverConfig\nhostDNS: {enabled: false}", "has .machine.features.hostDNS too"},
		{"v1.14.0", "features: {}", "ResolverConfig\nhostDNS: {enabled: true}", ""},
		{"v1.14.0", "features: {}", "KubeCoreDNSConfig\nenabled: false", "only a control plane may have"},
		{"v1.14.0", "features: {}", "KubeAuthenticationConfig", "only a control plane may have"},
		{"v1.14.0", "kubelet: {}", "KubeletConfig\nimage: a:v1.35.0", "has .machine.kubelet too"},
		{"v1.14.0", "features: {}", "KubeletConfig\nimage: a:v1.35.0", ""},
		{"v1.12.6", "time: {servers: [a]}", "TimeSyncConfig", "has .machine.time.servers too"},
		{"v1.12.6", "time: {disabled: false, servers: []}", "TimeSyncConfig", ""},
		{"v1.12.8", "features: {}", "HostnameConfig\nauto: 'off'", "it has neither auto nor hostname"},
		{"v1.12.9", "features: {}", "HostnameConfig\nauto: 'off'", ""},
		{"v1.13.2", "features: {}", "HostnameConfig\nauto: 'off'", "it has neither auto nor hostname"},
		{"v1.14.0-rc.1", "features: {}", "HostnameConfig\nauto: 'off'", ""},
	} {
		err := check(append(workerWith(tt.machine), "---\napiVersion: v1alpha1\nkind: "+tt.document...), tt.version)
		if tt.want == "" {
			require.NoError(t, err, tt.document)
		} else {
			require.ErrorContains(t, err, tt.want, tt.document)
		}
	}
}

func TestAControlPlaneTakesAuthenticationBesideTheOlderAPIServer(t *testing.T) {
	config := strings.NewReplacer("worker", "controlplane", "crt: YQ==", "crt: YQ==, key: YQ==", "cluster: {", "cluster: {apiServer: {}, ").
		Replace(string(workerWith("features: {}"))) + "---\napiVersion: v1alpha1\nkind: "
	require.NoError(t, check([]byte(config+"KubeAuthenticationConfig"), "v1.14.0"))
	require.ErrorContains(t, check([]byte(config+"KubeAPIServerConfig"), "v1.14.0"), "has .cluster.apiServer too")
}
