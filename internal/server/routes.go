package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/server/web"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/conns"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/siderolink"
)

const (
	localBufferBytes = 256 << 10
	// drainTime is how long the calls under way may hold up a stop.
	drainTime = 5 * time.Second
)

// Routes returns the HTTP route table.
func (s *Server) Routes() []access.Route { return s.routes }

// Guard returns what stands before every RPC and route.
func (s *Server) Guard() *access.Guard { return s.guard }

// open completes the route table and starts to answer, in process and on the port.
func (s *Server) open(ctx context.Context, listener net.Listener, settings *tls.Config, resources *view.View) error {
	pipe := bufconn.Listen(localBufferBytes)
	dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) })
	// local calls the API in process, as the caller that each call's context has.
	local, err := client.New("grpc://roost", client.WithDialOptions(append(s.guard.DialOptions(), dial)...))
	if err != nil {
		return err
	}
	s.onStop(func() { local.Close() })

	public := access.Rule{Unsigned: true}
	s.routes = append(s.routes,
		access.Route{Pattern: "GET /healthz", Rule: public, Handler: http.HandlerFunc(healthy)},
		access.Route{Pattern: "GET /readyz", Rule: public, Handler: http.HandlerFunc(s.ready)},
	)
	s.routes = append(s.routes, web.Routes(ctx, web.Config{API: local, View: resources, Login: s.pages, URL: s.URL})...)

	for i, route := range s.routes {
		s.routes[i].Handler = welcoming(route.Handler)
	}
	handler, err := s.guard.Handler(s.routes)
	if err != nil {
		return err
	}
	handler = frontdoor.LogPanics(handler)
	s.group.Go(func() error { _ = s.rpc.Serve(pipe); return nil }) // the front door stops it
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.group.Go(func() error { <-ctx.Done(); s.callers.Drain(drainTime); stop(); return nil })
	s.group.Go(func() error { return frontdoor.Serve(serving, listener, settings, s.strangers.Around(s.rpc), handler) })
	return nil
}

// welcoming keeps the connection of a caller whom the guard knows from being displaced in a flood.
func welcoming(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if access.CallerOf(r.Context()).Name != "" {
			conns.WelcomeRequest(r)
		}
		handler.ServeHTTP(w, r)
	})
}

// vouches runs in gRPC's transport, where no interceptor would catch its panic.
func (s *Server) vouches(ctx context.Context, method string) (known bool) {
	_ = tasks.Contain("the check of a caller", func() {
		if method == siderolink.WireGuardOverGRPCService_CreateStream_FullMethodName {
			known = s.Hub.ExpectsTunnel(ctx)
		} else {
			known = s.guard.Vouches(ctx, method)
		}
	})
	return known
}

func healthy(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

func (s *Server) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
	defer cancel()
	// An empty transaction writes nothing, and fails while the store cannot take a real one.
	if s.store.Update(ctx, func(*store.Tx) error { return nil }) != nil || s.database.Writable() != nil {
		http.Error(w, "the store cannot write", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
