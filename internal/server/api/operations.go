package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	defaultRebootPatience, maxRebootPatience = time.Hour, 7 * 24 * time.Hour
	// maxRebootLead allows for a fast clock. A request from further ahead would swallow later ones.
	maxRebootLead = time.Minute
)

func (s *service) Reboot(ctx context.Context, request *roost.RebootRequest) (*roost.RebootStatusSpec, error) {
	patience := cmp.Or(request.ExpiresAfter.AsDuration(), defaultRebootPatience)
	if patience < 0 || patience > maxRebootPatience {
		return nil, status.Errorf(codes.InvalidArgument, "a reboot request cannot expire after %s; give a time up to 168h", patience)
	}
	var requested time.Time
	if at := request.RequestedAt; at != nil {
		if requested = at.AsTime(); !at.IsValid() || time.Until(requested) > maxRebootLead {
			return nil, status.Errorf(codes.InvalidArgument, "the time of the request, %s, is in the future; give the present time, and check the clock",
				requested.Format(time.RFC3339))
		}
	}
	return s.rebootAfter(request.MachineId, s.Engine.RequestReboot(ctx, request.MachineId, requested, patience, access.CallerOf(ctx).Name))
}

func (s *service) CancelReboot(ctx context.Context, request *roost.CancelRebootRequest) (*roost.RebootStatusSpec, error) {
	return s.rebootAfter(request.MachineId, s.Engine.CancelReboot(ctx, request.MachineId, access.CallerOf(ctx).Name))
}

// rebootAfter returns how a request stands once a change has been made, or the change's error.
func (s *service) rebootAfter(id string, err error) (*roost.RebootStatusSpec, error) {
	if err != nil {
		return nil, statusOf(err)
	}
	if report := s.Engine.Report(intent.ClusterNaming(s.Store.Snapshot(), id)); report != nil {
		if spec := project.RebootStatus(report, id); spec != nil {
			return spec, nil
		}
	}
	return nil, status.Errorf(codes.FailedPrecondition, "machine %s has just left its cluster", id)
}

func (s *service) Retry(ctx context.Context, request *roost.RetryRequest) (*roost.RetryResponse, error) {
	cleared, err := s.Engine.Retry(ctx, request.Cluster)
	return &roost.RetryResponse{Machines: int32(cleared)}, statusOf(err)
}

func (s *service) Reinstall(ctx context.Context, request *roost.ReinstallRequest) (*roost.ReinstallResponse, error) {
	outcome, err := s.Engine.Reinstall(ctx, request.MachineId)
	return &roost.ReinstallResponse{Outcome: outcome}, statusOf(err)
}

func (s *service) ResumeCluster(ctx context.Context, request *roost.ResumeClusterRequest) (*roost.ResumeClusterResponse, error) {
	return &roost.ResumeClusterResponse{}, statusOf(s.Engine.Resume(ctx, request.Cluster))
}

var rotatable = []config.CA{config.CATalos, config.CAKubernetes}

func (s *service) RotateCA(ctx context.Context, request *roost.RotateCARequest) (*roost.RotationStatus, error) {
	if !slices.Contains(rotatable, config.CA(request.Ca)) {
		return nil, status.Errorf(codes.InvalidArgument, "%.40q is not a CA that can be rotated; use talos or kubernetes", request.Ca)
	}
	access.Describe(ctx, access.Target{Cluster: request.Cluster, Detail: request.Ca + " CA"})
	if err := s.Engine.Rotate(ctx, request.Cluster, config.CA(request.Ca)); err != nil {
		return nil, statusOf(err)
	}
	return s.GetRotation(ctx, &roost.GetRotationRequest{Cluster: request.Cluster})
}

func (s *service) GetRotation(_ context.Context, request *roost.GetRotationRequest) (*roost.RotationStatus, error) {
	report, reply := s.Engine.Report(request.Cluster), &roost.RotationStatus{}
	if report == nil {
		return nil, noCluster(request.Cluster)
	}
	cluster := report.Input.Cluster
	for _, name := range rotatable {
		trusted, err := cluster.Secrets.Authorities(name)
		if err != nil {
			return nil, statusOf(err)
		}
		issuing := trusted[0].Certificate
		ca := &roost.RotationStatus_CA{Name: string(name), Fingerprint: fmt.Sprintf("%X", sha256.Sum256(issuing.Raw)), Expires: timestamppb.New(issuing.NotAfter)}
		if cluster.Rotation != nil && cluster.Rotation.CA == name {
			ca.Stage, ca.Message = string(cluster.Rotation.Stage), waitingFor(report, fleet.WaitRotation)
		}
		reply.Cas = append(reply.Cas, ca)
	}
	return reply, nil
}

func (s *service) ListDeletions(_ context.Context, request *roost.ListDeletionsRequest) (*roost.ListDeletionsResponse, error) {
	deletions, err := intent.Deletions(s.Store.Snapshot(), request.Cluster)
	return &roost.ListDeletionsResponse{Deletions: wireDeletions(request.Cluster, deletions)}, statusOf(err)
}

func (s *service) DecideDeletions(ctx context.Context, request *roost.DecideDeletionsRequest) (*roost.DecideDeletionsResponse, error) {
	if err := s.Editor.DecideDeletions(ctx, request.Cluster, request.Confirm, request.Keep); err != nil {
		return nil, statusOf(err)
	}
	for _, object := range request.Confirm {
		access.Describe(ctx, access.Target{Cluster: request.Cluster, ID: object, Detail: "deletion confirmed"})
	}
	for _, object := range request.Keep {
		access.Describe(ctx, access.Target{Cluster: request.Cluster, ID: object, Detail: "deletion called off"})
	}
	return &roost.DecideDeletionsResponse{}, nil
}
