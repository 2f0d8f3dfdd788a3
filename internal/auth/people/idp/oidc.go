package idp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// OIDCCallbackPath ends the redirect URI.
const OIDCCallbackPath = "/oidc/consume"

// OIDCConfig has the --oidc flags of `roost serve`, which explain it.
type OIDCConfig struct {
	Issuer, ClientID               string
	ClientSecret, ClientSecretFile string
	Scopes, EmailClaim             string
	AllowUnverifiedEmail           bool
}

// OIDC is a provider that speaks OpenID Connect's code flow.
type OIDC struct {
	config   OIDCConfig
	labels   Labels
	client   *http.Client
	provider described[oidc.Provider]
}

// NewOIDC checks the settings, and contacts nobody.
func NewOIDC(config OIDCConfig, labels Labels, client *http.Client) (*OIDC, error) {
	switch err := checkURL(config.Issuer); {
	case config.Issuer == "" || config.ClientID == "":
		return nil, errors.New("OIDC needs both --oidc-issuer and --oidc-client-id")
	case err != nil:
		return nil, fmt.Errorf("--oidc-issuer: %w", err)
	case config.ClientSecret != "" && config.ClientSecretFile != "":
		return nil, errors.New("--oidc-client-secret and --oidc-client-secret-file exclude each other; give one")
	case config.ClientSecretFile != "":
		secret, err := os.ReadFile(config.ClientSecretFile)
		if err != nil {
			return nil, fmt.Errorf("--oidc-client-secret-file: %w", err)
		}
		if config.ClientSecret = strings.TrimSpace(string(yamlfile.UTF8(secret))); config.ClientSecret == "" {
			return nil, fmt.Errorf("--oidc-client-secret-file: %s is empty; leave the flag out for a client without a secret", config.ClientSecretFile)
		}
	}
	o := &OIDC{config: config, labels: labels, client: client}
	o.provider.read = func(ctx context.Context) (*oidc.Provider, error) {
		provider, err := oidc.NewProvider(oidc.ClientContext(ctx, client), config.Issuer)
		if err != nil {
			return nil, fmt.Errorf("the identity provider's discovery document cannot be read; check --oidc-issuer and --login-ca: %w", err)
		}
		return provider, nil
	}
	return o, nil
}

// Check reports whether the provider can be reached.
func (o *OIDC) Check(ctx context.Context) error {
	_, err := o.provider.get(ctx)
	return err
}

func (o *OIDC) oauth(provider *oidc.Provider, server string) *oauth2.Config {
	scopes := strings.Fields(strings.ReplaceAll(o.config.Scopes, ",", " "))
	if len(scopes) == 0 {
		scopes = []string{"email", "profile"}
		// Some providers need this scope, and others refuse it.
		var offered struct {
			Scopes []string `json:"scopes_supported"`
		}
		if provider.Claims(&offered) == nil && slices.Contains(offered.Scopes, "groups") {
			scopes = append(scopes, "groups")
		}
	}
	if !slices.Contains(scopes, oidc.ScopeOpenID) {
		scopes = slices.Insert(scopes, 0, oidc.ScopeOpenID)
	}
	return &oauth2.Config{
		ClientID: o.config.ClientID, ClientSecret: o.config.ClientSecret, Endpoint: provider.Endpoint(), RedirectURL: server + OIDCCallbackPath, Scopes: scopes,
	}
}

// Begin returns where to send the browser. server is Roost's own URL.
func (o *OIDC) Begin(ctx context.Context, server string, attempt Attempt) (string, error) {
	provider, err := o.provider.get(ctx)
	if err != nil {
		return "", err
	}
	return o.oauth(provider, server).AuthCodeURL(attempt.State(), oidc.Nonce(attempt.derive("nonce")), oauth2.S256ChallengeOption(attempt.derive("verifier"))), nil
}

// Finish checks the answer that the browser has brought back.
func (o *OIDC) Finish(r *http.Request, server string, attempt Attempt) (people.Assertion, error) {
	ctx, a := oidc.ClientContext(r.Context(), o.client), people.Assertion{}
	if refusal := r.FormValue("error"); refusal != "" {
		return a, refusef("the identity provider answered %.60q: %.200q", refusal, r.FormValue("error_description"))
	}
	provider, err := o.provider.get(ctx)
	if err != nil {
		return a, err
	}
	tokens, err := o.oauth(provider, server).Exchange(ctx, r.FormValue("code"), oauth2.VerifierOption(attempt.derive("verifier")))
	// The rest of a refusal is left out, since some providers quote the secret in it.
	if refusal, is := errors.AsType[*oauth2.RetrieveError](err); is {
		return a, refusef("the identity provider gave no token: %.60q; try again, then check --oidc-client-id and its secret", cmp.Or(refusal.ErrorCode, refusal.Response.Status))
	} else if err != nil {
		return a, status.Errorf(codes.Unavailable, "the identity provider gave no token: %.300s", err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	id, said, err := o.verify(ctx, provider, raw, attempt)
	if err != nil {
		return a, err
	}
	if provider.UserInfoEndpoint() != "" && o.lacks(said) {
		if said, err = withUserInfo(ctx, provider, tokens, id.Subject, said); err != nil {
			return a, err
		}
	}
	return o.assertion(id, said)
}

// verify checks the issuer and the audience itself, to name the claim.
func (o *OIDC) verify(ctx context.Context, provider *oidc.Provider, raw string, attempt Attempt) (id *oidc.IDToken, said claims, err error) {
	if id, err = provider.Verifier(&oidc.Config{SkipClientIDCheck: true, SkipIssuerCheck: true}).Verify(ctx, raw); err == nil {
		err = id.Claims(&said)
	}
	expired, late := errors.AsType[*oidc.TokenExpiredError](err)
	switch party := said.text("azp"); {
	case late:
		return nil, nil, refusef(`the ID token's claim "exp" is %s, which has passed; check the clocks`, expired.Expiry.UTC())
	case err != nil:
		return nil, nil, refusef("the ID token is not valid: %.300s", err)
	case !o.isIssuer(id.Issuer):
		return nil, nil, refusef(`the ID token's claim "iss" is wrong: it is %.200q, and not the --oidc-issuer %q`, id.Issuer, o.config.Issuer)
	case !slices.Contains(id.Audience, o.config.ClientID):
		return nil, nil, refusef(`the ID token's claim "aud" is %.100q, and lacks the client ID %q`, id.Audience, o.config.ClientID)
	case len(id.Audience) > 1 && party != "" && party != o.config.ClientID:
		return nil, nil, refusef(`the ID token's claim "azp" is %.100q, and not the client ID %q`, party, o.config.ClientID)
	case id.Nonce != attempt.derive("nonce"):
		return nil, nil, refusef(`the ID token's claim "nonce" is not that of this sign-in; start again`)
	case id.Subject == "":
		return nil, nil, refusef(`the ID token's claim "sub" is missing`)
	}
	return id, said, nil
}

// isIssuer allows for Google, which sometimes names itself without a scheme.
func (o *OIDC) isIssuer(claim string) bool {
	if claim == "accounts.google.com" {
		claim = "https://" + claim
	}
	return claim == o.config.Issuer
}

func (o *OIDC) emailClaim() string { return cmp.Or(o.config.EmailClaim, "email") }

// lacks reports a thin ID token, of a provider that keeps its claims at the UserInfo endpoint.
func (o *OIDC) lacks(said claims) bool {
	lacksVerification := said.find(verifiedClaim) == nil && !o.config.AllowUnverifiedEmail
	hasLabels := slices.ContainsFunc(o.labels, func(source labelSource) bool { return said.find(source.claim) != nil })
	return said.find(o.emailClaim()) == nil || lacksVerification || !hasLabels
}

const verifiedClaim = "email_verified"

func withUserInfo(ctx context.Context, provider *oidc.Provider, tokens *oauth2.Token, subject string, said claims) (claims, error) {
	var all claims
	info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
	if err == nil {
		err = info.Claims(&all)
	}
	switch {
	case err != nil:
		return nil, status.Errorf(codes.Unavailable, "the identity provider's UserInfo cannot be read: %.200s", strings.ReplaceAll(err.Error(), tokens.AccessToken, "(token)"))
	case info.Subject != subject:
		return nil, refusef(`the claim "sub" differs between the ID token and UserInfo`)
	case said.text("email") != "" && said.text("email") != all.text("email"):
		delete(all, verifiedClaim) // it speaks of another address
	}
	maps.Copy(all, said)
	return all, nil
}

func (o *OIDC) assertion(id *oidc.IDToken, said claims) (people.Assertion, error) {
	a := people.Assertion{Issuer: o.config.Issuer, Subject: id.Subject, SubjectFrom: `the claim "sub"`}
	addresses, err := said.values(o.emailClaim())
	if err == nil {
		err = setEmail(&a, fmt.Sprintf("the claim %q", o.emailClaim()), addresses, "--oidc-email-claim")
	}
	if err != nil {
		return a, err
	}
	if verified := said.text(verifiedClaim); verified != "true" && !o.config.AllowUnverifiedEmail {
		return a, refusef("the claim %q is %.20s for %s; verify the address at the identity provider, "+
			"or if nobody there can choose their own, start Roost with --oidc-allow-unverified-email", verifiedClaim, cmp.Or(verified, "missing"), a.Email)
	}
	err = o.labels.fill(&a, "claim", said.values)
	return a, err
}

// claims is a JSON object.
type claims map[string]json.RawMessage

// find returns a claim, or nil. A dot may step into an object, as in realm_access.roles.
func (c claims) find(name string) json.RawMessage {
	if value, found := c[name]; found {
		return value
	}
	for at, char := range name {
		var inner claims
		if char == '.' && json.Unmarshal(c[name[:at]], &inner) == nil {
			return inner.find(name[at+1:])
		}
	}
	return nil
}

// values returns a claim that is a scalar or a list of them.
func (c claims) values(name string) (values []string, _ error) {
	raw := c.find(name)
	if raw == nil && c.find("_claim_names."+name) != nil {
		return nil, refusef("the claim %q was left out for its size; have the identity provider send only the values that matter to Roost", name)
	}
	var items []json.RawMessage
	if raw != nil && json.Unmarshal(raw, &items) != nil {
		items = []json.RawMessage{raw}
	}
	for _, item := range items {
		var value string
		if item[0] == '{' || item[0] == '[' {
			return nil, refusef("the claim %q holds more than text; name a part of it, like %[1]s.name", name)
		} else if json.Unmarshal(item, &value) != nil {
			value = string(item)
		}
		values = append(values, value)
	}
	return values, nil
}

// text is "" unless the claim has one value.
func (c claims) text(name string) string {
	if values, err := c.values(name); err == nil && len(values) == 1 {
		return values[0]
	}
	return ""
}
