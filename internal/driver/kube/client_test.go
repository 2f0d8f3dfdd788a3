package kube

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// clientOf returns a client of a control plane that the handler plays.
func clientOf(t *testing.T, handler http.HandlerFunc) Cluster {
	secrets, err := config.NewSecrets(time.Now())
	require.NoError(t, err)
	address := serveAsControlPlane(t, secrets, handler)
	cluster, err := Over(func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})(secrets, []netip.Addr{netip.MustParseAddr("fd00::1")})
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// recorded returns a client of an API that serves Namespaces and ConfigMaps, and what it was told to change.
func recorded(t *testing.T) (Cluster, *testtool.Transcript) {
	writes := new(testtool.Transcript)
	cluster := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			fmt.Fprintln(writes, r.Method, r.URL.Path)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"resources": [{"name": "namespaces", "kind": "Namespace"}, {"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}`)
	})
	return cluster, writes
}

func TestANodeNameIsNeverTakenForAPath(t *testing.T) {
	cluster, writes := recorded(t)
	for _, name := range []string{"", ".", "../namespaces/shop", "worker-1"} {
		require.NoError(t, cluster.Drain(t.Context(), name))
		require.NoError(t, cluster.DeleteNode(t.Context(), name))
	}
	require.Equal(t, "PATCH /api/v1/nodes/worker-1\nDELETE /api/v1/nodes/worker-1\n", writes.String())
}

func TestDeleteSparesWhatIsStillDeclared(t *testing.T) {
	cluster, writes := recorded(t)
	ref := func(kind, namespace, name string) fleet.ObjectRef {
		return fleet.ObjectRef{Kind: kind, Namespace: namespace, Name: name}
	}
	gone := []fleet.ObjectRef{ref("Namespace", "chart", "shop"), ref("Namespace", "", "old"), ref("ConfigMap", "a", "moved"), ref("ConfigMap", "a", "shared")}
	kept := []fleet.ObjectRef{ref("Namespace", "", "shop"), ref("ConfigMap", "b", "moved"), ref("ConfigMap", "a", "shared")}
	_, err := cluster.Delete(t.Context(), gone, fleet.NewObjectSet(kept))
	require.NoError(t, err)
	require.Equal(t, "DELETE /api/v1/namespaces/a/configmaps/moved\nDELETE /api/v1/namespaces/old\n", writes.String())
}

func TestAReplyIsBounded(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "too long") }))
	defer server.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	response, err := boundedReplies{server.Client().Transport, 3}.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	require.ErrorContains(t, err, "too large")
}
