package kubeproxy

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/auth/kubetoken"
)

func TestACallerSaysNothingAboutItself(t *testing.T) {
	header := http.Header{"Accept": {"application/json"}}
	for _, name := range []string{"authorization", "cookie", "impersonate-user", "IMPERSONATE-GROUP", "impersonate-uid", "impersonate-extra-scopes", "x-remote-user", "x-real-ip"} {
		header.Add(name, "mine")
	}
	impersonate(header, kubetoken.Identity{User: "ada@example.com", Groups: []string{"a", "b"}})
	require.Equal(t, http.Header{"Accept": {"application/json"}, "Impersonate-User": {"ada@example.com"}, "Impersonate-Group": {"a", "b"}}, header)
}
