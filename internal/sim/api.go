package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"path"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/encoding/gzip" // as in Talos, clients may compress
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/proto/cosi"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/storage"
	timeapi "github.com/roostmetal/roost/proto/talos/time"
)

const (
	maxMessage            = 32 << 20
	maxMaintenanceMessage = 4 << 20
)

// api is the gRPC server on port 50000. A boot has one for maintenance mode, then another.
type api struct {
	boot        *boot
	maintenance bool
	server      *grpc.Server
	listener    *listener
	// open ends before the connections do, and takes the streams with it.
	open       context.Context
	endStreams context.CancelFunc
	end        context.CancelFunc
}

// machineService implements MachineService, over the files api_*.go.
type machineService struct {
	pb.UnimplementedMachineServiceServer
	*boot
}

// serveMaintenance is locked.
func (b *boot) serveMaintenance() error {
	root, err := pki.NewAuthority("talos")
	if err != nil {
		return err
	}
	ca, err := pki.LoadAuthority(root.Cert, root.Key)
	if err != nil {
		return err
	}
	cert, err := ca.IssueTLS(pki.Subject{CommonName: "maintenance-service.talos.dev", Names: b.ownNames(), Usage: pki.Server})
	if err == nil {
		b.serve(true, &tls.Config{Certificates: []tls.Certificate{cert}})
	}
	return err
}

// serveConfigured is locked.
func (b *boot) serveConfigured() {
	b.serve(false, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		config := &tls.Config{
			Certificates: []tls.Certificate{*b.certificate}, MinVersion: tls.VersionTLS13,
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: b.authorities(),
		}
		if b.minor() >= 12 || b.active.Machine.Features.CheckKeyUsage {
			config.VerifyConnection = onlyClientAuth
		}
		return config, nil
	}})
}

func onlyClientAuth(state tls.ConnectionState) error {
	if !slices.Equal(state.PeerCertificates[0].ExtKeyUsage, pki.Client) {
		return errors.New("the certificate's extended key usage is not exactly clientAuth")
	}
	return nil
}

// serve is locked.
func (b *boot) serve(maintenance bool, config *tls.Config) {
	a := &api{boot: b, maintenance: maintenance}
	ctx, end := context.WithCancel(b.ctx)
	a.listener, a.end = newListener(ctx), end
	a.open, a.endStreams = context.WithCancel(ctx)
	limit := maxMessage
	if a.limited() {
		limit = maxMaintenanceMessage
	}
	config.SessionTicketsDisabled = true
	a.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.MaxRecvMsgSize(limit), grpc.ReadBufferSize(0),
		grpc.UnaryInterceptor(a.unary), grpc.StreamInterceptor(a.stream))
	pb.RegisterMachineServiceServer(a.server, machineService{boot: b})
	storage.RegisterStorageServiceServer(a.server, storageService{boot: b})
	timeapi.RegisterTimeServiceServer(a.server, timeService{boot: b})
	cosi.RegisterStateServer(a.server, stateService{boot: b})
	if b.minor() >= 13 {
		pb.RegisterLifecycleServiceServer(a.server, lifecycleService{boot: b})
		pb.RegisterImageServiceServer(a.server, imageService{boot: b})
	}
	b.api = a
	b.spawn(func() {
		_ = a.server.Serve(a.listener)
		<-ctx.Done()
		a.server.Stop()
	})
}

// limited reports whether this is the separate, small maintenance server of Talos up to 1.12.
func (a *api) limited() bool { return a.maintenance && a.boot.minor() < 13 }

// drain lets replies out, then closes every connection.
func (a *api) drain() {
	defer a.end()
	defer time.AfterFunc(flushTimeout, a.end).Stop()
	a.endStreams()
	a.server.GracefulStop()
}

func (a *api) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c, err := a.newCall(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	reply, err := c.unary(request, func() (proto.Message, error) {
		if err := a.authorize(c); err != nil {
			return nil, err
		}
		reply, err := handler(c.ctx, request)
		message, _ := reply.(proto.Message)
		return message, err
	})
	if from, ok := peer.FromContext(ctx); ok && err == nil && a.boot.takeLostReply(path.Base(c.method)) {
		if from, ok := from.Addr.(caller); ok {
			_ = from.conn.Close()
		}
		return nil, errHalted
	}
	return reply, err
}

func (a *api) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(a.open, cancel)()
	c, err := a.newCall(ctx, info.FullMethod)
	if err != nil {
		return err
	}
	err = c.stream(stream, info.IsClientStream, func(local grpc.ServerStream) error {
		if err := a.authorize(c); err != nil {
			return err
		}
		return handler(service, local)
	})
	if err != nil && a.open.Err() != nil {
		return errHalted
	}
	return err
}

// takeLostReply uses up the fault of LoseNextReply, if that is set for this method.
func (b *boot) takeLostReply(method string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := b.faults.loseReplyTo
	coveredByAny := wanted == AnyChange && !slices.Contains(readerMethods, method)
	if wanted != method && !coveredByAny {
		return false
	}
	b.faults.loseReplyTo = ""
	return true
}

// listener hands a server the connections that arrive over the link or the node network.
// All of them are closed when its context ends.
type listener struct {
	ctx   context.Context
	conns chan net.Conn
	// accepting ends with Close, which leaves accepted connections open.
	accepting context.Context
	stop      context.CancelFunc
}

func newListener(ctx context.Context) *listener {
	l := &listener{ctx: ctx, conns: make(chan net.Conn)}
	l.accepting, l.stop = context.WithCancel(ctx)
	return l
}

func (l *listener) deliver(conn net.Conn) {
	owned := &ownedConn{Conn: conn, release: context.AfterFunc(l.ctx, func() { _ = conn.Close() })}
	select {
	case l.conns <- owned:
	case <-l.accepting.Done():
		_ = owned.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.accepting.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.stop()
	return nil
}

func (*listener) Addr() net.Addr { return &net.TCPAddr{} }

type ownedConn struct {
	net.Conn
	release func() bool
}

func (c *ownedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// RemoteAddr lets a gRPC handler find its own connection.
func (c *ownedConn) RemoteAddr() net.Addr { return caller{c} }

type caller struct{ conn *ownedConn }

func (caller) Network() string { return "tcp" }

func (c caller) String() string {
	if addr := c.conn.Conn.RemoteAddr(); addr != nil {
		return addr.String()
	}
	return "closed"
}
