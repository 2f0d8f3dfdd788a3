package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/proto/auth"
	"github.com/roostmetal/roost/proto/omni/management"
)

// personKeyLife leaves room for a clock that is ahead of the server's.
const personKeyLife = siderov1.MaxUserKeyLifetime - siderov1.MaxClockSkew

const loginHelp = "sign in again with `roost login`"

// Person is someone who signs calls with a key that they confirm in a browser.
type Person struct {
	// Email names the user.
	Email string
	// Key is the one from an earlier login, or nil.
	Key *siderov1.Key
	// Show is given the URL at which the person confirms a new key, and must not wait for that.
	// If it is nil, a call that needs a login fails as Unauthenticated.
	Show func(url string)
	// Save, if set, is given each key once it is confirmed.
	Save func(*siderov1.Key)
}

// WithPerson signs every call as a person. When their key is missing, expired or unknown to the
// server, the call waits for a login in the browser, and is then made once more.
func WithPerson(person Person) Option {
	return func(s *settings) error {
		if !strings.Contains(person.Email, "@") {
			return fmt.Errorf("the identity %q is not an e-mail address; set yours with `roost config identity EMAIL`", person.Email)
		}
		l := &personSigner{Person: person, turn: make(chan struct{}, 1)}
		l.key.Store(person.Key)
		s.person = true
		s.dial = append(s.dial, grpc.WithChainUnaryInterceptor(l.unary), grpc.WithChainStreamInterceptor(l.stream))
		return nil
	}
}

// RevokeKey ends one of the calling person's keys, by its fingerprint.
func (u Users) RevokeKey(ctx context.Context, fingerprint string) error {
	_, err := u.auth.RevokePublicKey(ctx, &auth.RevokePublicKeyRequest{PublicKeyId: fingerprint})
	return err
}

type personSigner struct {
	Person
	// proven is the key that the server last accepted.
	key, proven atomic.Pointer[siderov1.Key]
	// turn lets one call at a time log in.
	turn chan struct{}
}

func usable(key *siderov1.Key) bool {
	return key != nil && time.Until(key.Public().Expires()) > time.Minute
}

// keyRefused reports whether a call was turned away for its key, before anything was done. The bare
// text is the only sign of that on the wire. A wrong clock, which no login mends, has a longer one.
func keyRefused(err error) bool {
	return IsUnauthenticated(err) && status.Convert(err).Message() == "invalid signature"
}

func (p *personSigner) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) (err error) {
	if method == auth.AuthService_RegisterPublicKey_FullMethodName || method == auth.AuthService_AwaitPublicKeyConfirmation_FullMethodName {
		return invoke(ctx, method, request, reply, conn, opts...)
	}
	call := func(key *siderov1.Key) error {
		err := siderov1.Signer{Identity: p.Email, Key: key}.UnaryInterceptor()(ctx, method, request, reply, conn, invoke, opts...)
		if err == nil {
			p.proven.Store(key)
		}
		return err
	}
	key := p.key.Load()
	if usable(key) {
		// The server refuses a key before it does anything, so the call is safe to repeat.
		if err := call(key); !keyRefused(err) {
			return err
		}
	}
	if key, err = p.replace(ctx, conn, key); err != nil {
		return err
	}
	return call(key)
}

// stream tries the key on a plain call first, since a stream learns of a refusal too late to repeat.
func (p *personSigner) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if key := p.key.Load(); !usable(key) || key != p.proven.Load() {
		if _, err := management.NewManagementServiceClient(conn).Omniconfig(unrouted(ctx), &emptypb.Empty{}); err != nil {
			return nil, err
		}
	}
	stream, err := siderov1.Signer{Identity: p.Email, Key: p.key.Load()}.StreamInterceptor()(ctx, desc, conn, method, open, opts...)
	if err != nil {
		return nil, err
	}
	return explainedStream{stream, func(err error) error {
		if IsUnauthenticated(err) {
			p.proven.Store(nil)
		}
		return err
	}}, nil
}

// unrouted drops the headers that would send a call to a machine.
func unrouted(ctx context.Context) context.Context { return metadata.NewOutgoingContext(ctx, nil) }

// replace returns a key other than stale, after a login unless another call has just had one.
func (p *personSigner) replace(ctx context.Context, conn *grpc.ClientConn, stale *siderov1.Key) (*siderov1.Key, error) {
	if p.Show == nil {
		return nil, sentence(codes.Unauthenticated, "%s is not signed in; %s", p.Email, loginHelp)
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if key := p.key.Load(); key != stale {
		return key, nil
	}
	key, err := p.logIn(unrouted(ctx), auth.NewAuthServiceClient(conn))
	if err != nil {
		return nil, err
	}
	if p.key.Store(key); p.Save != nil {
		p.Save(key)
	}
	return key, nil
}

func (p *personSigner) logIn(ctx context.Context, service auth.AuthServiceClient) (*siderov1.Key, error) {
	key, err := siderov1.GenerateKey("roost", p.Email, personKeyLife)
	if err != nil {
		return nil, err
	}
	armored, err := key.ArmoredPublic()
	if err != nil {
		return nil, err
	}
	registered, err := service.RegisterPublicKey(ctx, &auth.RegisterPublicKeyRequest{
		PublicKey: &auth.PublicKey{PgpData: []byte(armored)}, Identity: &auth.Identity{Email: p.Email},
	})
	if err != nil {
		return nil, err
	}
	// It is handed to a browser, and through that to whatever handles its scheme.
	if !strings.HasPrefix(registered.LoginUrl, "https://") {
		return nil, errors.New("the server's login URL is not an https one; check the server's address")
	}
	p.Show(registered.LoginUrl)
	_, err = service.AwaitPublicKeyConfirmation(ctx, &auth.AwaitPublicKeyConfirmationRequest{PublicKeyId: key.Fingerprint()})
	return key, err
}
