package api

import (
	"cmp"
	"context"
	"net/netip"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/server/proxy"
	"github.com/roostmetal/roost/internal/state/store"
)

var proxyRoles = map[proxy.Access]access.Role{proxy.Read: access.Reader, proxy.Operate: access.Operator, proxy.Administer: access.Admin}

// proxyAccess is the most that the caller may do with any machine. No policy grants Administer,
// which shows the join token of the whole fleet.
func proxyAccess(ctx context.Context) proxy.Access {
	switch caller := access.CallerOf(ctx); {
	case caller.Role >= access.Admin:
		return proxy.Administer
	case caller.HighestRole() >= access.Operator:
		return proxy.Operate
	case caller.HighestRole() >= access.Reader:
		return proxy.Read
	default:
		return proxy.NoAccess
	}
}

// Route finds the machines that a Talos call is for.
func (s *service) Route(ctx context.Context, call proxy.Call) ([]proxy.Target, error) {
	r := s.Store.Snapshot()
	needs, what := proxyRoles[call.Needs], path.Base(call.Method)
	if call.Cluster != "" {
		if err := access.RequireOn(ctx, needs, call.Cluster, what); err != nil {
			return nil, err
		} else if store.Clusters.Get(r, call.Cluster) == nil {
			return nil, noCluster(call.Cluster)
		}
	}
	if len(call.Nodes) == 0 {
		id, err := s.anyControlPlane(r, call.Cluster)
		if err != nil {
			return nil, err
		}
		call.Nodes = []string{id}
	}
	var targets []proxy.Target
	var touched []access.Target
	// Each machine is authorized as it was resolved: the header `node` is not signed.
	for _, name := range call.Nodes {
		id, err := s.resolveNode(ctx, r, call.Cluster, name)
		if err != nil {
			return nil, err
		}
		cluster := clusterOf(r, id)
		if cluster != "" {
			err = access.RequireOnMachine(ctx, needs, id, what+" on machine "+id)
		} else {
			err = access.RequireOnMachine(ctx, max(needs, access.Operator), id, "a call to a machine in no cluster")
		}
		about := access.Target{Event: audit.TalosAccess, Cluster: cluster, Type: resource.Machines.Type, ID: id}
		if err != nil {
			access.Describe(ctx, about)
			return nil, err
		}
		if len(touched) > 0 && touched[0].Cluster != cluster {
			return nil, status.Error(codes.InvalidArgument, "the nodes of one call must be in one cluster")
		}
		target := s.talosTarget(name, id)
		target.ReadOnly = !access.CallerOf(ctx).May(access.Operator, cluster)
		targets, touched = append(targets, target), append(touched, about)
	}
	// Read is let through only for the boot ID, which `talosctl reboot` polls.
	if call.Needs > proxy.Read && what != "Read" {
		return targets, access.Audit(ctx, touched...)
	}
	return targets, nil
}

func (s *service) anyControlPlane(r store.Reader, cluster string) (string, error) {
	if cluster == "" {
		return "", status.Error(codes.InvalidArgument, "the call names neither a cluster nor a node; pass --nodes")
	}
	for _, address := range s.Engine.ControlPlanes(cluster) {
		if m := store.Machines.First(r, store.Address(address)); m != nil {
			if target := s.talosTarget(m.ID, m.ID); target.Err == nil {
				return m.ID, nil
			}
		}
	}
	return "", status.Errorf(codes.Unavailable, "no control plane of cluster %q answers; see `roost explain cluster %[1]s`", cluster)
}

func (s *service) talosTarget(name, id string) proxy.Target {
	if node := s.Inventory.Node(id); node != nil {
		return proxy.Target{Name: name, Conn: node.Conn(), Maintenance: node.Maintenance()}
	}
	cause := "it is offline"
	if seen := s.Inventory.Get(id); seen.Connected {
		cause = cmp.Or(seen.Error, "its Talos API is not up yet")
	}
	return proxy.Target{Name: name, Err: status.Errorf(codes.Unavailable, "cannot reach machine %s: %s", id, cause)}
}

// resolveNode finds a machine by its ID or link address, which Roost gave it, and only then by a name
// or an address that it reports itself.
func (s *service) resolveNode(ctx context.Context, r store.Reader, cluster, name string) (string, error) {
	caller := access.CallerOf(ctx)
	inScope := func(id string) bool { return cluster == "" || clusterOf(r, id) == cluster }
	address, _ := netip.ParseAddr(strings.Trim(name, "[]"))
	if m := cmp.Or(store.Machines.Get(r, strings.ToLower(name)), store.Machines.First(r, store.Address(address))); m != nil && inScope(m.ID) {
		return m.ID, nil
	}
	var matches []string
	for _, m := range store.Machines.All(r) {
		seen := s.Inventory.Get(m.ID)
		if seen.Hardware == nil || name == "" {
			continue
		}
		hasAddress := slices.ContainsFunc(seen.Hardware.Addresses, func(p netip.Prefix) bool { return p.Addr() == address })
		named := hasAddress || seen.Hardware.Hostname == name || seen.NodeName == name
		// Names repeat across clusters, and those that the caller cannot see must not get in the way.
		if named && inScope(m.ID) && caller.May(access.Reader, clusterOf(r, m.ID)) {
			matches = append(matches, m.ID)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return "", status.Errorf(codes.InvalidArgument, "%q names %d machines, such as %s and %s; use a UUID", name, len(matches), matches[0], matches[1])
	case cluster != "":
		return "", status.Errorf(codes.NotFound, "cluster %q has no node %q; use a UUID, a node name or an address", cluster, name)
	default:
		return "", noMachine(name)
	}
}

// clusterOf returns the cluster that a machine is in, or "".
func clusterOf(r store.Reader, id string) string {
	if member := store.Members.Get(r, id); member != nil {
		return member.Cluster
	}
	return ""
}
