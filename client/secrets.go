package client

import (
	"context"

	"github.com/roostmetal/roost/proto/roost"
)

// Secrets writes the secrets that patches name as ${secret.NAME}. Its calls need the Operator role
// on each of a secret's clusters. resource.Secrets lists them; nothing returns a value.
type Secrets struct {
	service roost.SecretServiceClient
}

// Secrets returns the sub-client for secrets.
func (c *Client) Secrets() Secrets { return Secrets{roost.NewSecretServiceClient(c.conn)} }

// SecretChange is what setting a secret did.
type SecretChange = roost.SetSecretResponse

// Set stores a value for the named clusters, or with none, for those that the secret has. The
// value rolls out to the machines whose patches name it.
func (s Secrets) Set(ctx context.Context, name string, value []byte, clusters ...string) (*SecretChange, error) {
	reply, err := s.service.SetSecret(ctx, &roost.SetSecretRequest{Name: name, Value: value, Clusters: clusters})
	return reply, refusal(err)
}

// Delete removes a secret that no patch of its clusters names.
func (s Secrets) Delete(ctx context.Context, name string) error {
	_, err := s.service.DeleteSecret(ctx, &roost.DeleteSecretRequest{Name: name})
	return refusal(err)
}

// RotateCA starts to replace a cluster's "talos" or "kubernetes" CA. It needs the Admin role.
func (c *Client) RotateCA(ctx context.Context, cluster, ca string) (*roost.RotationStatus, error) {
	return roost.NewRotationServiceClient(c.conn).RotateCA(ctx, &roost.RotateCARequest{Cluster: cluster, Ca: ca})
}

// Rotation describes a cluster's CAs, and how a rotation stands.
func (c *Client) Rotation(ctx context.Context, cluster string) (*roost.RotationStatus, error) {
	return roost.NewRotationServiceClient(c.conn).GetRotation(ctx, &roost.GetRotationRequest{Cluster: cluster})
}
