package kube

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/version"
)

func TestRemovedAPIs(t *testing.T) {
	const metrics = `# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="flowcontrol.apiserver.k8s.io",removed_release="1.32",resource="flowschemas",subresource="",version="v1beta3"} 1
apiserver_requested_deprecated_apis{group="flowcontrol.apiserver.k8s.io",removed_release="1.32",resource="flowschemas",subresource="status",version="v1beta3"} 1
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_request_total{group="",removed_release="1.20"} 1
`
	require.Empty(t, removedAPIs(metrics, version.MustParse("1.31.9")))
	require.Equal(t, []string{"flowcontrol.apiserver.k8s.io/v1beta3 flowschemas"}, removedAPIs(metrics, version.MustParse("1.32.0")))
}
