package api

import (
	"context"
	"encoding/base64"
	"errors"

	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client/omniconfig"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/link/sink"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/talos/common"
)

// clientConfig has the keys of a talosconfig and of an omniconfig, which share their shape.
type clientConfig struct {
	Context  string                   `yaml:"context"`
	Contexts map[string]clientContext `yaml:"contexts"`
}

type clientContext struct {
	URL       string          `yaml:"url,omitempty"`
	Endpoints []string        `yaml:"endpoints,omitempty"`
	Cluster   string          `yaml:"cluster,omitempty"`
	CA        string          `yaml:"ca,omitempty"`
	Auth      omniconfig.Auth `yaml:"auth"`
}

func marshalClientConfig(ctx context.Context, name string, entry clientContext) ([]byte, error) {
	entry.Auth.SideroV1.Identity = access.CallerOf(ctx).Identity()
	return yaml.Marshal(clientConfig{Context: name, Contexts: map[string]clientContext{name: entry}})
}

func (s *service) Talosconfig(ctx context.Context, request *management.TalosconfigRequest) (*management.TalosconfigResponse, error) {
	if request.Raw || request.BreakGlass {
		return s.breakGlassTalosconfig(ctx, request)
	}
	name, cluster := project.InstanceName, access.ClusterOfCall(ctx)
	if cluster != "" {
		if store.Clusters.Get(s.Store.Snapshot(), cluster) == nil {
			return nil, noCluster(cluster)
		}
		name += "-" + cluster
	}
	text, err := marshalClientConfig(ctx, name, clientContext{
		Endpoints: []string{s.Home.URL}, Cluster: cluster, CA: base64.StdEncoding.EncodeToString([]byte(s.Home.TrustRoot)),
	})
	return &management.TalosconfigResponse{Talosconfig: text}, statusOf(err)
}

func (s *service) Omniconfig(ctx context.Context, _ *emptypb.Empty) (*management.OmniconfigResponse, error) {
	text, err := marshalClientConfig(ctx, project.InstanceName, clientContext{URL: s.Home.URL})
	return &management.OmniconfigResponse{Omniconfig: text}, statusOf(err)
}

func (s *service) MachineLogs(request *management.MachineLogsRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	if store.Machines.Get(s.Store.Snapshot(), request.MachineId) == nil {
		return noMachine(request.MachineId)
	}
	hider := s.secretHiderFor(request.MachineId)
	err := s.Logs.Read(stream.Context(), request.MachineId, int(request.TailLines), request.Follow, func(line []byte) error {
		return stream.Send(&common.Data{Bytes: []byte(hider.Replace(string(line)) + "\n")})
	})
	if errors.Is(err, sink.ErrTooSlow) {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	return statusOf(err)
}

func (s *service) ValidateConfig(_ context.Context, request *management.ValidateConfigRequest) (*emptypb.Empty, error) {
	if _, err := config.ParsePatch("patch", []byte(request.Config)); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &emptypb.Empty{}, nil
}

func (s *service) KubernetesUpgradePreChecks(ctx context.Context, request *management.KubernetesUpgradePreChecksRequest) (*management.KubernetesUpgradePreChecksResponse, error) {
	report := s.Engine.Report(access.ClusterOfCall(ctx))
	if report == nil {
		return nil, noCluster(access.ClusterOfCall(ctx))
	}
	release, err := version.Parse(request.NewVersion)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err = intent.CheckKubernetesStep(report.Input.Cluster, release); err == nil {
		err = s.Engine.CheckKubernetes(ctx, report, release)
	}
	if err != nil {
		return &management.KubernetesUpgradePreChecksResponse{Reason: err.Error()}, nil //nolint:nilerr // the reply says why not
	}
	return &management.KubernetesUpgradePreChecksResponse{Ok: true}, nil
}
