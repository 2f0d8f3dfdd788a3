package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/internal/sim/wglink"
	"github.com/roostmetal/roost/proto/talos/common"
)

// call is one request and where its `node` or `nodes` metadata sends it.
type call struct {
	boot   *boot
	ctx    context.Context
	method string
	roles  []string
	// targets is empty if the dialled machine answers for itself.
	targets []string
	// fanOut labels each reply with its target, and reports failures inside an OK reply.
	fanOut   bool
	ownNames []string
}

func (a *api) newCall(ctx context.Context, method string) (*call, error) {
	c := &call{boot: a.boot, method: method, roles: a.rolesOf(ctx)}
	c.ctx = context.WithValue(ctx, rolesKey{}, c.roles)
	md, _ := metadata.FromIncomingContext(ctx)
	node, nodes := md["node"], md["nodes"]
	if a.maintenance || len(md["proxyfrom"]) > 0 || len(node)+len(nodes) == 0 {
		return c, nil
	}
	if c.targets, c.fanOut = node, len(nodes) > 0; c.fanOut {
		c.targets = nodes
	}
	var forwards bool
	a.boot.locked(func() { forwards, c.ownNames = a.boot.services.controlPlane, a.boot.ownNames() })
	answersDirectly := !forwards || !c.fanOut
	switch onlySelf := len(c.targets) == 1 && c.isSelf(c.targets[0]); {
	case len(node) > 1:
		return nil, status.Error(codes.InvalidArgument, "the node header can name only one machine")
	case onlySelf && answersDirectly:
		c.targets, c.fanOut = nil, false
	case c.fanOut && !strings.HasPrefix(method, "/machine.MachineService/") && !strings.HasPrefix(method, "/storage."):
		return nil, status.Error(codes.InvalidArgument, "only one machine at a time can be asked for "+method)
	case !forwards:
		return nil, status.Error(codes.PermissionDenied, "a worker forwards no calls")
	}
	return c, nil
}

func (c *call) isSelf(target string) bool {
	return slices.Contains(c.ownNames, target) || slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, target)
}

// messages returns an empty request and reply of the call's method.
func (c *call) messages() (request, reply proto.Message) {
	name := protoreflect.FullName(strings.ReplaceAll(c.method[1:], "/", "."))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name) // the method is served, so it is registered
	method := found.(protoreflect.MethodDescriptor)
	in, _ := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	out, _ := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	return in.New().Interface(), out.New().Interface()
}

// forward runs use on a connection to another machine of the cluster, with the caller's roles.
func (c *call) forward(target string, use func(context.Context, *grpc.ClientConn) error) error {
	b := c.boot
	b.mu.Lock()
	hosts, keys, roots := b.neighbours((*lan.Tx).Hosts), b.active.Machine.CA, b.authorities()
	b.mu.Unlock()
	i := slices.IndexFunc(hosts, func(h lan.Host) bool { return h.Hostname == target || h.Address.String() == target })
	if i < 0 {
		return status.Errorf(codes.Unavailable, "dial tcp %s: no route to host", target)
	}
	ca, err := pki.LoadAuthority(keys.Cert, keys.Key)
	if err != nil {
		return err
	}
	cert, err := ca.IssueTLS(pki.Subject{Organizations: []string{roleImpersonator}, Usage: pki.Client})
	if err != nil {
		return err
	}
	conn, err := wglink.NewClient(net.JoinHostPort(target, strconv.Itoa(apiPort)), &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}},
		func(ctx context.Context, _ string) (net.Conn, error) {
			return b.fleet.options.Network.Dial(ctx, hosts[i], apiPort)
		})
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(metadata.NewOutgoingContext(c.ctx, metadata.MD{"proxyfrom": {c.ownNames[0]}, "talos-role": c.roles}), conn)
}

func (c *call) unary(request any, local func() (proto.Message, error)) (proto.Message, error) {
	ask := func(target string) (proto.Message, error) {
		if c.isSelf(target) {
			return local()
		}
		_, reply := c.messages()
		return reply, c.forward(target, func(ctx context.Context, conn *grpc.ClientConn) error {
			return conn.Invoke(ctx, c.method, request, reply)
		})
	}
	switch {
	case len(c.targets) == 0:
		return local()
	case !c.fanOut:
		return ask(c.targets[0])
	}
	_, combined := c.messages()
	field := combined.ProtoReflect().Descriptor().Fields().ByName("messages")
	results := combined.ProtoReflect().Mutable(field).List()
	for _, target := range c.targets {
		result := results.NewElement()
		reply, err := ask(target)
		if err == nil {
			result = reply.ProtoReflect().Get(field).List().Get(0)
		}
		label(result.Message(), target, err)
		results.Append(result)
	}
	return combined, nil
}

func label(message protoreflect.Message, target string, failure error) {
	md := &common.Metadata{Hostname: target}
	if failure != nil {
		md.Error, md.Status = failure.Error(), status.Convert(failure).Proto()
	}
	message.Set(message.Descriptor().Fields().ByName("metadata"), protoreflect.ValueOfMessage(md.ProtoReflect()))
}

func (c *call) stream(stream grpc.ServerStream, clientStreams bool, local func(grpc.ServerStream) error) error {
	streamsToSelf := clientStreams && len(c.targets) == 1 && c.isSelf(c.targets[0])
	if len(c.targets) == 0 || streamsToSelf {
		return local(routedStream{stream, c.ctx, stream.RecvMsg, stream.SendMsg})
	}
	if clientStreams {
		return status.Error(codes.Unimplemented, "the simulator does not forward uploads")
	}
	request, _ := c.messages()
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	ask := func(target string, send func(any) error) error {
		if !c.isSelf(target) {
			return c.forward(target, func(ctx context.Context, conn *grpc.ClientConn) error { return c.copyStream(ctx, conn, request, send) })
		}
		return local(routedStream{stream, c.ctx, func(into any) error {
			proto.Merge(into.(proto.Message), request)
			return nil
		}, send})
	}
	if !c.fanOut {
		return ask(c.targets[0], stream.SendMsg)
	}
	var sending sync.Mutex
	var all sync.WaitGroup
	for _, target := range c.targets {
		send := func(reply proto.Message, failure error) error {
			label(reply.ProtoReflect(), target, failure)
			sending.Lock()
			defer sending.Unlock()
			return stream.SendMsg(reply)
		}
		all.Go(func() {
			if err := ask(target, func(reply any) error { return send(reply.(proto.Message), nil) }); err != nil {
				_, empty := c.messages()
				_ = send(empty, err)
			}
		})
	}
	all.Wait()
	return nil
}

func (c *call) copyStream(ctx context.Context, conn *grpc.ClientConn, request proto.Message, send func(any) error) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, c.method)
	if err == nil {
		err = stream.SendMsg(request)
	}
	for err == nil {
		_, reply := c.messages()
		if err = stream.RecvMsg(reply); err == nil {
			err = send(reply)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// routedStream is what a handler sees of a stream that routing has a hand in.
type routedStream struct {
	grpc.ServerStream
	ctx           context.Context
	receive, send func(any) error
}

func (s routedStream) Context() context.Context  { return s.ctx }
func (s routedStream) RecvMsg(message any) error { return s.receive(message) }
func (s routedStream) SendMsg(message any) error { return s.send(message) }
