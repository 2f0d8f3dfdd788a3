package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

// Management makes the calls that are not reads or writes of resources.
type Management struct {
	service management.ManagementServiceClient
	roost   roost.RoostServiceClient
}

// Management returns the sub-client for credentials, join settings, logs, configs and explanations.
func (c *Client) Management() Management {
	return Management{service: management.NewManagementServiceClient(c.conn), roost: roost.NewRoostServiceClient(c.conn)}
}

func inCluster(ctx context.Context, cluster string) context.Context {
	if cluster == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, clusterHeader, cluster)
}

// TalosconfigOptions selects a talosconfig.
type TalosconfigOptions struct {
	// Cluster is the cluster that talosctl addresses. Without one it can name any machine.
	Cluster string
	// BreakGlass asks for an os:operator certificate that bypasses Roost, and Raw for an os:admin one.
	Raw, BreakGlass bool
	// Lifetime is that certificate's. Zero is the longest that the server allows.
	Lifetime time.Duration
}

// Talosconfig returns a file with which talosctl reaches machines through Roost.
func (m Management) Talosconfig(ctx context.Context, options TalosconfigOptions) ([]byte, error) {
	reply, err := m.service.Talosconfig(inCluster(ctx, options.Cluster),
		&management.TalosconfigRequest{Raw: options.Raw, BreakGlass: options.BreakGlass, BreakGlassTtl: durationpb.New(options.Lifetime)})
	return reply.GetTalosconfig(), err
}

// Omniconfig returns a client configuration file for this server and caller.
func (m Management) Omniconfig(ctx context.Context) ([]byte, error) {
	reply, err := m.service.Omniconfig(ctx, &emptypb.Empty{})
	return reply.GetOmniconfig(), err
}

// ValidateConfig says what is wrong with a config patch, if anything.
func (m Management) ValidateConfig(ctx context.Context, patch string) error {
	_, err := m.service.ValidateConfig(ctx, &management.ValidateConfigRequest{Config: patch})
	return err
}

// KubernetesUpgradePreChecks reports whether a cluster can move to a Kubernetes version, and why not.
func (m Management) KubernetesUpgradePreChecks(ctx context.Context, cluster, version string) (ok bool, reason string, err error) {
	reply, err := m.service.KubernetesUpgradePreChecks(inCluster(ctx, cluster),
		&management.KubernetesUpgradePreChecksRequest{NewVersion: version})
	return reply.GetOk(), reply.GetReason(), err
}

// JoinOptions selects how a machine joins.
type JoinOptions struct {
	// Token is a join token's ID. Without one the default token is used.
	Token string
	// GRPCTunnel carries WireGuard over the TLS port, for networks that block UDP.
	GRPCTunnel bool
}

// JoinConfig holds the two ways to tell a machine where home is. Either is enough.
type JoinConfig struct {
	KernelArgs []string
	// MachineConfig holds Talos config documents.
	MachineConfig string
}

// JoinConfig returns what a new machine needs to dial home.
func (m Management) JoinConfig(ctx context.Context, options JoinOptions) (JoinConfig, error) {
	reply, err := m.service.GetMachineJoinConfig(ctx,
		&management.GetMachineJoinConfigRequest{JoinToken: options.Token, UseGrpcTunnel: options.GRPCTunnel})
	return JoinConfig{KernelArgs: reply.GetKernelArgs(), MachineConfig: reply.GetConfig()}, err
}

// CreateJoinToken makes a join token and returns its ID, which is the secret. With a ttl of zero
// it never expires. The resources JoinTokens and DefaultJoinTokens change it afterwards.
func (m Management) CreateJoinToken(ctx context.Context, name string, ttl time.Duration) (id string, err error) {
	request := &management.CreateJoinTokenRequest{Name: name}
	if ttl != 0 {
		request.ExpirationTime = timestamppb.New(time.Now().Add(ttl))
	}
	reply, err := m.service.CreateJoinToken(ctx, request)
	return reply.GetId(), err
}

// IssuedKey is a new key of a service account. The server never sees its private half.
type IssuedKey struct {
	ID string
	// Value is the secret for OMNI_SERVICE_ACCOUNT_KEY.
	Value string
}

// ServiceAccountOptions describes a new service account. Set either Role or UseCallerRole.
type ServiceAccountOptions struct {
	// Role is a role's name, such as Reader, Operator or Admin.
	Role          string
	UseCallerRole bool
	// Lifetime is that of the first key, up to siderov1.MaxServiceAccountLifetime.
	Lifetime time.Duration
}

// CreateServiceAccount makes an account and its first key.
func (m Management) CreateServiceAccount(ctx context.Context, name string, options ServiceAccountOptions) (IssuedKey, error) {
	if options.UseCallerRole == (options.Role != "") {
		return IssuedKey{}, errors.New("a service account needs either a named role or the caller's role, and not both")
	}
	return issueKey(name, options.Lifetime, func(public string) (string, error) {
		reply, err := m.service.CreateServiceAccount(ctx, &management.CreateServiceAccountRequest{
			Name: name, ArmoredPgpPublicKey: public, Role: options.Role, UseUserRole: options.UseCallerRole,
		})
		return reply.GetPublicKeyId(), err
	})
}

// RenewServiceAccount adds a key to an account. Its earlier keys work until they expire.
func (m Management) RenewServiceAccount(ctx context.Context, name string, lifetime time.Duration) (IssuedKey, error) {
	return issueKey(name, lifetime, func(public string) (string, error) {
		reply, err := m.service.RenewServiceAccount(ctx, &management.RenewServiceAccountRequest{Name: name, ArmoredPgpPublicKey: public})
		return reply.GetPublicKeyId(), err
	})
}

func issueKey(name string, lifetime time.Duration, register func(public string) (id string, err error)) (IssuedKey, error) {
	// The name becomes part of a mail address. The server has the full rule.
	if name == "" || strings.ContainsAny(name, " \t\r\n()<>@,;\\\"[]") {
		return IssuedKey{}, fmt.Errorf("%q cannot name a service account; use letters, digits, dots, dashes and underscores", name)
	}
	key, err := siderov1.GenerateKey(name, siderov1.ServiceAccountIdentity(name), lifetime)
	if err != nil {
		return IssuedKey{}, err
	}
	public, err := key.ArmoredPublic()
	if err != nil {
		return IssuedKey{}, err
	}
	value, err := siderov1.EncodeServiceAccount(name, key)
	if err != nil {
		return IssuedKey{}, err
	}
	id, err := register(public)
	if err != nil {
		return IssuedKey{}, err
	}
	return IssuedKey{ID: id, Value: value}, nil
}

// ServiceAccount is an account with its role and public keys.
type ServiceAccount = management.ListServiceAccountsResponse_ServiceAccount

// ListServiceAccounts returns every service account.
func (m Management) ListServiceAccounts(ctx context.Context) ([]*ServiceAccount, error) {
	reply, err := m.service.ListServiceAccounts(ctx, &emptypb.Empty{})
	return reply.GetServiceAccounts(), err
}

// DestroyServiceAccount removes an account and all of its keys.
func (m Management) DestroyServiceAccount(ctx context.Context, name string) error {
	_, err := m.service.DestroyServiceAccount(ctx, &management.DestroyServiceAccountRequest{Name: name})
	return err
}
