package access_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/cosi"
)

func TestAStaleReplicaAnswersNothing(t *testing.T) {
	s := storetest.Open(t)
	log, err := audit.Open(t.Context(), s, audit.Limits{}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer log.Close()
	var stale atomic.Bool
	guard := access.NewGuard(s, log, func() error {
		if stale.Load() {
			return errors.New("the lease is over")
		}
		return nil
	})
	open := access.Rule{Unsigned: true, Audit: access.Quiet}
	handler, err := guard.Handler([]access.Route{{Pattern: "/", Rule: open, Handler: http.NotFoundHandler()}})
	require.NoError(t, err)

	server, pipe := grpc.NewServer(guard.ServerOptions(func(context.Context, string) (access.Rule, bool) { return open, true })...), bufconn.Listen(1<<10)
	cosi.RegisterStateServer(server, cosi.UnimplementedStateServer{})
	go func() { _ = server.Serve(pipe) }() // it ends with Stop
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///roost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }))
	require.NoError(t, err)
	defer conn.Close()

	expect := func(page int, call codes.Code) {
		t.Helper()
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		require.Equal(t, page, reply.Code)
		_, err := cosi.NewStateClient(conn).Get(t.Context(), &cosi.GetRequest{})
		require.Equal(t, call, status.Code(err))
	}
	expect(http.StatusNotFound, codes.Unimplemented) // the handlers' own answers
	stale.Store(true)
	expect(http.StatusServiceUnavailable, codes.Unavailable)
}
