package access

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/audit"
)

// Authenticator returns the credential that a request carries. Its error is shown and recorded.
type Authenticator func(*http.Request) (Credential, error)

// ErrNoCredential is an Authenticator's error for a request that carries none.
var ErrNoCredential = errors.New("the request carries no credential")

// Route is one row of the HTTP route table.
type Route struct {
	// Pattern is as for http.ServeMux. With Match it only names the route.
	Pattern string
	// Match, if set, takes requests before any pattern does.
	Match func(*http.Request) bool
	Rule  Rule
	// Authenticate may be nil on an Unsigned route, where its failure leaves the caller anonymous.
	Authenticate Authenticator
	// Cookies refuses a write that a browser makes for another origin.
	Cookies bool
	// Target, if set, says what a request is for. Its cluster defaults to the credential's.
	Target func(*http.Request) Target
	// Refuse, if set, answers a request that the guard does not let in.
	Refuse  func(w http.ResponseWriter, r *http.Request, status int, message string)
	Handler http.Handler
}

// Handler serves routes, each behind its rule. The context of a request ends with its caller's
// access, and a connection that was hijacked is then closed.
func (g *Guard) Handler(routes []Route) (http.Handler, error) {
	mux := http.NewServeMux()
	var matched []Route
	for _, route := range routes {
		switch {
		case route.Authenticate == nil && !route.Rule.Unsigned:
			return nil, fmt.Errorf("the route %s has no rule: it is not open to all, and has no way to tell who calls", route.Pattern)
		case route.Match != nil:
			matched = append(matched, route)
		default:
			mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) { g.serveRoute(route, w, r) })
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if at := slices.IndexFunc(matched, func(route Route) bool { return route.Match(r) }); at >= 0 {
			g.serveRoute(matched[at], w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	}), nil
}

var (
	sameOrigin    = http.NewCrossOriginProtection()
	refusalStatus = map[codes.Code]int{codes.Unauthenticated: http.StatusUnauthorized, codes.PermissionDenied: http.StatusForbidden}
)

func (g *Guard) serveRoute(route Route, w http.ResponseWriter, r *http.Request) {
	c := newCall(g)
	// The pattern is recorded and not the path, which may hold a secret.
	c.record.action, c.record.source = route.Pattern, sourceOf(r.RemoteAddr)
	r = r.WithContext(context.WithValue(r.Context(), callKey{}, c))
	reply := &reply{ResponseWriter: w}
	var served bool
	err := c.admitRequest(route, r)
	if err == nil {
		err = c.whileAllowed(r.Context(), func(ctx context.Context) error {
			served, reply.ctx = true, ctx
			// A bug ends the handler by a panic, and so does a reverse proxy that aborts.
			unanswered := http.StatusInternalServerError
			defer func() { c.concludeRequest(cmp.Or(reply.status, unanswered), "") }()
			route.Handler.ServeHTTP(reply, r.WithContext(ctx))
			unanswered = http.StatusOK
			return nil
		})
	}
	if served {
		return
	}
	code, message := cmp.Or(refusalStatus[status.Code(err)], http.StatusServiceUnavailable), status.Convert(err).Message()
	c.concludeRequest(code, message)
	if route.Refuse != nil {
		route.Refuse(w, r, code, message)
	} else {
		http.Error(w, message, code)
	}
}

func (c *call) concludeRequest(code int, reason string) {
	outcome := audit.OK
	if code >= http.StatusBadRequest {
		outcome = fmt.Sprint(code, " ", http.StatusText(code))
	}
	c.conclude(outcome, code == http.StatusUnauthorized || code == http.StatusForbidden, reason)
}

func (c *call) admitRequest(route Route, r *http.Request) error {
	if err := c.guard.current(); err != nil {
		return status.Errorf(codes.Unavailable, "%v; try again", err)
	}
	ctx, rule := r.Context(), route.Rule
	if route.Authenticate != nil {
		credential, err := route.Authenticate(r)
		if err == nil {
			err = c.identify(credential)
		}
		if err != nil && !rule.Unsigned {
			return status.Error(codes.Unauthenticated, err.Error())
		}
	}
	if route.Target != nil {
		c.record.asked = route.Target(r)
	}
	c.record.asked.Cluster = cmp.Or(c.record.asked.Cluster, CallerOf(ctx).Credential.Cluster)
	if route.Cookies {
		if err := sameOrigin.Check(r); err != nil {
			return status.Error(codes.PermissionDenied, err.Error())
		}
	}
	err := rule.screen(c.caller.Load(), "this request")
	if err == nil && rule.Scope.namesCluster() {
		err = RequireOn(ctx, rule.Role, c.record.asked.Cluster, "this request")
	}
	reads := slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, r.Method) && r.Header.Get("Upgrade") == ""
	unrecordedRead := reads && rule.Audit == Changes
	if err != nil || rule.Audit == Quiet || unrecordedRead {
		return err
	}
	return c.begin(ctx, reads)
}

// reply notes the status of a response.
type reply struct {
	http.ResponseWriter
	ctx    context.Context
	status int
}

func (r *reply) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *reply) Flush() { _ = http.NewResponseController(r.ResponseWriter).Flush() } // the next write fails too

func (r *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		context.AfterFunc(r.ctx, func() {
			if ended(context.Cause(r.ctx)) {
				conn.Close()
			}
		})
	}
	return conn, buffered, err
}
