package api

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

var rotatable = []config.CA{config.CATalos, config.CAKubernetes}

type rotationService struct {
	roost.UnimplementedRotationServiceServer
	*Backend
}

func (s rotationService) RotateCA(ctx context.Context, request *roost.RotateCARequest) (*roost.RotationStatus, error) {
	if !slices.Contains(rotatable, config.CA(request.Ca)) {
		return nil, status.Errorf(codes.InvalidArgument, "%.40q is not a CA that can be rotated; use talos or kubernetes", request.Ca)
	}
	access.Describe(ctx, access.Target{Cluster: request.Cluster, Detail: request.Ca + " CA"})
	if err := s.Engine.Rotate(ctx, request.Cluster, config.CA(request.Ca)); err != nil {
		return nil, statusOf(err)
	}
	return s.GetRotation(ctx, &roost.GetRotationRequest{Cluster: request.Cluster})
}

func (s rotationService) GetRotation(_ context.Context, request *roost.GetRotationRequest) (*roost.RotationStatus, error) {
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
