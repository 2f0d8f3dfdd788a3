package api

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/auth/breakglass"
	"github.com/roostmetal/roost/internal/auth/kubetoken"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/server/kubeproxy"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/kubeconfig"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

func (s *service) clusterNamed(name string) (*fleet.Cluster, error) {
	if name == "" {
		return nil, status.Error(codes.InvalidArgument, "no cluster is named; give --cluster")
	}
	cluster := store.Clusters.Get(s.Store.Snapshot(), name)
	if cluster == nil {
		return nil, noCluster(name)
	}
	return cluster, nil
}

func (s *service) Kubeconfig(ctx context.Context, request *management.KubeconfigRequest) (*management.KubeconfigResponse, error) {
	namesGrant := request.GrantType != "" && request.GrantType != "auto"
	switch {
	case namesGrant || request.OidcCacheBaseDir != "" || request.OidcCacheIsolation:
		return nil, status.Error(codes.InvalidArgument, "--grant-type and the --oidc-cache flags do not apply: kubectl signs in by running roost, which caches no token")
	case request.BreakGlass && request.ServiceAccount:
		return nil, status.Error(codes.InvalidArgument, "--break-glass and --service-account exclude each other; give one")
	case request.BreakGlass:
		text, expires, err := s.breakGlass(ctx, "kubeconfig", request.BreakGlassTtl.AsDuration(), breakglass.Grant.Kubeconfig)
		return &management.KubeconfigResponse{Kubeconfig: text, Expires: timestamppb.New(expires)}, err
	}
	cluster, err := s.clusterNamed(access.ClusterOfCall(ctx))
	if err != nil {
		return nil, err
	}
	name, reply := project.InstanceName+"-"+cluster.Name, new(management.KubeconfigResponse)
	file := kubeconfig.New(name+"-"+access.CallerOf(ctx).Identity(), kubeconfig.User{Exec: &kubeconfig.Exec{
		APIVersion: kubeconfig.ExecAPIVersion, Command: "roost", InteractiveMode: "IfAvailable", ProvideClusterInfo: true,
		Args:        []string{"kubeconfig", "credential", "--endpoint=" + s.Home.URL, "--cluster=" + cluster.Name},
		InstallHint: "Put the roost program on your PATH.",
	}})
	if request.ServiceAccount {
		as := kubetoken.Identity{User: request.ServiceAccountUser, Groups: request.ServiceAccountGroups}
		token, secret, err := s.KubeTokens.Create(ctx, cluster, as, request.ServiceAccountTtl.AsDuration())
		if err != nil {
			return nil, statusOf(err)
		}
		name += "-" + token.User
		file, reply.TokenId, reply.Expires = kubeconfig.New(name, kubeconfig.User{Token: secret}), token.ID, timestamppb.New(token.Expires)
	}
	file.Add(name, kubeconfig.Cluster{Server: kubeproxy.URL(s.Home.URL, cluster.Name), CA: kubeconfig.Encode([]byte(s.Home.TrustRoot))})
	reply.Kubeconfig, err = file.Marshal()
	return reply, statusOf(err)
}

func (s *service) breakGlassTalosconfig(ctx context.Context, request *management.TalosconfigRequest) (*management.TalosconfigResponse, error) {
	role := breakglass.TalosOperator
	if request.Raw {
		role = breakglass.TalosAdmin
	}
	text, _, err := s.breakGlass(ctx, "talosconfig "+role, request.BreakGlassTtl.AsDuration(),
		func(grant breakglass.Grant) ([]byte, error) { return grant.Talosconfig(role) })
	return &management.TalosconfigResponse{Talosconfig: text}, err
}

// breakGlass returns what write makes of a grant, once that is in the audit log.
func (s *service) breakGlass(ctx context.Context, what string, life time.Duration, write func(breakglass.Grant) ([]byte, error)) (text []byte, expires time.Time, err error) {
	if err := access.Require(ctx, access.Admin, "a break-glass config"); err != nil {
		return nil, expires, err
	}
	cluster, err := s.clusterNamed(access.ClusterOfCall(ctx))
	switch {
	case s.BreakGlassLife == 0:
		return nil, expires, status.Error(codes.PermissionDenied, "break-glass configs are off; start the server with --enable-break-glass-configs")
	case err != nil:
		return nil, expires, err
	case life < 0 || life > s.BreakGlassLife:
		return nil, expires, status.Errorf(codes.InvalidArgument, "--ttl must be above zero and at most %s, the server's --break-glass-ttl", s.BreakGlassLife)
	}
	expires = time.Now().Add(cmp.Or(life, s.BreakGlassLife)).Truncate(time.Second)
	text, err = write(breakglass.Grant{
		Name: project.InstanceName + "-" + cluster.Name + "-break-glass", Holder: access.CallerOf(ctx).Identity(), Expires: expires,
		Secrets: cluster.Secrets, Addresses: breakglass.Addresses(s.Store.Snapshot(), cluster.Name),
	})
	if errors.Is(err, breakglass.ErrNoAddress) {
		return nil, expires, status.Errorf(codes.FailedPrecondition, "cluster %q: %v; see `roost explain cluster %[1]s`", cluster.Name, err)
	} else if err != nil {
		return nil, expires, statusOf(err)
	}
	target := access.Target{Event: audit.Create, Cluster: cluster.Name, Type: "break-glass", ID: what, Detail: "until " + expires.UTC().Format(time.RFC3339)}
	if err := access.Audit(ctx, target); err != nil {
		return nil, expires, err
	}
	return text, expires, nil
}

func (s *service) KubeCredential(ctx context.Context, request *roost.KubeCredentialRequest) (*roost.KubeCredentialResponse, error) {
	cluster, err := s.clusterNamed(request.Cluster)
	if err != nil {
		return nil, err
	}
	caller := access.CallerOf(ctx)
	token, expires := s.KubeTokens.Pass(caller, cluster)
	as := kubetoken.IdentityOf(caller, cluster.Name)
	return &roost.KubeCredentialResponse{Token: token, Expires: timestamppb.New(expires), User: as.User, Groups: as.Groups}, nil
}

func (s *service) ListKubeTokens(ctx context.Context, request *roost.ListKubeTokensRequest) (*roost.ListKubeTokensResponse, error) {
	if request.Cluster != "" {
		_, missing := s.clusterNamed(request.Cluster)
		if err := cmp.Or(access.RequireOn(ctx, access.Operator, request.Cluster, "listing tokens"), missing); err != nil {
			return nil, err
		}
	}
	reply := new(roost.ListKubeTokensResponse)
	for _, token := range kubetoken.Stored(s.Store.Snapshot()) {
		if cmp.Or(request.Cluster, token.Cluster) == token.Cluster && access.CallerOf(ctx).May(access.Operator, token.Cluster) {
			reply.Tokens = append(reply.Tokens, &roost.KubeToken{
				Id: token.ID, Cluster: token.Cluster, User: token.User, Groups: token.Groups, Maker: token.Maker.Name,
				Created: timestamppb.New(token.Created), Expires: timestamppb.New(token.Expires),
			})
		}
	}
	return reply, nil
}

func (s *service) RevokeKubeToken(ctx context.Context, request *roost.RevokeKubeTokenRequest) (*roost.RevokeKubeTokenResponse, error) {
	return &roost.RevokeKubeTokenResponse{}, statusOf(s.KubeTokens.Revoke(ctx, request.Id))
}
