package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/breakglass"
	"github.com/roostmetal/roost/internal/decide/adopt"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/roost"
)

// checkOutsideURL accepts an empty text, or a URL that will work without Roost.
func checkOutsideURL(flag, text, example string, schemes ...string) error {
	u, err := url.Parse(text)
	plain := err == nil && slices.Contains(schemes, u.Scheme) && u.User == nil && u.RawQuery == "" && len(u.Path) <= 1
	outside := plain && u.Hostname() != "" && u.Hostname() != joinargs.ServerAddress
	if text != "" && !outside {
		return status.Errorf(codes.InvalidArgument, "%s must be a URL outside Roost, such as %s", flag, example)
	}
	return nil
}

// vouching words, for the audit log, which KMSes the caller says will survive.
func vouching(endpoints []string) (detail string) {
	for _, endpoint := range endpoints {
		detail += " counting on the KMS at " + config.KMSAddress(endpoint)
	}
	return detail
}

func (s *service) EjectCluster(ctx context.Context, request *roost.EjectClusterRequest) (*roost.EjectClusterResponse, error) {
	cluster, err := s.clusterNamed(request.Cluster)
	if err = cmp.Or(err, checkOutsideURL("--endpoint", request.Endpoint, "https://10.0.0.10:6443", "https"),
		checkOutsideURL("--discovery-endpoint", request.DiscoveryEndpoint, "https://discovery.example.com/", "https", "http")); err != nil {
		return nil, err
	}
	if !request.DryRun {
		if err := access.Audit(ctx, access.Target{Cluster: cluster.Name, Detail: "to " + cmp.Or(request.Endpoint, "its own endpoint") + vouching(request.SurvivingKms)}); err != nil {
			return nil, err
		}
	}
	ejection, err := s.Engine.Eject(ctx, cluster.Name,
		fleet.Exit{Endpoint: request.Endpoint, Discovery: request.DiscoveryEndpoint, KeepIssuer: request.KeepIssuer}, request.SurvivingKms, request.DryRun)
	return &roost.EjectClusterResponse{
		Changes: ejection.Changes, Endpoint: ejection.Endpoint, Resumed: ejection.Resumed, KubernetesCa: cluster.Secrets.Certs.Kubernetes.Certificate,
	}, statusOf(err)
}

func (s *service) ReleaseCluster(ctx context.Context, request *roost.ReleaseClusterRequest) (*roost.Handover, error) {
	return s.handoverAfter(request.Cluster, s.Engine.Release(ctx, request.Cluster, request.Force, func(secrets *config.Secrets) bool {
		data, err := yaml.Marshal(secrets)
		sum := sha256.Sum256(data)
		return err == nil && bytes.Equal(sum[:], request.SecretsSha256)
	}))
}

func (s *service) AbortEject(ctx context.Context, request *roost.HandoverRequest) (*roost.Handover, error) {
	return s.handoverAfter(request.Cluster, s.Engine.AbortEject(ctx, request.Cluster))
}

func (s *service) AbortImport(ctx context.Context, request *roost.AbortImportRequest) (*roost.Handover, error) {
	return s.handoverAfter(request.Cluster, s.Engine.AbortImport(ctx, request.Cluster, request.Force))
}

func (s *service) GetHandover(_ context.Context, request *roost.HandoverRequest) (*roost.Handover, error) {
	return s.handoverAfter(request.Cluster, nil)
}

var exitPhases = map[fleet.ExitStage]roost.Handover_Phase{
	fleet.ExitMoving: roost.Handover_MOVING, fleet.ExitMoved: roost.Handover_MOVED, fleet.ExitLeaving: roost.Handover_LEAVING,
}

// handoverAfter returns how a cluster stands once a change has been made, or the change's error.
func (s *service) handoverAfter(name string, err error) (*roost.Handover, error) {
	if err != nil {
		return nil, statusOf(err)
	}
	report := s.Engine.Report(name)
	s.Projector.Flush(name) // the statuses must be no older than the phase
	switch {
	case report == nil:
		return &roost.Handover{Phase: roost.Handover_GONE}, nil
	case report.Input.Cluster.Exit != nil:
		return &roost.Handover{Phase: exitPhases[report.Input.Cluster.Exit.Stage], Message: waitingFor(report, fleet.WaitEject)}, nil
	case !report.Input.Cluster.Importing:
		return &roost.Handover{}, nil
	case slices.ContainsFunc(report.Input.Machines, func(m plan.Machine) bool { return m.Member == nil || !m.Identity.Proven || !m.Seen.Reachable }):
		return &roost.Handover{Phase: roost.Handover_IMPORTING, Message: waitingFor(report, fleet.WaitImport)}, nil
	}
	return &roost.Handover{Phase: roost.Handover_IMPORTED}, nil
}

// waitingFor words the first wait with a code, or else the first of all.
func waitingFor(report *execute.Report, code fleet.WaitCode) string {
	waits := report.Plan.Waits
	if len(waits) == 0 {
		return ""
	}
	wait := waits[max(0, slices.IndexFunc(waits, func(w fleet.Wait) bool { return w.Code == code }))]
	if wait.Machine != "" {
		wait.Message = "machine " + wait.Machine + ": " + wait.Message
	}
	return project.WaitText(wait)
}

func (s *service) ImportCluster(ctx context.Context, request *roost.ImportClusterRequest) (*roost.ImportClusterResponse, error) {
	token, err := intent.TokenToHandOut(s.Store.Snapshot(), "")
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, "the default join token is revoked or has expired; choose another with `roost jointoken make-default`")
	}
	request.UseGrpcTunnel = request.UseGrpcTunnel || s.Home.Tunnel
	adoption, err := adopt.Plan(request, s.Home.Origin(nil, "", token, request.UseGrpcTunnel))
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	cluster := &adoption.Cluster
	response := &roost.ImportClusterResponse{
		Cluster: cluster.Name, Endpoint: render.Endpoint(cluster), Configs: adoption.Configs,
		TalosVersion: adoption.Talos.String(), KubernetesVersion: cluster.SettledKubernetes.String(),
	}
	run := func(edit *intent.Edit) (err error) {
		response.Resumed, err = edit.Import(*cluster, adoption.Resources)
		return err
	}
	// Even a dry run reveals the join token.
	var result intent.Result
	if err = access.Audit(ctx, access.Target{Cluster: cluster.Name, Detail: strings.TrimSpace(vouching(request.SurvivingKms))}); err == nil && request.DryRun {
		result, err = s.Editor.Preview(run)
	} else if err == nil {
		result, err = s.commit(ctx, run)
	}
	if err != nil {
		return nil, statusOf(err)
	}
	for _, warning := range result.Warnings {
		if warning.Resource.Type != resource.MachineSetNodes.Type { // that they have not joined is no news
			response.Warnings = append(response.Warnings, warning.String())
		}
	}
	for _, r := range adoption.Resources {
		if r.Type == resource.ConfigPatches.Type {
			response.Patches = append(response.Patches, &roost.ImportClusterResponse_Patch{Id: r.ID, Data: string(config.Redact([]byte(resource.ConfigPatches.Spec(r).Data)))})
		}
	}
	return response, nil
}

func (s *service) ReadmitMachines(ctx context.Context, request *roost.ReadmitMachinesRequest) (*roost.ReadmitMachinesResponse, error) {
	tried, err := s.Joins.Readmit(ctx, request.MachineIds)
	for _, id := range tried {
		access.Describe(ctx, access.Target{ID: id})
	}
	return &roost.ReadmitMachinesResponse{}, statusOf(err)
}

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
