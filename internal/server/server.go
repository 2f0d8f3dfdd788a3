// Package server reads the settings and wires Roost together. It is the only package that knows
// all the others.
//
// One process holds a data directory at a time. Start returns when the server is ready, or with
// an error that names the cause and the fix; a refusal changes no stored data.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/auth/kubetoken"
	"github.com/roostmetal/roost/internal/auth/limit"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/api"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/server/metrics"
	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/util/conns"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/siderolink"
)

// Server is a running Roost. Start makes its parts in order. Their loops run in group, so the
// failure of one ends them all, and Wait then calls stops in reverse.
type Server struct {
	// URL is the advertised one.
	URL string
	// Hub is the server's end of the link.
	Hub *link.Hub
	// Admin is what admin.env held at the start.
	Admin client.Environment
	// People are the users. SetupLink creates an Admin, and is "" if none was wanted at the start.
	People    *people.Directory
	SetupLink string

	config        Config
	group         *errgroup.Group
	stops         []func()
	database      *etcd.Backend
	store         *store.Store
	shelf         shelf.Shelf
	snapshotShelf shelf.Shelf
	factory       *factory.Factory
	editor        *intent.Editor
	acme          frontdoor.ACME
	kubeTokens    *kubetoken.Issuer
	joins         *join.Service
	inventory     *inventory.Inventory
	engine        *execute.Engine
	rpc           *grpc.Server
	metrics       *metrics.Metrics
	callers       *limit.Callers
	strangers     *limit.Strangers
	guard         *access.Guard
	routes        []access.Route
	pages         *login.Pages
	// authority is Roost's own CA. It is nil if the certificate comes from files or by ACME.
	authority *frontdoor.Authority
}

// Start starts a server that runs until ctx ends. Call Wait afterwards. A replica stands by here
// until it is the active one.
func Start(ctx context.Context, config Config) (*Server, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &Server{config: config}
	s.group, ctx = errgroup.WithContext(ctx)
	s.onStop(cancel)
	if err := s.start(ctx); err != nil {
		cancel()
		if stopped := s.Wait(); errors.Is(stopped, etcd.ErrLeaseLost) {
			err = stopped
		}
		return nil, err
	}
	return s, nil
}

// Wait returns when the server has stopped, with the error that stopped it, if any.
func (s *Server) Wait() error {
	err := s.group.Wait()
	if s.database != nil && errors.Is(context.Cause(s.database.Life()), etcd.ErrLeaseLost) {
		err = context.Cause(s.database.Life()) // whatever failed first, this is why
	}
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
	s.stops = nil
	return err
}

// Store returns the server's store.
func (s *Server) Store() *store.Store { return s.store }

// Methods returns the full name of every gRPC method that the server answers itself.
func (s *Server) Methods() []string {
	var methods []string
	for service, info := range s.rpc.GetServiceInfo() {
		for _, method := range info.Methods {
			methods = append(methods, "/"+service+"/"+method.Name)
		}
	}
	return methods
}

func (s *Server) onStop(stop func()) { s.stops = append(s.stops, stop) }

// keep runs one of the server's loops until it returns, and through any panic.
func (s *Server) keep(ctx context.Context, subject string, loop func()) {
	s.group.Go(func() error { tasks.Persist(ctx, subject, loop); return nil })
}

func (s *Server) start(ctx context.Context) error {
	if err := s.readInputs(); err != nil {
		return err
	}
	lock, err := lockDataDir(s.config.DataDir)
	if err != nil {
		return err
	}
	s.onStop(func() { lock.Close() })
	if err := s.startMonitoring(ctx); err != nil {
		return err
	}
	if err := s.openStore(ctx); err != nil {
		return err
	}
	listener, err := s.listen()
	if err != nil {
		return err
	}
	s.onStop(func() { listener.Close() })
	bound := listener.Addr().(*net.TCPAddr).AddrPort()
	s.acme.Bound = bound
	var guessed bool
	if s.URL, guessed = s.config.advertisedURL(bound); guessed {
		s.config.Logger.Warn("guessed this host's address; machines keep it for life, so set --advertise before any joins", "url", s.URL)
	}
	installed, err := s.installation(ctx)
	if err != nil {
		return err
	}
	if err := s.config.markReplica(); err != nil {
		return err
	}
	settings, trustRoot, err := s.certificate(ctx, installed)
	if err != nil {
		return err
	}
	home := joinargs.Home{URL: s.URL, TrustRoot: trustRoot, Tunnel: s.config.ForceTunnel}
	if err := s.checkHome(ctx, settings, home); err != nil {
		return err
	}
	if err := s.startCore(ctx, installed.WireGuardKey, home); err != nil {
		return err
	}
	if s.Admin, err = s.writeClientFiles(ctx, trustRoot); err != nil {
		return err
	}
	s.keep(ctx, "the admin key", func() { s.renewAdminKey(ctx, trustRoot) })
	return s.serve(ctx, listener, settings, home)
}

func (s *Server) listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", s.config.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return conns.Accepted.Bound(listener), nil
}

// readInputs checks the settings that need no data directory, before one is made.
func (s *Server) readInputs() (err error) {
	if err := errors.Join(s.readLogin(), s.readACME()); err != nil {
		return err
	}
	if s.shelf, err = s.config.Backups.open(); err != nil {
		return err
	}
	if s.snapshotShelf, err = s.config.snapshotShelf(); err != nil {
		return err
	}
	if s.factory, err = factory.New(s.config.ImageFactory); err != nil {
		return fmt.Errorf("--image-factory: %w", err)
	}
	if err := factory.WithRegistry(s.config.ImageFactoryRegistry)(s.factory); err != nil {
		return fmt.Errorf("--image-factory-registry: %w", err)
	}
	if err := factory.WithPXEURL(s.config.ImageFactoryPXE)(s.factory); err != nil {
		return fmt.Errorf("--image-factory-pxe: %w", err)
	}
	s.editor = &intent.Editor{Configs: render.NewCache(), QuietTime: s.config.QuietTime}
	if path := s.config.ZstdDictionary; path != "" {
		data, err := readFlagFile("omni-zstd-dictionary", path)
		if err != nil {
			return err
		}
		if s.editor.Dictionary, err = intent.ParseDictionary(data); err != nil {
			return fmt.Errorf("--omni-zstd-dictionary %s: %w", path, err)
		}
	}
	return nil
}

// startCore starts the link, the inventory and the engine. Each subscribes to the store in this
// order, and so hears of a commit after the one that it builds on.
func (s *Server) startCore(ctx context.Context, wireGuardKey string, home joinargs.Home) error {
	key, err := link.ParseKey(wireGuardKey)
	if err != nil {
		return err
	}
	logger, wired := s.config.Logger, make(chan struct{})
	defer close(wired)
	s.Hub, err = link.New(link.Config{
		PrivateKey: key, Listen: s.config.WireGuardListen, Logger: logger, DeadAfter: s.config.DeadAfter,
		OnChange: func(status link.Status) {
			<-wired
			s.inventory.LinkChanged(status.Address)
			s.joins.LinkChanged(status)
		},
	})
	if err != nil {
		return fmt.Errorf("%w; choose another address with --wireguard-listen", err)
	}
	s.onStop(func() { s.Hub.Close() })
	s.group.Go(func() error { return s.stopWithLease(ctx) })
	connect := talos.Over(s.Hub.Dial)
	s.joins = join.New(ctx, join.Config{
		Store: s.store, Hub: s.Hub, Connect: connect, Home: home, Logger: logger,
		Endpoint:        s.config.wireGuardEndpoint(s.URL, s.Hub.UDPAddr()),
		RequireApproval: s.config.RequireApproval, SilentAfter: s.config.SilentAfter, NetworkLag: s.config.Timing.NetworkLag,
	})
	s.inventory = inventory.New(ctx, inventory.Config{Store: s.store, Connect: connect, Connected: s.joins.Connected, Logger: logger})
	s.editor.Store, s.editor.Snapshots, s.editor.Observe = s.store, s.openSnapshots(ctx), s.inventory.Get
	s.engine = execute.New(ctx, execute.Config{
		Store: s.store, Observer: s.inventory, Connect: connect, Kubernetes: kube.Over(s.Hub.Dial),
		Factory: s.factory, Configs: s.editor.Configs, Snapshots: s.editor.Snapshots, Timing: s.config.Timing, Logger: logger,
		RequireApproval: s.config.RequireApproval, Home: home,
	})
	s.editor.Allocate, s.editor.PrivateCA = s.engine.WouldTake, home.TrustRoot != ""
	for _, wait := range []func(){s.joins.Wait, s.inventory.Wait, s.engine.Wait} {
		s.group.Go(func() error { wait(); return nil })
	}
	return nil
}

func (s *Server) serve(ctx context.Context, listener net.Listener, settings *tls.Config, home joinargs.Home) error {
	logs, err := s.serveLink(ctx)
	if err != nil {
		return err
	}
	auditLog, err := audit.Open(ctx, s.store, s.config.Audit, s.config.Logger)
	if err != nil {
		return err
	}
	s.onStop(auditLog.Close)
	s.guard = access.NewGuard(s.store, auditLog, s.database.Current)
	s.routes = append(s.routes, s.startLogin(ctx)...)
	resources := view.New()
	projector := project.New(project.Config{
		Store: s.store, View: resources, Inventory: s.inventory, Engine: s.engine, Factory: s.factory,
		Home: home, WireGuardEndpoint: s.joins.Endpoint, Failures: &s.joins.Failures,
	})
	s.keep(ctx, "the statuses", func() { projector.Run(ctx) })
	if settings, err = s.startProxies(ctx, resources, settings); err != nil {
		return err
	}
	backups := s.startBackups(ctx)
	s.measure(settings, backups)
	s.callers = &limit.Callers{Quota: limit.DefaultQuota, Name: func(ctx context.Context) string { return access.CallerOf(ctx).Name }}
	s.strangers = &limit.Strangers{Vouch: s.vouches}
	boot := s.config.NetworkBoot
	boot.CacheDir = filepath.Join(s.config.DataDir, bootImagesDir)
	metal, err := hosts.New(ctx, hosts.Config{
		Store: s.store, Inventory: s.inventory, Engine: s.engine, Factory: s.factory, Home: home, NetworkBoot: boot,
		Timing: cmp.Or(s.config.HostTiming, lifecycle.DefaultTiming), Publish: project.HostStatuses(resources), Logger: s.config.Logger,
	})
	if err != nil {
		return err
	}
	s.group.Go(metal.Run)
	s.rpc = api.NewServer(api.Backend{
		Store: s.store, Guard: s.guard, People: s.People, Editor: s.editor, View: resources, Projector: projector, Inventory: s.inventory,
		Accounts: access.Accounts{Store: s.store}, KubeTokens: s.kubeTokens, BreakGlassLife: s.config.Kubernetes.BreakGlassLife,
		Engine: s.engine, Joins: s.joins, Factory: s.factory, Logs: logs, Home: home, Logger: s.config.Logger,
		Backups: backups, Metrics: s.metrics, Callers: s.callers, Strangers: s.strangers, Metal: metal,
	})
	siderolink.RegisterProvisionServiceServer(s.rpc, s.joins)
	s.Hub.RegisterTunnel(s.rpc)
	return s.open(ctx, listener, settings, resources)
}
