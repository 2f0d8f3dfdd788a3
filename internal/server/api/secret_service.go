package api

import (
	"context"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/roost"
)

func (s *service) SetSecret(ctx context.Context, request *roost.SetSecretRequest) (*roost.SetSecretResponse, error) {
	response, event := &roost.SetSecretResponse{}, audit.Update
	result, err := s.commit(ctx, func(edit *intent.Edit) (err error) {
		was := intent.SecretScope(edit.Reader(), request.Name)
		if was == nil {
			event = audit.Create
		}
		if err := mayChangeSecret(ctx, slices.Concat(was, request.Clusters)); err != nil {
			return err
		}
		response.Changed, response.UsedBy, err = edit.SetSecret(request.Name, string(request.Value), request.Clusters)
		return err
	})
	if err != nil {
		return nil, err
	}
	access.Describe(ctx, access.Target{Event: event, Type: resource.Secrets.Type, ID: request.Name})
	for _, warning := range result.Warnings {
		if warning.Resource.Type == resource.Secrets.Type { // those of the patches are not news
			response.Warnings = append(response.Warnings, warning.String())
		}
	}
	return response, nil
}

func (s *service) DeleteSecret(ctx context.Context, request *roost.DeleteSecretRequest) (*roost.DeleteSecretResponse, error) {
	_, err := s.commit(ctx, func(edit *intent.Edit) error {
		if err := mayChangeSecret(ctx, intent.SecretScope(edit.Reader(), request.Name)); err != nil {
			return err
		}
		return edit.DeleteSecret(request.Name)
	})
	if err == nil {
		access.Describe(ctx, access.Target{Event: audit.Destroy, Type: resource.Secrets.Type, ID: request.Name})
	}
	return &roost.DeleteSecretResponse{}, err
}

func mayChangeSecret(ctx context.Context, clusters []string) error {
	for _, cluster := range clusters {
		if err := access.RequireOn(ctx, access.Operator, cluster, "changing a secret"); err != nil {
			return err
		}
	}
	return nil
}

// secretHiderFor returns what takes the secrets of a machine's cluster out of its log.
func (s *service) secretHiderFor(machine string) *strings.Replacer {
	if report := s.Engine.Report(intent.ClusterNaming(s.Store.Snapshot(), machine)); report != nil {
		return report.Input.Intent.SecretHider()
	}
	return strings.NewReplacer()
}
