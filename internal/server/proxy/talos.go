package proxy

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/util/redact"
)

// Call is what a user asks of which machines.
type Call struct {
	// Method is the full gRPC method name.
	Method string
	// Cluster and Nodes are as the caller wrote them, unchecked. Either may be empty.
	Cluster string
	Nodes   []string
	Needs   Access
}

// Target is one machine to call.
type Target struct {
	// Name is the machine as the caller wrote it.
	Name string
	// Conn stays the Router's to close. On a configured machine it must have the role
	// os:impersonator, or Talos ignores the caller's role.
	Conn *grpc.ClientConn
	// Err, if set, says why this machine cannot be reached. The others are still called.
	Err error
	// Maintenance marks a machine that enforces no roles.
	Maintenance bool
	// ReadOnly marks a machine that the caller may only read, whatever they may do with others.
	ReadOnly bool
}

// Router resolves and authorizes calls.
type Router interface {
	// Route returns one target for each node in order, or just one if the call names none.
	// Its error goes to the caller as it is, and no machine is called.
	Route(ctx context.Context, call Call) ([]Target, error)
}

// Talos forwards Talos API calls to machines.
type Talos struct {
	// Caller returns the most access that the caller has anywhere. It must be set before the first
	// call; without it, every call is refused.
	Caller func(ctx context.Context) Access

	router Router
}

// NewTalos returns a proxy that calls the machines which the router picks.
func NewTalos(router Router) *Talos {
	return &Talos{router: router}
}

var localServices = []string{"/auth.", "/config.", "/management.", "/oidc.", "/omni.", "/roost.", "/sidero.link.", "/grpc."}

// IsTalosCall reports whether an incoming call is meant for a machine and not for Roost.
func IsTalosCall(ctx context.Context, fullMethod string) bool {
	return firstValue(ctx, "runtime") == "Talos" &&
		!slices.ContainsFunc(localServices, func(prefix string) bool { return strings.HasPrefix(fullMethod, prefix) })
}

// Handler returns the handler to give to grpc.UnknownServiceHandler.
func (t *Talos) Handler() grpc.StreamHandler {
	return func(_ any, stream grpc.ServerStream) error {
		fullMethod, _ := grpc.MethodFromServerStream(stream)
		if !IsTalosCall(stream.Context(), fullMethod) {
			return status.Errorf(codes.Unimplemented, "Roost has no method %s; a call for a machine needs the header `runtime: Talos`", fullMethod)
		}
		return t.serveStream(fullMethod, stream)
	}
}

// Divert returns a copy of a service that both Roost and machines offer, in which Talos calls
// go to the machine. The server's interceptors still run first; for a diverted unary call
// they see an opaque request.
func (t *Talos) Divert(desc *grpc.ServiceDesc) *grpc.ServiceDesc {
	diverted := *desc
	diverted.Methods, diverted.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, local := range desc.Methods {
		fullMethod := "/" + desc.ServiceName + "/" + local.MethodName
		diverted.Methods[i].Handler = t.divertUnary(fullMethod, local.Handler)
	}
	for i, local := range desc.Streams {
		fullMethod := "/" + desc.ServiceName + "/" + local.StreamName
		diverted.Streams[i].Handler = func(server any, stream grpc.ServerStream) error {
			if IsTalosCall(stream.Context(), fullMethod) {
				return t.serveStream(fullMethod, stream)
			}
			return local.Handler(server, stream)
		}
	}
	return &diverted
}

func (t *Talos) divertUnary(fullMethod string, local grpc.MethodHandler) grpc.MethodHandler {
	return func(server any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		if !IsTalosCall(ctx, fullMethod) {
			return local(server, ctx, decode, interceptor)
		}
		request := &emptypb.Empty{}
		if err := decode(request); err != nil {
			return nil, err
		}
		forward := func(ctx context.Context, _ any) (any, error) {
			var reply []byte
			err := t.serve(ctx, fullMethod,
				func() ([]byte, error) { return unwrap(request), nil },
				func(message []byte) error { reply = message; return nil })
			return wrap(reply), err
		}
		if interceptor == nil {
			return forward(ctx, request)
		}
		return interceptor(ctx, request, &grpc.UnaryServerInfo{Server: server, FullMethod: fullMethod}, forward)
	}
}

func (t *Talos) serveStream(fullMethod string, stream grpc.ServerStream) error {
	return t.serve(stream.Context(), fullMethod,
		func() ([]byte, error) { return receive(stream) },
		func(message []byte) error { return stream.SendMsg(wrap(message)) })
}

func (t *Talos) serve(ctx context.Context, fullMethod string, readRequest func() ([]byte, error), send func([]byte) error) error {
	access := NoAccess
	if t.Caller != nil {
		access = t.Caller(ctx)
	}
	policy, err := permit(fullMethod, access)
	if err != nil {
		return err
	}
	nodes, fanOut, err := nodesOf(ctx, policy.replies)
	if err != nil {
		return err
	}

	call := outgoingCall{fullMethod: fullMethod, replies: policy.replies, role: talosRole(policy, access), level: redactionFor(access)}
	if call.request, err = readRequest(); err != nil {
		return err
	}
	if policy.inspect != nil {
		if err := policy.inspect(call.request); err != nil {
			return err
		}
	}
	if call.resourceType, err = resourceTypeOf(fullMethod, call.request); err != nil {
		return err
	}

	cluster := cmp.Or(firstValue(ctx, "cluster"), firstValue(ctx, "context"))
	targets, err := t.router.Route(ctx, Call{Method: fullMethod, Cluster: cluster, Nodes: nodes, Needs: policy.needs})
	if slices.ContainsFunc(targets, func(target Target) bool { return target.ReadOnly }) {
		call.role = talosRole(policy, Read)
	}
	switch {
	case err != nil:
		return err
	case len(targets) == 0:
		return status.Error(codes.NotFound, "no machine matches the call")
	case !fanOut:
		return call.run(ctx, targets[0], send)
	case policy.replies == envelope:
		return call.gather(ctx, targets, send)
	default:
		return call.interleave(ctx, targets, send)
	}
}

func permit(fullMethod string, access Access) (method, error) {
	policy, known := methods[fullMethod]
	switch name := path.Base(fullMethod); {
	case !known:
		return policy, status.Errorf(codes.PermissionDenied, "Roost does not know %s, so it does not forward it", fullMethod)
	case policy.refusal != "":
		return policy, status.Errorf(codes.PermissionDenied, "Roost does not forward %s: %s", name, policy.refusal)
	case access < policy.needs:
		return policy, status.Errorf(codes.PermissionDenied, "%s needs the %s role, and yours is %s", name, policy.needs, access)
	}
	return policy, nil
}

func talosRole(policy method, access Access) string {
	switch {
	case policy.asAdmin:
		return "os:admin"
	case access >= Operate:
		return "os:operator"
	default:
		return "os:reader"
	}
}

func redactionFor(access Access) redact.Level {
	if access == Administer {
		return redact.UniqueTokens
	}
	return redact.Everything
}

// nodesOf returns the machines that a call names, and whether it expects named replies.
func nodesOf(ctx context.Context, replies replyShape) (nodes []string, fanOut bool, err error) {
	if node := splitValues(ctx, "node"); len(node) > 1 {
		return nil, false, status.Error(codes.InvalidArgument, "the `node` header takes one machine; use `nodes` for several")
	} else if len(node) == 1 {
		return node, false, nil
	}

	nodes = splitValues(ctx, "nodes")
	limit := maxStreamNodes
	switch replies {
	case bare:
		limit = 1
	case envelope:
		limit = maxUnaryNodes
	}
	if len(nodes) > limit {
		return nil, false, status.Errorf(codes.InvalidArgument, "the call names %d machines, and this method takes at most %d at a time", len(nodes), limit)
	}
	return nodes, len(nodes) > 0 && replies != bare, nil
}

func splitValues(ctx context.Context, key string) []string {
	var values []string
	for _, list := range metadata.ValueFromIncomingContext(ctx, key) {
		for value := range strings.SplitSeq(list, ",") {
			if value = strings.TrimSpace(value); value != "" {
				values = append(values, value)
			}
		}
	}
	return values
}

func firstValue(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}
