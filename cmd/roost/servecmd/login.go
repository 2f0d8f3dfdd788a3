package servecmd

import (
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/server"
)

func addLoginFlags(flags *pflag.FlagSet, l *server.Login) {
	flags.BoolVar(&l.Recover, "recover-admin", false, "print a one-time link that makes an Admin, although there are some; give it for one start only")
	flags.StringVar(&l.OIDC.Issuer, "oidc-issuer", "", "`URL` of an OpenID Connect provider, exactly as its tokens give it")
	flags.StringVar(&l.OIDC.ClientID, "oidc-client-id", "", "Roost's client `ID` there; its redirect URI is the advertised URL and "+idp.OIDCCallbackPath)
	flags.StringVar(&l.OIDC.ClientSecret, "oidc-client-secret", "", "that client's `secret`; better given as ROOST_OIDC_CLIENT_SECRET")
	flags.StringVar(&l.OIDC.ClientSecretFile, "oidc-client-secret-file", "", "`file` with that client's secret")
	flags.StringVar(&l.OIDC.Scopes, "oidc-scopes", "", "`scopes` to ask for, with commas between them (default: email, profile, and groups if it is offered)")
	flags.StringVar(&l.OIDC.EmailClaim, "oidc-email-claim", "", "`claim` with a person's e-mail address (default: email)")
	flags.BoolVar(&l.OIDC.AllowUnverifiedEmail, "oidc-allow-unverified-email", false, "do without the claim email_verified; safe only if nobody can choose their own address")
	flags.StringVar(&l.SAML.URL, "saml-url", "", "`URL` of a SAML provider's metadata; Roost's own is at the advertised URL and "+idp.SAMLMetadataPath)
	flags.StringVar(&l.SAML.MetadataFile, "saml-metadata", "", "`file` with that metadata, in place of --saml-url")
	flags.StringVar(&l.SAML.CertFile, "saml-cert", "", "PEM `file` with an RSA certificate, to sign requests and take encrypted assertions")
	flags.StringVar(&l.SAML.KeyFile, "saml-key", "", "PEM `file` with that certificate's key")
	flags.StringVar(&l.SAML.EmailAttribute, "saml-email-attribute", "", "`attribute` with a person's e-mail address (default: the usual ones, then the NameID)")
	flags.StringVar(&l.Labels, "login-labels", "", "`pairs` of a claim or attribute and the label that it becomes (default: "+idp.DefaultLabels+")")
	flags.StringVar(&l.DefaultRole, "login-default-role", "", "`role` for anyone from the identity provider whom no SAMLLabelRule matches (default: refuse them)")
	flags.StringVar(&l.CA, "login-ca", "", "PEM `file` with the CA of the identity provider, if it is not a public one")
	flags.BoolVar(&l.NoPasswords, "login-without-passwords", false, "let people sign in only at the identity provider")
}

// printSetupLink keeps the link out of the log, which more people may read than should have it.
func printSetupLink(w io.Writer, s *server.Server) {
	if s.SetupLink != "" {
		fmt.Fprintf(w, "\nTo create an Admin, open this link in a browser within an hour. It works once.\n\n  %s\n\n", s.SetupLink)
	}
}
