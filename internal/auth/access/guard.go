package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/store"
)

// Guard checks every RPC and HTTP request.
type Guard struct {
	store *store.Store
	log   *audit.Log
	// current fails while the store's copy in memory may be out of date.
	current func() error
	keys    *lru.Cache[string, *siderov1.PublicKey]
	guesses guesses
	// open has the *call of each RPC or request that may last, and is reviewed at every commit.
	open sync.Map
	// tickets has the *call behind each in-process RPC that is being started.
	tickets sync.Map
}

// NewGuard returns a guard for the users and accounts of a store. It lets nobody in while current
// fails, since a key may have been revoked, and any answer be stale.
func NewGuard(s *store.Store, log *audit.Log, current func() error) *Guard {
	keys, _ := lru.New[string, *siderov1.PublicKey](1024) // fails only for a size below 1
	g := &Guard{store: s, log: log, current: current, keys: keys}
	s.Subscribe(func(store.Commit) {
		for c := range g.open.Range {
			c.(*call).review()
		}
	})
	return g
}

// Log returns the audit log.
func (g *Guard) Log() *audit.Log { return g.log }

// Resolve returns the caller that a credential stands for, unless it has ended.
func (g *Guard) Resolve(credential Credential) (Caller, error) {
	caller, err := resolve(g.store, credential, nil)
	if err != nil {
		return Caller{}, err
	}
	return *caller, nil
}

// RuleFinder returns the rule of a method, or false if there is no such method.
type RuleFinder func(ctx context.Context, method string) (Rule, bool)

// ServerOptions returns the interceptors that apply rules.
func (g *Guard) ServerOptions(rules RuleFinder) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (response any, err error) {
			err = g.serve(ctx, rules, info.FullMethod, func(ctx context.Context, rule Rule) error {
				if err := admit(ctx, rule, request); err != nil {
					return err
				}
				response, err = next(ctx, request)
				return err
			})
			return response, err
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return g.serve(stream.Context(), rules, info.FullMethod, func(ctx context.Context, rule Rule) error {
				guarded := &guardedStream{ServerStream: stream}
				if !info.IsClientStream { // its handler runs only once the request has been read
					guarded.rule = &rule
				} else if err := admit(ctx, rule, nil); err != nil {
					return err
				}
				return callOf(ctx).whileAllowed(ctx, func(ctx context.Context) error {
					guarded.ctx = ctx
					return next(server, guarded)
				})
			})
		}),
	}
}

type guardedStream struct {
	grpc.ServerStream
	ctx context.Context
	// rule is set if the request is still to be checked.
	rule *Rule
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if s.rule != nil {
		return admit(s.ctx, *s.rule, message)
	}
	return s.stillAllowed()
}

// SendMsg also stops a handler that does not look at its context.
func (s *guardedStream) SendMsg(message any) error {
	if err := s.stillAllowed(); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}

func (s *guardedStream) stillAllowed() error {
	if cause := context.Cause(s.ctx); ended(cause) {
		return cause
	}
	return nil
}

func (g *Guard) serve(ctx context.Context, rules RuleFinder, method string, handle func(context.Context, Rule) error) error {
	rule, known := rules(ctx, method)
	if !known {
		return status.Errorf(codes.Unimplemented, "this Roost does not serve %s", method)
	}
	if err := g.current(); err != nil {
		return status.Errorf(codes.Unavailable, "%v; try again", err)
	}
	c := newCall(g)
	c.record.action = method
	if from, ok := peer.FromContext(ctx); ok {
		c.record.source = sourceOf(from.Addr.String())
	}
	if !rule.Unsigned {
		if err := g.authenticate(ctx, c, method); err != nil {
			// Only the causes that say nothing about which keys exist are passed on.
			c.conclude(codes.Unauthenticated.String(), true, err.Error())
			if errors.Is(err, siderov1.ErrUnsigned) || errors.Is(err, siderov1.ErrClockSkew) {
				return status.Error(codes.Unauthenticated, "invalid signature: "+err.Error())
			}
			return status.Error(codes.Unauthenticated, "invalid signature")
		}
	}
	err := rule.screen(c.caller.Load(), path.Base(method))
	if err == nil {
		err = handle(context.WithValue(ctx, callKey{}, c), rule)
	}
	outcome, code := audit.OK, status.Code(err)
	if err != nil {
		outcome = code.String()
	}
	c.conclude(outcome, code == codes.PermissionDenied || code == codes.Unauthenticated, status.Convert(err).Message())
	return err
}

// screen refuses a caller whom no request could get past the rule.
func (r Rule) screen(caller *Caller, what string) error {
	has := caller.Role
	if r.Scope != Fleet {
		has = caller.HighestRole()
	}
	switch {
	case r.Unsigned || slices.Contains(r.Only, caller.Role):
		return nil
	case r.Only == nil && has >= r.Role:
		return nil
	case r.Only != nil:
		what += " needs the role " + strings.ReplaceAll(strings.Trim(fmt.Sprint(r.Only), "[]"), " ", " or ")
	default:
		what += " needs the role " + r.Role.String()
	}
	return status.Errorf(codes.PermissionDenied, "%s, and %q has %s", what, caller.Name, has)
}

// admit checks the cluster that a request is for, and begins its audit entry.
func admit(ctx context.Context, rule Rule, request any) error {
	c := callOf(ctx)
	what := path.Base(c.record.action)
	cluster, machine := field(request, "cluster"), field(request, "machine_id")
	if rule.Scope == ClusterHeader {
		cluster = ClusterOfCall(ctx)
	}
	asked := askedBy(c.record.action, request)
	asked.Cluster = cmp.Or(cluster, asked.Cluster, place{machine: machine}.clusterIn(c.guard.store.Snapshot()))
	c.record.mu.Lock()
	c.record.asked = asked
	c.record.mu.Unlock()
	byMachine := rule.Scope == ClusterField && machine != ""
	if byMachine {
		if err := RequireOnMachine(ctx, rule.Role, machine, what); err != nil {
			return err
		}
	}
	onlyByMachine := byMachine && cluster == ""
	if rule.Scope.namesCluster() && !onlyByMachine {
		if err := RequireOn(ctx, rule.Role, cluster, what); err != nil {
			return err
		}
	}
	if rule.Audit == Quiet {
		return nil
	}
	return c.begin(ctx, rule.Audit == Always)
}

// field returns a string field of a request, or "" if it has none of that name.
func field(request any, name protoreflect.Name) string {
	message, ok := request.(proto.Message)
	if !ok {
		return ""
	}
	found := message.ProtoReflect().Descriptor().Fields().ByName(name)
	if found == nil || found.Kind() != protoreflect.StringKind || found.IsList() {
		return ""
	}
	return message.ProtoReflect().Get(found).String()
}

// ClusterOfCall returns the cluster that an RPC names in its metadata.
func ClusterOfCall(ctx context.Context) string {
	return cmp.Or(header(ctx, "cluster"), header(ctx, "context"))
}

func header(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (g *Guard) authenticate(ctx context.Context, c *call, method string) (err error) {
	var credential Credential
	if outer, local := g.tickets.LoadAndDelete(header(ctx, ticketHeader)); local {
		credential, c.record.source = outer.(*call).caller.Load().Credential, outer.(*call).record.source
	} else if credential, err = g.verify(ctx, method); err != nil {
		return err
	}
	return c.identify(credential)
}

func (c *call) identify(credential Credential) error {
	caller, err := resolve(c.guard.store, credential, nil)
	if err == nil {
		c.caller.Store(caller)
	}
	return err
}

func (g *Guard) verify(ctx context.Context, method string) (Credential, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	now := time.Now()
	signature, err := siderov1.ReadSignature(md, method, now)
	if err != nil {
		return Credential{}, err
	}
	credential, found := FindCredential(g.store.Snapshot(), KeyCredential, signature.Fingerprint)
	if !found {
		return Credential{}, errors.New("unknown key")
	}
	key, parsed := g.keys.Get(credential.armored)
	if !parsed {
		if key, err = siderov1.ParsePublicKey(credential.armored); err != nil {
			return Credential{}, err
		}
		g.keys.Add(credential.armored, key)
	}
	if err := key.Verify(signature, now); err != nil {
		return Credential{}, fmt.Errorf("a key of %s: %w", credential.Owner, err)
	}
	return credential, nil
}

// Vouches reports whether a call is validly signed, before its request has been read. It grants nothing.
func (g *Guard) Vouches(ctx context.Context, method string) bool {
	_, err := g.verify(ctx, method)
	return err == nil
}

// ticketHeader carries a random value that is good for one call, and never leaves the process.
const ticketHeader = "roost-ticket"

// DialOptions makes an in-process connection act for the caller that each call's context has.
func (g *Guard) DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			ctx, void := g.withTicket(ctx)
			defer void()
			return next(ctx, method, request, reply, conn, options...)
		}),
		grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			ctx, void := g.withTicket(ctx)
			return next(ctx, desc, conn, method, append(options, grpc.OnFinish(func(error) { void() }))...)
		}),
	}
}

func (g *Guard) withTicket(ctx context.Context) (_ context.Context, void func()) {
	ticket := rand.Text()
	g.tickets.Store(ticket, callOf(ctx))
	return metadata.AppendToOutgoingContext(ctx, ticketHeader, ticket), func() { g.tickets.Delete(ticket) }
}
