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

// router finds the machines that a Talos call is for.
type router struct{ *Backend }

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

func (rt router) Route(ctx context.Context, call proxy.Call) ([]proxy.Target, error) {
	r := rt.Store.Snapshot()
	needs, what := proxyRoles[call.Needs], path.Base(call.Method)
	if call.Cluster != "" {
		if err := access.RequireOn(ctx, needs, call.Cluster, what); err != nil {
			return nil, err
		} else if store.Clusters.Get(r, call.Cluster) == nil {
			return nil, noCluster(call.Cluster)
		}
	}
	if len(call.Nodes) == 0 {
		id, err := rt.anyControlPlane(r, call.Cluster)
		if err != nil {
			return nil, err
		}
		call.Nodes = []string{id}
	}
	var targets []proxy.Target
	var touched []access.Target
	// Each machine is authorized as it was resolved: the header `node` is not signed.
	for _, name := range call.Nodes {
		id, err := rt.resolve(ctx, r, call.Cluster, name)
		if err != nil {
			return nil, err
		}
		cluster := ""
		if member := store.Members.Get(r, id); member != nil {
			cluster, err = member.Cluster, access.RequireOnMachine(ctx, needs, id, what+" on machine "+id)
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
		target := rt.target(name, id)
		target.ReadOnly = !access.CallerOf(ctx).May(access.Operator, cluster)
		targets, touched = append(targets, target), append(touched, about)
	}
	// Read is let through only for the boot ID, which `talosctl reboot` polls.
	if call.Needs > proxy.Read && what != "Read" {
		return targets, access.Audit(ctx, touched...)
	}
	return targets, nil
}

func (rt router) anyControlPlane(r store.Reader, cluster string) (string, error) {
	if cluster == "" {
		return "", status.Error(codes.InvalidArgument, "the call names neither a cluster nor a node; pass --nodes")
	}
	for _, address := range rt.Engine.ControlPlanes(cluster) {
		if m := store.Machines.First(r, store.Address(address)); m != nil {
			if target := rt.target(m.ID, m.ID); target.Err == nil {
				return m.ID, nil
			}
		}
	}
	return "", status.Errorf(codes.Unavailable, "no control plane of cluster %q answers; see `roost explain cluster %[1]s`", cluster)
}

func (rt router) target(name, id string) proxy.Target {
	if node := rt.Inventory.Node(id); node != nil {
		return proxy.Target{Name: name, Conn: node.Conn(), Maintenance: node.Maintenance()}
	}
	cause := "it is offline"
	if seen := rt.Inventory.Get(id); seen.Connected {
		cause = cmp.Or(seen.Error, "its Talos API is not up yet")
	}
	return proxy.Target{Name: name, Err: status.Errorf(codes.Unavailable, "cannot reach machine %s: %s", id, cause)}
}

// resolve finds a machine by its ID or link address, which Roost gave it, and only then by a name
// or an address that it reports itself.
func (rt router) resolve(ctx context.Context, r store.Reader, cluster, name string) (string, error) {
	caller := access.CallerOf(ctx)
	// Names repeat across clusters, and those that the caller cannot see must not get in the way.
	visible := func(id string) bool {
		member := store.Members.Get(r, id)
		return caller.Role >= access.Reader || member != nil && caller.May(access.Reader, member.Cluster)
	}
	inScope := func(id string) bool {
		member := store.Members.Get(r, id)
		return cluster == "" || member != nil && member.Cluster == cluster
	}
	address, _ := netip.ParseAddr(strings.Trim(name, "[]"))
	if m := cmp.Or(store.Machines.Get(r, strings.ToLower(name)), store.Machines.First(r, store.Address(address))); m != nil && inScope(m.ID) {
		return m.ID, nil
	}
	var matches []string
	for _, m := range store.Machines.All(r) {
		seen := rt.Inventory.Get(m.ID)
		if h := seen.Hardware; h != nil && name != "" && (h.Hostname == name || seen.NodeName == name ||
			slices.ContainsFunc(h.Addresses, func(p netip.Prefix) bool { return p.Addr() == address })) && inScope(m.ID) && visible(m.ID) {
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
