package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
)

const standingBy = "this replica stands by; reach Roost at an address that follows /readyz"

// Run serves until ctx ends. A replica that loses its lease stands by, and may become active again.
func Run(ctx context.Context, config Config, ready func(*Server)) error {
	for {
		s, err := Start(ctx, config)
		if err == nil {
			ready(s)
			err = s.Wait()
		}
		leaseLost := errors.Is(err, etcd.ErrLeaseLost)
		interrupted := leaseLost || errors.Is(err, context.Canceled)
		switch {
		case interrupted && ctx.Err() != nil:
			return nil //nolint:nilerr // it was asked to stop
		case !leaseLost:
			return err
		}
		config.Logger.Error("stood down", "reason", err)
		config.rejoining = true
	}
}

// awaitLease keeps a cache warm, and says that it is not ready, until this replica is the active one.
func (s *Server) awaitLease(ctx context.Context) (*store.Cache, error) {
	door, err := s.openStandbyDoor(ctx) // first, as etcd may be gone for long
	if err != nil {
		return nil, err
	}
	defer door.close()
	keys, err := s.connectEtcd(ctx)
	if err != nil {
		return nil, err
	}
	cache, err := store.NewCache(keys)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // only a label
	said := ""
	err = s.database.Lead(ctx, etcd.Standby{Name: host + " " + s.config.Listen, Cache: cache, Waiting: func(leader string, err error) {
		door.learn(cache.Snapshot())
		switch {
		case err != nil && said != "etcd":
			said = "etcd"
			s.config.Logger.Warn("standing by: etcd does not answer", "error", err)
		case err == nil && leader != "" && said != leader:
			said = leader
			s.config.Logger.Info("standing by", "active", leader)
		}
	}})
	if err == nil && store.Installations.Get(cache.Snapshot(), store.InstallationID) == nil {
		err = s.config.checkUnused() // etcd may have lost its data meanwhile
	}
	return cache, err
}

// checkUnused refuses to start afresh on an empty etcd, from a directory that has known a Roost.
func (c *Config) checkUnused() error {
	for _, name := range []string{databaseDir, AdminEnvFile, replicaFile} {
		if exists(filepath.Join(c.DataDir, name)) {
			return fmt.Errorf("etcd has no Roost data, but %s has been in use, and starting afresh would lock every machine out; "+
				"run `roost backup restore FILE --etcd-endpoints %s`, or use an empty --data-dir", c.DataDir, c.Etcd.Endpoints)
		}
	}
	return nil
}

// connectEtcd refuses what would start a second Roost by mistake. After a lost lease, it waits for
// etcd to come back instead.
func (s *Server) connectEtcd(ctx context.Context) (_ store.Keys, err error) {
	c := s.config
	for s.database, err = c.Etcd.connect(ctx); err != nil; s.database, err = c.Etcd.connect(ctx) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if !c.rejoining || !errors.Is(err, etcd.ErrUnreachable) {
			return nil, err
		}
		c.Logger.Warn("standing by", "error", err)
	}
	s.onStop(s.database.Close)
	first, err := s.database.Scan(ctx, "", store.LogPrefix, 1)
	if err == nil && len(first) == 0 {
		err = c.checkUnused()
	}
	if err != nil {
		return nil, err
	}
	if !c.rejoining && s.database.HasDefaultLimit() {
		c.Logger.Warn("etcd takes no large requests, so a template over about 1 MiB will be refused; give etcd --max-request-bytes=134217728")
	}
	return loadKeys(c.keyPath(), "etcd", len(first) > 0)
}

// standbyDoor answers a balancer's checks.
type standbyDoor struct {
	server   *Server
	hosts    []string
	settings atomic.Pointer[tls.Config]
	// learnt means that it has seen which Roost it stands by for.
	learnt bool
	close  func()
}

func (s *Server) openStandbyDoor(ctx context.Context) (*standbyDoor, error) {
	c := s.config
	d := &standbyDoor{server: s, hosts: []string{"localhost", "127.0.0.1", "::1"}}
	// Until the cache has Roost's CA, any certificate will do to say no with.
	settings := frontdoor.NewAuthority(time.Now()).TLSConfig(d.hosts)
	var err error
	if c.TLSCert != "" {
		if settings, err = frontdoor.FileTLSConfig(c.TLSCert, c.TLSKey, c.Logger); err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	}
	d.settings.Store(settings)
	listener, err := s.listen()
	if err != nil {
		return nil, err
	}
	advertised, _ := c.advertisedURL(listener.Addr().(*net.TCPAddr).AddrPort())
	d.hosts = append(d.hosts, hostOf(advertised))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", healthy)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, standingBy, http.StatusServiceUnavailable) })
	rpc := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return status.Error(codes.Unavailable, standingBy) }))
	var issued *tls.Certificate
	if c.ACME {
		issued = s.acme.Cached() // only the active replica calls the CA
	}
	following := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if issued != nil && time.Now().Before(issued.Leaf.NotAfter) {
			return issued, nil
		}
		return d.settings.Load().GetCertificate(hello)
	}}
	ctx, cancel := context.WithCancel(ctx)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		if err := frontdoor.Serve(ctx, listener, following, rpc, mux); err != nil {
			c.Logger.Error("cannot answer health checks", "error", err)
		}
	}()
	// Closing its connections sends their clients back through the balancer.
	d.close = func() { cancel(); <-closed }
	return d, nil
}

func (d *standbyDoor) learn(r store.Reader) {
	c, installed := d.server.config, store.Installations.Get(r, store.InstallationID)
	if d.learnt || installed == nil {
		return
	}
	d.learnt = true
	if err := c.markReplica(); err != nil {
		c.Logger.Warn("cannot write to the data directory while standing by", "error", err)
	}
	if c.TLSCert != "" {
		return
	}
	ca, err := frontdoor.ParseAuthority([]byte(installed.CACertificate), []byte(installed.CAKey))
	if err == nil {
		if d.settings.Store(ca.TLSConfig(d.hosts)); !c.ACME {
			err = writeFile(filepath.Join(c.DataDir, CAFile), []byte(installed.CACertificate), 0o644)
		}
	}
	if err != nil {
		c.Logger.Warn("cannot use Roost's CA while standing by", "error", err)
	}
}

// stopWithLease closes the tunnels first, so that a replica which may have been replaced reaches no machine.
func (s *Server) stopWithLease(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.database.Life().Done():
		s.Hub.Close()
		return context.Cause(s.database.Life())
	}
}
