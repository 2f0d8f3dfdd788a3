package server

import (
	"context"
	"net"
	"net/netip"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/link/discovery"
	"github.com/roostmetal/roost/internal/link/diskkey"
	"github.com/roostmetal/roost/internal/link/relay"
	"github.com/roostmetal/roost/internal/link/sink"
	"github.com/roostmetal/roost/internal/link/trustd"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// serveLink starts what machines reach inside the link.
func (s *Server) serveLink(ctx context.Context) (*sink.Logs, error) {
	logs, err := sink.OpenLogs(filepath.Join(s.config.DataDir, logsDir), s.config.Logger)
	if err != nil {
		return nil, err
	}
	s.onStop(func() { logs.Close() })
	s.findTPMs(ctx, logs)
	logs.OnLines = s.inventory.KernelLog
	affiliates := s.newDiscovery()
	for port, serve := range map[uint16]func(net.Listener) error{
		sink.LogsPort: func(l net.Listener) error { return logs.Serve(ctx, l, s.joins.MachineAt) },
		sink.EventsPort: func(l net.Listener) error {
			return sink.ServeEvents(ctx, l, func(source netip.Addr, event proto.Message) {
				if id, ok := s.joins.MachineAt(source); ok {
					s.inventory.Event(id, event)
				}
			})
		},
		joinargs.DiskKeyPort: func(l net.Listener) error { return diskkey.New(s.store, s.joins, s.config.Logger).Serve(ctx, l) },
		discovery.Port:       func(l net.Listener) error { return affiliates.Serve(ctx, l, s.discoveryCluster) },
		trustd.Port:          func(l net.Listener) error { return trustd.Serve(ctx, l, s.trustOf) },
	} {
		listener, err := s.Hub.Listen(port)
		if err != nil {
			return nil, err
		}
		s.group.Go(func() error { return serve(listener) })
	}

	relays := relay.New(s.Hub.Listen, s.Hub.Dial, relayRoutes{s.store, s.engine})
	s.onStop(func() { relays.Close() })
	s.store.Subscribe(func(commit store.Commit) {
		for change := range store.Clusters.Changes(commit) {
			if change.After == nil {
				relays.CloseCluster(change.ID)
			} else if err := relays.Open(change.ID, change.After.Port); err != nil && ctx.Err() == nil {
				s.config.Logger.Error("cannot open a cluster's Kubernetes endpoint", "cluster", change.ID, "error", err)
			}
		}
	})
	return logs, nil
}

// findTPMs reads the kept logs of machines that could use a TPM, if it is not known whether they
// have one. A machine sends its log only once for each boot.
func (s *Server) findTPMs(ctx context.Context, logs *sink.Logs) {
	r := s.store.Snapshot()
	for _, m := range store.Machines.All(r) {
		if hardware := store.Hardware.Get(r, m.ID); m.TPM == "" && hardware != nil && hardware.Security.SecureBoot {
			// With an unreadable log it stays unknown until the next boot.
			_ = logs.Read(ctx, m.ID, -1, false, func(line []byte) error { s.inventory.KernelLog(m.ID, line); return nil })
		}
	}
}

// newDiscovery returns a service that expects the machines which used it before a restart, and
// forgets those that leave their cluster.
func (s *Server) newDiscovery() *discovery.Service {
	service := discovery.New()
	s.store.Subscribe(func(commit store.Commit) {
		for change := range store.Members.Changes(commit) {
			m, member := store.Machines.Get(commit.Snapshot, change.ID), change.Latest()
			switch {
			case m == nil:
			case change.After == nil:
				service.Forget(m.Peer.Address)
			case commit.Initial && member.Joined && intent.UsesEmbeddedDiscovery(commit.Snapshot, member.Cluster):
				service.Expect(store.Clusters.Get(commit.Snapshot, member.Cluster).Secrets.Cluster.ID, m.Peer.Address)
			}
		}
	})
	return service
}

func (s *Server) discoveryCluster(source netip.Addr) (string, bool) {
	r := s.store.Snapshot()
	if member := store.MemberAt(r, source); member != nil {
		return store.Clusters.Get(r, member.Cluster).Secrets.Cluster.ID, true
	}
	return "", false
}

// trustOf also serves a quarantined machine, which must bring its API up in order to be reset, and
// one that a cluster names, which needs a certificate for its new address in order to be adopted.
func (s *Server) trustOf(source netip.Addr) (trustd.Trust, bool) {
	r := s.store.Snapshot()
	if m := store.Machines.First(r, store.Address(source)); m != nil {
		secrets := store.SecretsOf(r, m.ID)
		if naming := store.Clusters.Get(r, intent.ClusterNaming(r, m.ID)); secrets == nil && naming != nil {
			if naming.Importing || !m.AwaitingApproval {
				secrets = naming.Secrets
			}
		}
		if secrets != nil {
			if ca, err := secrets.TalosCA(); err == nil {
				return trustd.Trust{CA: ca.Certificate, Key: ca.Key, Token: secrets.MachineToken(), Standby: secrets.Standby.OS.Certificate}, true
			}
		}
	}
	return trustd.Trust{}, false
}

type relayRoutes struct {
	store *store.Store
	*execute.Engine
}

func (routes relayRoutes) Admits(cluster string, source netip.Addr) bool {
	member := store.MemberAt(routes.store.Snapshot(), source)
	return member != nil && member.Cluster == cluster
}
