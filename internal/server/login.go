package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/server/web/login"
)

// Login says how people sign in. The flags of `roost serve` explain it.
type Login struct {
	Recover     bool
	NoPasswords bool
	OIDC        idp.OIDCConfig
	SAML        idp.SAMLConfig
	Labels      string
	DefaultRole string
	CA          string

	defaultRole *access.Role
}

// readLogin checks the settings, and contacts no provider.
func (s *Server) readLogin() error {
	l := &s.config.Login
	s.pages = &login.Pages{}
	hasOIDC, hasSAML := l.OIDC != (idp.OIDCConfig{}), l.SAML != (idp.SAMLConfig{})
	needsProvider := l.NoPasswords || cmp.Or(l.Labels, l.DefaultRole, l.CA) != ""
	if needsProvider && !hasOIDC && !hasSAML {
		return errors.New("the --login flags need an identity provider; give --oidc-issuer, --saml-url or --saml-metadata")
	}
	if l.DefaultRole != "" {
		role, err := people.ParseRole(l.DefaultRole)
		if err != nil {
			return fmt.Errorf("--login-default-role %q is no person's role; use None, Reader, Auditor, Operator or Admin", l.DefaultRole)
		}
		l.defaultRole = &role
	}
	labels, err := idp.ParseLabels(cmp.Or(l.Labels, idp.DefaultLabels))
	if err != nil {
		return fmt.Errorf("--login-labels: %w", err)
	}
	client, err := idp.NewClient(l.CA)
	if err != nil {
		return fmt.Errorf("--login-ca: %w", err)
	}
	if hasOIDC {
		s.pages.OIDC, err = idp.NewOIDC(l.OIDC, labels, client)
	}
	if hasSAML && err == nil {
		s.pages.SAML, err = idp.NewSAML(l.SAML, labels, client)
	}
	return err
}

// startLogin opens the directory of users, and returns the routes at which they sign in.
func (s *Server) startLogin(ctx context.Context) []access.Route {
	l := s.config.Login
	s.People = people.New(s.store, s.URL)
	s.People.NoPasswords, s.People.DefaultRole = l.NoPasswords, l.defaultRole
	s.pages.People = s.People
	if s.SetupLink = s.People.OfferSetup(l.Recover); l.Recover {
		s.config.Logger.Warn("--recover-admin makes a link that creates an Admin; leave it out of the next start")
	}
	if s.pages.OIDC != nil {
		s.tryProvider(ctx, s.pages.OIDC.Check)
	}
	if s.pages.SAML != nil {
		s.tryProvider(ctx, s.pages.SAML.Check)
	}
	return s.pages.Routes()
}

// tryProvider shows a mistake at the start, and not only to the first person who signs in.
func (s *Server) tryProvider(ctx context.Context, check func(context.Context) error) {
	s.keep(ctx, "the check of the identity provider", func() {
		if err := check(ctx); err != nil && ctx.Err() == nil {
			s.config.Logger.Warn("nobody can sign in at the identity provider yet", "error", err)
		}
	})
}
