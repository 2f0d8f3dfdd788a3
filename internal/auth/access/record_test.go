package access_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestOnAFullDiskReadsGoOnAndChangesDoNot(t *testing.T) {
	var full atomic.Bool
	s, err := store.Open(t.Context(), &storetest.Memory{Intercept: func() (bool, error) {
		if full.Load() {
			return false, store.ErrRefused
		}
		return true, nil
	}}, store.NewMasterKey())
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		store.ServiceAccounts.Put(tx, "ci", &fleet.ServiceAccount{Name: "ci", Role: "Admin"})
		return nil
	}))
	var logged testtool.Transcript
	log, err := audit.Open(t.Context(), s, audit.Limits{}, slog.New(slog.NewTextHandler(&logged, nil)))
	require.NoError(t, err)
	handler, err := access.NewGuard(s, log, func() error { return nil }).Handler([]access.Route{{
		Pattern: "/export", Rule: access.Rule{Role: access.Admin, Audit: access.Always},
		Authenticate: func(*http.Request) (access.Credential, error) {
			return access.Credential{Owner: "ci", Limit: access.Admin}, nil
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }),
	}})
	require.NoError(t, err)

	full.Store(true)
	for method, want := range map[string]int{http.MethodGet: http.StatusNoContent, http.MethodPost: http.StatusServiceUnavailable} {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), method, "/export", nil))
		require.Equal(t, want, reply.Code, method)
	}
	log.Close()
	require.Contains(t, logged.String(), `\"action\":\"/export\",\"outcome\":\"ok\"`)
}
