package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

// Kubernetes makes the credentials for clusters' Kubernetes APIs, and reads from those APIs.
type Kubernetes struct {
	client     *Client
	management management.ManagementServiceClient
	tokens     roost.KubernetesServiceClient
}

// Kubernetes returns the sub-client for kubeconfigs and their tokens.
func (c *Client) Kubernetes() Kubernetes {
	return Kubernetes{c, management.NewManagementServiceClient(c.conn), roost.NewKubernetesServiceClient(c.conn)}
}

// Kubeconfig is a file for kubectl.
type Kubeconfig struct {
	Data []byte
	// TokenID is set for a service account's, and is what RevokeToken takes.
	TokenID string
	// Expires is zero if the file holds no secret.
	Expires time.Time
}

// Kubeconfig returns a file without secrets. It makes kubectl run `roost` to sign in.
func (k Kubernetes) Kubeconfig(ctx context.Context, cluster string) (Kubeconfig, error) {
	return k.kubeconfig(ctx, cluster, &management.KubeconfigRequest{})
}

// KubeTokenOptions says who a token is in its cluster, and for how long.
type KubeTokenOptions struct {
	User string
	// Groups has no default. system:masters may do everything.
	Groups []string
	// Lifetime is at most 3650 days.
	Lifetime time.Duration
}

// CreateToken returns a file with a new token for automation. The caller must be an Operator of
// the cluster, and the token works only while that holds.
func (k Kubernetes) CreateToken(ctx context.Context, cluster string, options KubeTokenOptions) (Kubeconfig, error) {
	return k.kubeconfig(ctx, cluster, &management.KubeconfigRequest{
		ServiceAccount: true, ServiceAccountUser: options.User, ServiceAccountGroups: options.Groups, ServiceAccountTtl: durationpb.New(options.Lifetime),
	})
}

// BreakGlass returns a file with an administrator's certificate, which goes to the control planes
// and not through Roost. A lifetime of zero is the longest that the server allows.
func (k Kubernetes) BreakGlass(ctx context.Context, cluster string, lifetime time.Duration) (Kubeconfig, error) {
	return k.kubeconfig(ctx, cluster, &management.KubeconfigRequest{BreakGlass: true, BreakGlassTtl: durationpb.New(lifetime)})
}

func (k Kubernetes) kubeconfig(ctx context.Context, cluster string, request *management.KubeconfigRequest) (Kubeconfig, error) {
	reply, err := k.management.Kubeconfig(inCluster(ctx, cluster), request)
	config := Kubeconfig{Data: reply.GetKubeconfig(), TokenID: reply.GetTokenId()}
	if reply.GetExpires() != nil {
		config.Expires = reply.Expires.AsTime()
	}
	return config, err
}

// KubeToken describes a token that CreateToken made.
type KubeToken = roost.KubeToken

// ListTokens returns the unexpired tokens of one cluster, or for "" of all that the caller operates.
func (k Kubernetes) ListTokens(ctx context.Context, cluster string) ([]*KubeToken, error) {
	reply, err := k.tokens.ListKubeTokens(ctx, &roost.ListKubeTokensRequest{Cluster: cluster})
	return reply.GetTokens(), err
}

// RevokeToken deletes a token and ends its streams. One that is gone already is NotFound.
func (k Kubernetes) RevokeToken(ctx context.Context, id string) error {
	_, err := k.tokens.RevokeKubeToken(ctx, &roost.RevokeKubeTokenRequest{Id: id})
	return err
}

// KubeCredential is a short-lived bearer token, and who it makes the caller in the cluster.
type KubeCredential = roost.KubeCredentialResponse

// Credential returns a token for the caller itself. It also ends with the key that asked for it.
func (k Kubernetes) Credential(ctx context.Context, cluster string) (*KubeCredential, error) {
	return k.tokens.KubeCredential(ctx, &roost.KubeCredentialRequest{Cluster: cluster})
}

// Get reads a path of a cluster's Kubernetes API, such as /api/v1/nodes, and returns its JSON. It
// goes through Roost as the caller, so it needs no kubeconfig.
func (k Kubernetes) Get(ctx context.Context, cluster, path string) ([]byte, error) {
	if !strings.HasPrefix(path, "/") {
		return nil, fmt.Errorf("%q is not a path of the Kubernetes API; start it with /, as in /api/v1/nodes", path)
	}
	credential, err := k.Credential(ctx, cluster)
	if err != nil {
		return nil, err
	}
	// The token tells Roost which cluster is meant.
	response, err := k.client.httpGet(ctx, path, http.Header{"Authorization": {"Bearer " + credential.Token}, "Accept": {"application/json"}})
	if err != nil {
		return nil, fmt.Errorf("read %s of cluster %q: %w", path, cluster, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read %s of cluster %q: %w", path, cluster, err)
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("read %s of cluster %q: %s: %.300s", path, cluster, response.Status, body)
	}
	return body, nil
}
