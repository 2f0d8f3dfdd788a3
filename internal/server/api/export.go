package api

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/breakglass"
	"github.com/roostmetal/roost/internal/decide/adopt"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

// exportLife is that of the certificates that talosctl makes.
const exportLife = 365 * 24 * time.Hour

func (s *service) ExportCluster(request *roost.ExportClusterRequest, stream grpc.ServerStreamingServer[roost.ExportClusterResponse]) error {
	ctx, report := stream.Context(), s.Engine.Report(request.Cluster)
	if report == nil {
		return noCluster(request.Cluster)
	}
	in := report.Input
	access.AuditRead(ctx, access.Target{Cluster: request.Cluster, Detail: "exported with its secrets"})
	var failure error
	file := func(path string, data []byte, err error) {
		if errors.Is(err, breakglass.ErrNoAddress) {
			failure = cmp.Or(failure, stream.Send(&roost.ExportClusterResponse{Warning: fmt.Sprintf("there is no %s: %v", path, err)}))
		} else if failure = cmp.Or(failure, err); failure == nil {
			failure = stream.Send(&roost.ExportClusterResponse{Path: path, Data: data})
		}
	}
	warn := func(format string, args ...any) {
		failure = cmp.Or(failure, stream.Send(&roost.ExportClusterResponse{Warning: maskString(access.Redaction(ctx), fmt.Sprintf(format, args...))}))
	}
	if rotation := in.Cluster.Rotation; rotation != nil {
		warn("the %s CA is being rotated, so these files are about to be out of date; export again afterwards", rotation.CA)
	}
	grant := breakglass.Grant{
		Name: in.Cluster.Name, Holder: access.CallerOf(ctx).Identity(), Expires: time.Now().Add(exportLife), Secrets: in.Cluster.Secrets,
		Addresses: breakglass.Addresses(s.Store.Snapshot(), in.Cluster.Name), Endpoint: cmp.Or(cmp.Or(in.Cluster.Exit, &fleet.Exit{}).Endpoint, in.Cluster.Endpoint),
	}
	data, err := yaml.Marshal(in.Cluster.Secrets)
	file("secrets.yaml", data, err)
	data, err = grant.Talosconfig(breakglass.TalosAdmin)
	file("talosconfig", data, err)
	data, err = grant.Kubeconfig()
	file("kubeconfig", data, err)

	configOf := plan.Config
	if in.Cluster.Exit != nil {
		configOf = plan.Departure
	}
	needRoost := 0
	for _, m := range in.Machines {
		alone, path := in, "machines/"+m.ID+".yaml"
		alone.Machines = []plan.Machine{m}
		switch rendered, err := configOf(alone, m.ID); {
		case err == nil:
			file(path, rendered.Data, nil)
			if m.Seen.Hardware != nil && len(rendered.Facts.Lockouts(m.Seen.Hardware.Volumes, adopt.OverLink)) > 0 {
				needRoost++
			}
		case m.Member != nil && len(m.Seen.Config) > 0:
			warn("%s is the config that the machine was last seen with: %v", path, err)
			file(path, m.Seen.Config, nil)
		default:
			warn("%v", err)
		}
	}
	if needRoost > 0 {
		warn("these files do not open the disks of %d machines, which boot only with this Roost or a backup of it; "+
			"`roost cluster eject %s --dry-run` says how to end that", needRoost, in.Cluster.Name)
	}
	return statusOf(failure)
}
